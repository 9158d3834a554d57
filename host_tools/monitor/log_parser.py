"""eIQ's lines, and those of our other tasks, as results. It takes bytes in pieces of any size."""

import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...firmware_gen.application.protocol import ESTIMATE_LINE
from ...tasks.outputs import OUTPUTS, Classes, Output
from ...tasks.outputs.base import Result

MAX_LINE_BYTES = 1 << 16
_TIME, _DETECTED, _BANNER = b"Inference time:", b"Detected:", b" example using a "
_NO_BREAK_SPACE = "\xa0".encode()  # in a log that was copied from a web page
_ONE_LINE_ENDING = bytes.maketrans(b"\r", b"\n")
# A few stray lines may stand between the two, but none that ends or begins another result.
_TIMED = (
    rb"Inference time:[ \t]*+(\d{1,12}+(?:\.\d{1,9})?) ?(?:(m)|u|\xc2?\xb5|\xce\xbc)s[^\nI]{0,80}+\n"
    rb"(?:\s{0,80}+|(?:\n{0,9}+(?![^\n]{0,200}(?:----|Inference|Detected|example))[^\n]{1,200}+\n){0,3}"
    rb"\n{0,9}+[^\n]{0,80}?)"
)
_RESULT = re.compile(_TIMED + rb"Detected:([^\n]{1,1000})\((100|\d\d?)%\)")
_OTHER_TASKS = {kind.heading.encode(): kind for kind in OUTPUTS.values() if kind is not Classes}
_OTHER_HEADING = rb"(%b): " % b"|".join(_OTHER_TASKS)
_OTHER_RESULT = re.compile(_TIMED + _OTHER_HEADING + rb"([^\n]*+)\n\s{0,80}+[^\n]{0,80}?----")
_OTHER_END = re.compile(_OTHER_HEADING + rb"[^\n]*+\n\s*+\S[^\n]*+\n")
_COLOUR_CODE = re.compile(rb"\x1b\[[\d;]*m")
_PERCENTS = {b"%0*d" % (digits, number): number for number in range(101) for digits in (1, 2)}
_UNITS_IN_A_MS = {b"m": 1.0, None: 1000.0}
_NOT_A_LABEL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffd]|Detected:|Inference time:")
_FAULT = re.compile(rb"FAULT: [^\n]{0,400}pc=0x[^\n]{0,200}")  # a label may say FAULT too
FAILURE_ADVICE = {
    b"AllocateTensors() failed": "The arena is too small or an operator is missing: see `edgesmith header`.",
    b"Invoke failed!": "An operator cannot run on these types: see `edgesmith inspect`.",
    b"Failed retrieving input image": "Check the camera's cable, and that image_data.h fits the model.",
}


class Inference(NamedTuple):
    label: str
    score: float  # 0 to 1
    ms: float


class Report(NamedTuple):
    """The result of a task that is no classifier."""

    task: str
    result: Result  # as `run` gives it
    ms: float

    @property
    def kind(self) -> type[Output]:
        return OUTPUTS[self.task]


@dataclass
class Findings:
    """What a piece of the log held. Classes are in columns, which is several times faster."""

    text: bytes = b""  # its whole lines
    labels: list[str] = field(default_factory=list)
    percents: list[int] = field(default_factory=list)
    times_ms: list[float] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    estimated: bool = False
    damaged: int = 0  # results that were cut short or garbled
    starts: int = 0
    faults: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.labels) + len(self.reports)

    def inferences(self) -> Iterator[Inference]:
        return map(Inference, self.labels, (percent / 100 for percent in self.percents), self.times_ms)

    def keep_first(self, count: int) -> None:
        for column in (self.labels, self.percents, self.times_ms):
            del column[count:]
        del self.reports[count - len(self.labels) :]


class LogParser:
    def __init__(self) -> None:
        self._partial_line = b""
        self._open_result = b""  # whole lines, from a time that still awaits its label
        self._estimated = False

    def feed(self, data: bytes) -> Findings:
        lines, newline, rest = (self._partial_line + data.translate(_ONE_LINE_ENDING)).rpartition(b"\n")
        self._partial_line = rest[-MAX_LINE_BYTES:]
        if _NO_BREAK_SPACE[:1] in lines:  # one byte is far quicker to look for
            lines = lines.replace(_NO_BREAK_SPACE, b" ")
        return self._parse(lines + newline)

    def finish(self) -> Findings:
        """At the end of a log or a connection. What comes later does not continue what came before."""
        findings = self.feed(b"\n")
        self._open_result = b""
        return findings

    def _parse(self, lines: bytes) -> Findings:
        self._estimated = self._estimated or ESTIMATE_LINE.encode() in lines
        text = self._open_result + lines
        last_time = text.rfind(_TIME, -MAX_LINE_BYTES)
        is_open = (
            last_time >= 0 and _DETECTED not in text[last_time:] and not _OTHER_END.search(text, last_time)
        )
        self._open_result = text[last_time:] if is_open else b""

        # split() gives one flat list, where findall() would make a tuple for each result.
        pieces = _RESULT.split(text)
        times, in_ms, raw_labels, percents = (pieces[group::5] for group in (1, 2, 3, 4))
        labels = list(map({raw: _label(raw) for raw in set(raw_labels)}.__getitem__, raw_labels))
        if "" in labels:
            times, in_ms, percents = (list(itertools.compress(c, labels)) for c in (times, in_ms, percents))
            labels = list(filter(None, labels))
        has_failure = b"ailed" in lines  # one pass, where each line would take its own
        between = b"".join(pieces[::5])
        reports, garbled = _reports(text, between) if between.count(_TIME) > is_open else ([], 0)
        return Findings(
            reports=reports,
            text=lines,
            labels=labels,
            percents=list(map(_PERCENTS.__getitem__, percents)),
            times_ms=list(map(operator.truediv, map(float, times), map(_UNITS_IN_A_MS.__getitem__, in_ms))),
            estimated=self._estimated,
            damaged=between.count(_DETECTED) + len(raw_labels) - len(labels) + garbled,
            starts=lines.count(_BANNER),
            faults=[printable(fault).strip() for fault in _FAULT.findall(lines)],
            advice=[advice for line, advice in FAILURE_ADVICE.items() if has_failure and line in lines],
        )


def _reports(text: bytes, unclassed: bytes) -> tuple[list[Report], int]:
    """And how many were damaged. Such a line may be cut short, so it counts only with the rule below it."""
    reports = []
    for time, in_ms, heading, raw in _OTHER_RESULT.findall(text):
        kind, line = _OTHER_TASKS[heading], _label(_COLOUR_CODE.sub(b"", raw))
        if line and (result := kind.parse(line)) is not None:
            reports.append(Report(kind.kind, result, float(time) / _UNITS_IN_A_MS[in_ms or None]))
    return reports, max(0, len(_OTHER_END.findall(unclassed)) - len(reports))


def printable(text: bytes) -> str:
    """Without empty lines, and without the control codes by which noise could upset a terminal."""
    lines = text.decode(errors="replace").split("\n")
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffd]", "?", "\n".join(filter(None, lines)))


def _label(raw: bytes) -> str:
    """Empty for one that noise has touched."""
    label = raw.decode(errors="replace").strip(" \t")
    return "" if _NOT_A_LABEL.search(label) else label
