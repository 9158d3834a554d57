"""Earlier results: what was seen then, and how far the job had got."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from ...common.console import note
from ...common.errors import EdgesmithError, refuse_newer
from ...common.tables import read_table
from .results import RESULT_FILE, VERSION

SHARES = {"built": 1.0, "missing": 0.0}


@dataclass(frozen=True)
class Earlier:
    complete: dict[str, float | None]  # by GUID; None for an element that was unseen
    date: date | None  # a table has none
    history: dict["date", tuple[float, float]] = field(default_factory=dict)  # actual and unseen volumes


def result_file(path: Path) -> Path:
    return path / RESULT_FILE if path.is_dir() else path


def read_previous(path: Path) -> Earlier:
    if path.suffix.lower() == ".csv":
        table = read_table(path, ("guid", "status"))
        guids, statuses = (table.texts(table.require(name)) for name in ("guid", "status"))
        column = table.find("complete")
        shares = [None] * len(guids) if column is None else table.numbers(column).tolist()
        return Earlier(dict(zip(guids, map(_share, statuses, shares), strict=True)), None)
    try:
        earlier = json.loads(path.read_bytes())
        refuse_newer(earlier.get("version", VERSION), VERSION, path)
        return Earlier(
            {row["guid"]: _share(row["status"], row.get("complete")) for row in earlier["elements"]},
            date.fromisoformat(earlier["date"]) if "date" in earlier else None,
            {
                date.fromisoformat(row["date"]): (float(row["actual"]), float(row["unseen"]))
                for row in earlier.get("history", [])
            },
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesmithError(
            f"{path} is not a result of edgesmith progress.",
            f"Give --previous an earlier run's folder, its {RESULT_FILE} or its elements.csv.",
        ) from error


def _share(status: str, complete: float | None) -> float | None:
    if status.casefold() == "partial" and complete is not None and 0 < complete < 1:
        return complete
    return SHARES.get(status.casefold())


def read_earlier(paths: Iterable[Path], guids: Collection[str], today: date) -> list[Earlier]:
    """Oldest first."""
    results = []
    for path in paths:
        earlier = read_previous(path)
        if earlier.date and earlier.date > today:
            raise EdgesmithError(
                f"{path} is from {earlier.date}, which is after {today}.", "Check --date and --previous."
            )
        unknown = earlier.complete.keys() - guids
        if len(unknown) == len(earlier.complete):
            raise EdgesmithError(
                f"{path} has none of this design's elements.", "Give this building's result."
            )
        if unknown:
            note(f"{len(unknown)} elements of {path} are no longer in the design.")
        results.append(earlier)
    return sorted(results, key=lambda earlier: earlier.date or today)


def last_seen(results: Iterable[Earlier]) -> dict[str, float]:
    """How complete each element was when a scan last showed it."""
    return {guid: share for one in results for guid, share in one.complete.items() if share is not None}
