"""Results written as they come: to CSV or JSON Lines, or as one JSON object."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TextIO

from ...common.errors import EdgesmithError
from ...common.tables import csv_text
from ...tasks.outputs import OUTPUTS, Classes, Output
from .log_parser import Findings
from .summary import Summary

_quoted = functools.lru_cache(maxsize=8192)(json.dumps)


@contextmanager
def recording(path: Path, is_live: bool) -> Iterator[Callable[[Findings], None]]:
    """Yield a function that adds results to the end of `path`. An earlier recording there is kept."""
    is_csv = path.suffix.lower() == ".csv"
    if not is_csv and path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise EdgesmithError(f"{path} names no format to record in.", "End the name with .csv or .jsonl.")
    beginnings = tuple(_heading(kind) for kind in OUTPUTS.values()) if is_csv else (b'{"time": ',)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        start = file.read(256)
        if start and not start.startswith(beginnings):
            raise EdgesmithError(f"{path} exists and is not a recording.", "Choose another --record path.")
        if start:
            file.seek(-1, 2)
            file.write(b"" if file.read() == b"\n" else b"\n")

        def add_rows(kind: type[Output], rows: list[Sequence[object]]) -> None:
            nonlocal start
            heading = _heading(kind)
            if not start:
                file.write(start := heading)
            if not start.startswith(heading):
                raise EdgesmithError(
                    f"{path} is a recording of another task.", "Choose another --record path."
                )
            file.write(csv_text(_columns(kind), rows).encode().removeprefix(heading))

        def record(findings: Findings) -> None:
            now = datetime.now().astimezone().isoformat(timespec="milliseconds") if is_live else None
            if is_csv:
                estimated = int(findings.estimated)
                if findings.labels:
                    add_rows(
                        Classes, [(now or "", *inference, estimated) for inference in findings.inferences()]
                    )
                for report in findings.reports:
                    rows = report.kind.rows(report.result) or [[""] * len(report.kind.columns)]
                    add_rows(report.kind, [(now or "", *row, report.ms, estimated) for row in rows])
            else:
                before = f'{{"time": {json.dumps(now)}, '
                after = f', "estimated": {json.dumps(findings.estimated)}}}\n'
                file.write("".join(before + fields + after for fields in _json_fields(findings)).encode())
            file.flush()

        yield record


def _columns(kind: type[Output]) -> tuple[str, ...]:
    return ("time", *kind.columns, "ms", "estimated")


@functools.cache
def _heading(kind: type[Output]) -> bytes:
    return csv_text(_columns(kind), []).encode()


@contextmanager
def streaming_json(stream: TextIO, summary: Summary) -> Iterator[Callable[[Findings], None]]:
    """One object, written piece by piece so that no result is held in memory. It ends with the summary."""
    opening = '{"inferences": ['

    def add(findings: Findings) -> None:
        nonlocal opening
        if findings.count:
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
    classes = [
        f'"label": {_quoted(label)}, "score": {_quoted(percent / 100)}, "ms": {ms}'
        for label, percent, ms in zip(findings.labels, findings.percents, findings.times_ms, strict=True)
    ]
    return classes + [json.dumps(report.result | {"ms": report.ms})[1:-1] for report in findings.reports]
