"""The manual's page of commands, from the commands themselves: `python -m edgesmith.cli.reference PAGE`."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from .main import TOPICS, app

HEADING = """# Commands

This page is generated from `--help`, with `python -m edgesmith.cli.reference docs/commands.md`.

`MODEL` is a file, or `zoo:NAME` for a shipped model. With `--json`, a command prints one JSON object on
stdout and all else on stderr. A command replaces a file that you did not name only if edgesmith wrote that
file. Otherwise it stops before any work, unless you give `--force`.
"""
SHARED_BY = 5  # an option that so many commands take alike is described once
TABLE = ["| Option | Meaning |", "|---|---|"]


def page() -> str:
    group: Any = typer.main.get_command(app)
    listed = [
        entry for names in TOPICS.values() for name in names for entry in _leaves(name, group.commands[name])
    ]
    rows = {name: [_row(option) for option in _shown(command)] for name, command in listed}
    every_row = [row for own in rows.values() for row in own]
    shared = [row for row in dict.fromkeys(every_row) if every_row.count(row) >= SHARED_BY and row[1]]
    lines = [HEADING]
    for name, command in listed:
        lines += [f"## {name}", "", inspect.cleandoc(command.help or ""), ""]
        own = [
            f"| {spelling} | {meaning} |"
            for spelling, meaning in rows[name]
            if (spelling, meaning) not in shared
        ]
        lines += [*TABLE, *own, ""] if own else []
        flags = [row[0].split()[0].strip("`,") for row in rows[name] if row in shared]
        if others := [flag for flag in flags if flag.startswith("-")]:
            lines += [f"[Common options](#common-options): {', '.join(f'`{flag}`' for flag in others)}.", ""]
    lines += [
        "## Common options",
        "",
        *TABLE,
        *(f"| {spelling} | {meaning} |" for spelling, meaning in shared),
    ]
    return "\n".join(lines) + "\n"


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, inner in command.commands.items():
        if not inner.hidden:
            yield from _leaves(f"{name} {word}", inner)


def _shown(command: Any) -> list[Any]:
    return [option for option in command.params if not option.hidden]


def _row(option: Any) -> tuple[str, str]:
    if option.param_type_name == "argument":
        spelling = option.metavar or option.name.upper()
    else:
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        spelling = ", ".join([*option.opts, *option.secondary_opts]) + value
    default = option.show_default if isinstance(option.show_default, str) else option.default
    is_told = default is not None and default is not False and not option.required
    meaning = f"{option.help or ''}{f' Default: {default}.' if is_told else ''}".strip()
    return f"`{spelling}`".replace("|", "\\|"), meaning.replace("|", "\\|")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8", newline="\n")
