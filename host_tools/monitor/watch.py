"""The monitor: bytes from a port or a log, to results."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TextIO

import serial
from rich.console import Console

from ...common.console import stderr, warn
from ...common.errors import EdgesmithError
from ...common.files import optional_path, refuse_overwrite
from ..link import SLOW_RUN_SECONDS
from ..ports import DEFAULT_BAUD, SILENT_BOARD_REMEDY
from .log_parser import Findings, Inference, LogParser, Report
from .recording import recording, streaming_json
from .sources import read_log, read_port
from .summary import Summary
from .view import live_view

COUNT_TIMEOUT_SECONDS = 20.0
SHOWN_FAULTS = 20


def read_inferences(
    port: str | serial.Serial | None = None,
    log: str | Path | None = None,
    *,
    count: int | None = None,
    baud: int = DEFAULT_BAUD,
    timeout: float | None = None,
) -> Iterator[Inference | Report]:
    """Each result, as it comes: a classifier's as an Inference, any other as a Report."""
    for findings in _findings(port, optional_path(log), count, baud, timeout):
        yield from findings.inferences()
        yield from findings.reports


def monitor(
    port: str | serial.Serial | None = None,
    log: str | Path | None = None,
    *,
    count: int | None = None,
    baud: int = DEFAULT_BAUD,
    timeout: float | None = None,
    record: str | Path | None = None,
    elf: str | Path | None = None,
    raw: bool = False,
    console: Console = stderr,
    json_stream: TextIO | None = None,
) -> Summary:
    """Read until the log ends, `count` results have come, or Ctrl-C.

    With `count`, a fault on the board is an error, and so are `timeout` seconds without a result.
    """
    log, record, elf = optional_path(log), optional_path(record), optional_path(elf)
    summary = Summary()
    explain = _fault_explainer(elf)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listeners: list[Callable[[Findings], None]] = [summary.add]
        if json_stream is not None:
            listeners.append(stack.enter_context(streaming_json(json_stream, summary)))
        if record is not None:
            refuse_overwrite(record, [log, elf])
            listeners.append(stack.enter_context(recording(record, is_live=log is None)))
        if log is None or raw:
            listeners.append(stack.enter_context(live_view(console, summary, raw)))
        for findings in stack.enter_context(closing(_findings(port, log, count, baud, timeout))):
            findings.faults = [explain(fault) for fault in findings.faults]
            room = max(0, SHOWN_FAULTS - summary.fault_count) if log else None
            for listener in listeners:
                listener(findings)
            for message in (*findings.faults[:room], *findings.advice):
                warn(message)
    if log is not None and not summary.count:
        warn(f"{log} holds no result in UTF-8: a line `Inference time: ...`, then one like `Detected: ...`.")
    return summary


def _fault_explainer(elf: Path | None) -> Callable[[str], str]:
    if elf is None:
        return lambda fault: fault
    from ..symbols import Symbols

    return Symbols(elf).explain


def _findings(
    port: str | serial.Serial | None, log: Path | None, count: int | None, baud: int, timeout: float | None
) -> Generator[Findings, None, None]:
    if port is not None and log is not None:
        raise EdgesmithError("Both a port and a log are given.", "Give --port or --log.")
    patience = timeout or (COUNT_TIMEOUT_SECONDS if count else None)
    parser, seen, heard, last_result = LogParser(), 0, False, time.monotonic()
    with closing(read_log(log) if log else read_port(port, baud)) as stream:
        for data in stream:
            findings = parser.finish() if data is None else parser.feed(data)
            if count is not None:
                findings.keep_first(count - seen)
            seen += findings.count
            heard = heard or bool(data)
            yield findings
            if seen == count:
                return
            if log is not None:
                continue
            if count and findings.faults:
                raise EdgesmithError(
                    f"The board stopped after {seen} of {count} results: {findings.faults[-1]}",
                    "Reset it. With --elf FW.elf, the report names the function.",
                )
            if count and not timeout and (findings.starts or findings.estimated):
                patience = SLOW_RUN_SECONDS  # an example is there, and may just be slow
            if findings.count:
                last_result = time.monotonic()
            elif patience and time.monotonic() - last_result > patience:
                raise _no_result(patience, heard)


def _no_result(seconds: float, heard: bool) -> EdgesmithError:
    if not heard:
        return EdgesmithError(f"The board was silent for {seconds:g} s.", SILENT_BOARD_REMEDY)
    return EdgesmithError(
        f"No result came for {seconds:g} s.",
        "Check --baud, and that the firmware prints eIQ's lines. For a slow model, raise --timeout.",
    )
