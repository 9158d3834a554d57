"""Results written as they come: to CSV or JSON Lines, or as one JSON object."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TextIO

from ...common.errors import EdgesmithError
from ...common.tables import csv_text
from .log_parser import Findings
from .summary import Summary

COLUMNS = ("time", "label", "score", "ms", "estimated")
_quoted = functools.lru_cache(maxsize=8192)(json.dumps)


@contextmanager
def recording(path: Path, is_live: bool) -> Iterator[Callable[[Findings], None]]:
    """Yield a function that adds results to the end of `path`. An earlier recording there is kept."""
    is_csv = path.suffix.lower() == ".csv"
    if not is_csv and path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise EdgesmithError(f"{path} names no format to record in.", "End the name with .csv or .jsonl.")
    heading = csv_text(COLUMNS, []).encode() if is_csv else b""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        start = file.read(64)
        if not start:
            file.write(heading)
        elif not start.startswith(heading or b'{"time": '):
            raise EdgesmithError(f"{path} exists and is not a recording.", "Choose another --record path.")
        else:
            file.seek(-1, 2)
            file.write(b"" if file.read() == b"\n" else b"\n")

        def record(findings: Findings) -> None:
            now = datetime.now().astimezone().isoformat(timespec="milliseconds") if is_live else None
            if is_csv:
                rows = [
                    (now or "", *inference, int(findings.estimated)) for inference in findings.inferences()
                ]
                file.write(csv_text(COLUMNS, rows).encode().removeprefix(heading))
            else:
                before, after = (
                    f'{{"time": {json.dumps(now)}, ',
                    f', "estimated": {json.dumps(findings.estimated)}}}\n',
                )
                file.write("".join(before + fields + after for fields in _json_fields(findings)).encode())
            file.flush()

        yield record


@contextmanager
def streaming_json(stream: TextIO, summary: Summary) -> Iterator[Callable[[Findings], None]]:
    """One object, written piece by piece so that no result is held in memory. It ends with the summary."""
    opening = '{"inferences": ['

    def add(findings: Findings) -> None:
        nonlocal opening
        if findings.labels:
            stream.write((opening or ", ") + "{" + "}, {".join(_json_fields(findings)) + "}")
            opening = ""

    try:
        yield add
        stream.write(opening)
        opening = ""
    finally:
        if not opening:  # results that came before a failure are still valid JSON
            stream.write(f"], {json.dumps(summary.as_dict())[1:]}\n")


def _json_fields(findings: Findings) -> list[str]:
    return [
        f'"label": {_quoted(label)}, "score": {_quoted(percent / 100)}, "ms": {ms}'
        for label, percent, ms in zip(findings.labels, findings.percents, findings.times_ms, strict=True)
    ]
