"""Which kind of source a file is."""

from collections.abc import Sequence
from pathlib import Path

from ...common.console import progress
from ...common.errors import EdgesmithError
from .command_source import CommandSource
from .sources import Source, TableSource
from .space_file import MAX_DESCRIPTION_BYTES, read_space


def open_timings(
    path: str | Path,
    *,
    space: str | Path | None = None,
    target: str | None = None,
    ignore: Sequence[str] = (),
    command: str | None = None,
    timeout: float = 60,
    repeats: int = 3,
) -> Source:
    """A table or cache; or a parameter space, whose times come from `command` or from the tables it names."""
    path = Path(path)
    if command:
        return CommandSource(path, command, timeout, repeats)
    if not _describes_space(path):
        tables, described = [path], read_space(Path(space)) if space else None
    elif (described := read_space(path)).tables:
        tables = described.tables
    else:
        raise EdgesmithError(
            f"{path} describes a space, but no tables of times were found for it.",
            "Give --command, or check source_path and file_filter.",
        )
    with progress("Reading the table"):
        source = TableSource(tables, described, target, ignore)
    source.inputs = [*source.inputs, path, space]
    return source


def _describes_space(path: Path) -> bool:
    small = path.suffix.lower() == ".json" and path.stat().st_size <= MAX_DESCRIPTION_BYTES
    return small and b'"tune_params_keys"' not in path.read_bytes()
