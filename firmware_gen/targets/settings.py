"""The TOML files of chips and boards. A file may start from another, named by `extends`."""

import difflib
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ...common.errors import EdgesmithError

MAX_FILE_BYTES = 1 << 20
MAX_EXTENDS = 8
WORD = range(1 << 32)


@dataclass(frozen=True)
class Catalogue:
    """One kind of file: those that are shipped, by name, and the user's own, by path."""

    kind: str
    folder: Path
    version: int

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.toml"))

    def open(self, source: str | Path) -> "Table":
        return Table(self._read(self.find(source, Path()), MAX_EXTENDS), str(source))

    def find(self, source: str | Path, folder: Path) -> Path:
        if str(source).lower() in self.names():
            return self.folder / f"{str(source).lower()}.toml"
        if not (folder / source).is_file():
            raise EdgesmithError(
                f"{source} is neither a {self.kind}'s name nor a file.",
                f"Give a .toml {self.kind} file, or one of: {', '.join(self.names())}.",
            )
        return folder / source

    def _read(self, path: Path, depth: int) -> dict[str, Any]:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise EdgesmithError(
                f"{path} is over 1 MiB, too large for a {self.kind} file.", "Check the path."
            )
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise EdgesmithError(
                f"{path} is not a TOML file in UTF-8: {error}.", "Correct it; docs/boards.md has an example."
            ) from error
        if settings.pop("version", 1) not in range(1, self.version + 1):
            raise EdgesmithError(
                f"{path} is not a {self.kind} file of version {self.version} or below.",
                "Update edgesmith to read it.",
            )
        if str(settings.get("chip")).lower().endswith(".toml"):
            settings["chip"] = str(path.parent / settings["chip"])
        if "extends" not in settings:
            return settings
        if depth == 0:
            raise EdgesmithError(
                f"{path} extends itself, or a chain of over {MAX_EXTENDS} files.",
                "Correct its 'extends' line.",
            )
        base = self._read(self.find(str(settings.pop("extends")), path.parent), depth - 1)
        return _merged(base | {"name": path.stem}, settings)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


class Table:
    """A TOML table whose getters name the file, the key and the accepted values when they refuse."""

    def __init__(self, values: dict[str, Any], file: str, prefix: str = "") -> None:
        self.values, self.file, self.prefix = values, file, prefix

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = f"is {self.values[key]!r:.60}" if key in self.values else "is missing"
        raise EdgesmithError(f"In {self.file}, {self.prefix}{key} {found}.", f"Set it to {expected}.")

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                close = difflib.get_close_matches(key.lower(), keys, 1)
                raise EdgesmithError(
                    f"In {self.file}, {self.prefix}{key} is not a setting.",
                    f"Did you mean {close[0]}?" if close else f"The settings there are: {', '.join(keys)}.",
                )

    def table(self, key: str, *keys: str) -> "Table":
        if not isinstance(self.values.get(key), dict):
            self.refuse(key, f"a table with {', '.join(keys)}")
        table = Table(self.values[key], self.file, f"{self.prefix}{key}.")
        table.allow(*keys)
        return table

    def rows(self, key: str, *keys: str) -> list["Table"]:
        rows = self.values.get(key, [])
        if not isinstance(rows, list):
            self.refuse(key, f"a list of tables, each with {', '.join(keys)}")
        numbered = Table({f"{key}[{n}]": row for n, row in enumerate(rows)}, self.file, self.prefix)
        return [numbered.table(name, *keys) for name in numbered.values]

    def text(self, key: str) -> str:
        if not isinstance(self.values.get(key), str):
            self.refuse(key, "text in quotes")
        return self.values[key]

    def choice(self, key: str, choices: Collection[str]) -> str:
        spelled = {choice.lower(): choice for choice in choices}
        value = str(self.values.get(key)).lower()
        return spelled[value] if value in spelled else self.refuse(key, f"one of: {', '.join(choices)}")

    def integer(self, key: str, allowed: Collection[int]) -> int:
        value = self.values.get(key)
        if type(value) is int and value in allowed:
            return value
        if not isinstance(allowed, range):
            self.refuse(key, f"one of: {', '.join(map(str, allowed))}")
        steps = f", in steps of {allowed.step}" if allowed.step > 1 else ""
        self.refuse(key, f"a whole number from {allowed[0]} to {allowed[-1]}{steps}")

    def words(self, key: str, most: int) -> tuple[int, ...]:
        value = self.values.get(key)
        words = value if isinstance(value, list) else [value]
        if not 0 < len(words) <= most or not all(type(word) is int and word in WORD for word in words):
            self.refuse(key, f"a list of up to {most} 32-bit numbers")
        return tuple(word for word in words if word is not None)

    def number(self, key: str, most: float) -> float:
        value = self.values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            self.refuse(key, f"a number from 0 to {most:g}")
        return float(value)

    def flag(self, key: str) -> bool:
        if not isinstance(self.values.get(key), bool):
            self.refuse(key, "true or false")
        return self.values[key]

    def __contains__(self, key: str) -> bool:
        """`key = false` takes away what an extended file gave."""
        return self.values.get(key, False) is not False
