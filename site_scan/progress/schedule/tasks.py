"""A schedule's tasks, and the rules that pick their elements."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import lru_cache

import ifcopenshell.guid

from ....common.errors import EdgesmithError
from ....common.tables import BLANKS, Table, fold
from ..design.elements import Element

SELECTOR_COLUMNS = {
    "guid": ("guid", "guids", "globalid", "global id", "ifcguid", "ifc guid", "element guid"),
    "storey": ("storey", "building storey", "storey name", "story", "floor", "level"),
    "type": ("ifc type", "ifc class", "ifctype", "element type", "type", "class"),
    "element": ("element", "element name"),
    "property": ("property",),
    "file": ("file",),
}
# In a planner's export these may be an outline level, a place of work, or a kind of task.
LOOSE_COLUMNS = ("level", "floor", "type", "class", "file")
_LONG_GUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@lru_cache(maxsize=2**16)
def name_matches(pattern: str, name: str) -> bool:
    """Case and punctuation do not count, `*` stands for any text, and `|` separates alternatives."""
    return any(
        fnmatchcase(_plain(name), "*".join(map(_plain, option.split("*")))) for option in pattern.split("|")
    )


def closest_names(pattern: str, names: set[str]) -> set[str]:
    """Those that match. A name spelled in full stands for itself alone, so that R+1 is not also R-1."""
    found = set()
    for option in pattern.split("|"):
        exact = {name for name in names if spelling_of(name) == spelling_of(option)}
        found |= exact or {name for name in names if name_matches(option, name)}
    return found


def spelling_of(text: str) -> str:
    """Its words, whatever their case and width, and without a mark that ends a sentence."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(" .,;:").split())


def _plain(text: str) -> str:
    """Signs and decimal points stay, so that level -1 is not level 1."""
    text = re.sub(r"(?<!\w)[-−](?=\d)", " minus ", unicodedata.normalize("NFKC", text))
    return fold(re.sub(r"(?<=\d)[.,](?=\d)", " point ", text)).replace(" ", "")


@dataclass(frozen=True)
class Selector:
    """The elements with one of `guids`; without those, the ones that meet every condition given."""

    guids: frozenset[str] = frozenset()
    storey: str = ""
    type: str = ""
    element: str = ""
    property: str = ""  # Name=value or Set.Name=value
    file: str = ""

    def picks(self, element: Element) -> bool:
        """Whether the conditions other than `guids` hold."""
        kinds = [*element.kinds, *(kind.removeprefix("Ifc") for kind in element.kinds), element.type_name]
        conditions = (
            (self.storey, [element.storey]),
            (self.element, [element.name]),
            (self.file, [element.file]),
            (self.type, kinds),
        )
        return all(
            any(name_matches(pattern, name) for name in names) for pattern, names in conditions if pattern
        ) and (not self.property or self._has_property(element))

    def _has_property(self, element: Element) -> bool:
        key, _, wanted = self.property.partition("=")
        return any(
            (name_matches(key, name) or name_matches(key, name.partition(".")[2]))
            and name_matches(wanted, value.removesuffix(".0"))
            for name, value in element.properties.items()
        )


def selectors_of(table: Table) -> list[Selector]:
    """One for each row, from whichever selector columns the table has."""
    columns = {name: table.find(*names) for name, names in SELECTOR_COLUMNS.items()}
    selectors = []
    for line, row in zip(table.lines, table.rows, strict=True):
        cells = {name: "" if column is None else row[column] for name, column in columns.items()}
        if cells["property"] and "=" not in cells["property"]:
            raise EdgesmithError(
                f"{table.path}, line {line}: the property {cells['property']!r} has no value.",
                "Write it as Name=value or Set.Name=value.",
            )
        selectors.append(Selector(_guids(cells.pop("guid")), **cells))
    return selectors


def loose_columns_of(table: Table) -> list[tuple[str, ...]]:
    """For each row of a schedule. Beside a column that is plainly a condition, `type` and `file` are too."""
    columns = {name: table.find(*names) for name, names in SELECTOR_COLUMNS.items()}
    found = []
    for row in table.rows:
        filled = {
            name: table.columns[column]
            for name, column in columns.items()
            if column is not None and row[column]
        }
        loose = [heading for heading in filled.values() if fold(heading) in LOOSE_COLUMNS]
        if len(loose) < len(filled):
            loose = [heading for heading in loose if fold(heading) not in ("type", "file")]
        found.append(tuple(loose))
    return found


def _guids(cell: str) -> frozenset[str]:
    """A damaged GUID is kept: it must match nothing, not leave the row to its wider conditions."""
    words = [word for word in re.findall(r"[\w$-]+", cell) if cell.casefold() not in BLANKS]
    return frozenset(
        ifcopenshell.guid.compress(word.replace("-", "")) if _LONG_GUID.fullmatch(word) else word
        for word in words
    )


@dataclass(frozen=True)
class Task:
    id: str
    name: str
    start: date | None
    finish: date | None
    selector: Selector = Selector()
    is_summary: bool = False
    loose_columns: tuple[str, ...] = ()  # those behind its selector that may have been meant otherwise
