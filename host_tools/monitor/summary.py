"""Counts and percentiles of any number of results, in bounded memory."""

from collections import Counter
from typing import Any

import numpy as np

from ...tasks.outputs import Classes
from .log_parser import Findings, Inference, Report

MAX_CLASSES = 50_000
MAX_FAULTS = 100
OTHER_CLASSES = "(others)"
SIGNIFICANT_DIGITS = 4
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


class Summary:
    def __init__(self) -> None:
        self.count = 0
        self.damaged = 0
        self.starts = 0
        self.estimated = False
        self.latest: Inference | Report | None = None
        self.latest_text = ""
        self.classes: Counter[str] = Counter()
        self.faults: list[str] = []  # the latest
        self.fault_count = 0
        self._times: Counter[float] = Counter()

    def add(self, findings: Findings) -> None:
        self.damaged += findings.damaged
        self.starts += findings.starts
        self.estimated |= findings.estimated
        self.fault_count += len(findings.faults)
        self.faults = [*self.faults, *findings.faults][-MAX_FAULTS:]
        if not findings.count:
            return
        self.count += findings.count
        if findings.reports:
            self.latest = report = findings.reports[-1]
            self.latest_text = report.kind.show(report.result)
        else:
            self.latest = Inference(findings.labels[-1], findings.percents[-1] / 100, findings.times_ms[-1])
            self.latest_text = Classes.show(self.latest._asdict())
        tally = Counter(findings.labels)
        tally.update(name for report in findings.reports for name in report.kind.counted(report.result))
        for label, count in tally.items():
            has_room = label in self.classes or len(self.classes) < MAX_CLASSES
            self.classes[label if has_room else OTHER_CLASSES] += count
        times, counts = np.unique(
            _rounded(np.array(findings.times_ms + [report.ms for report in findings.reports])),
            return_counts=True,
        )
        self._times.update(dict(zip(times.tolist(), counts.tolist(), strict=True)))

    def latency_ms(self) -> dict[str, float]:
        """Percentiles by nearest rank, to four significant digits."""
        if not self._times:
            return {}
        times, counts = zip(*sorted(self._times.items()), strict=True)
        ranks = [-(-self.count * percent // 100) for percent in PERCENTILES.values()]
        places = np.searchsorted(np.cumsum(counts), ranks)
        return {name: float(f"{times[place]:.12g}") for name, place in zip(PERCENTILES, places, strict=True)}

    def as_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": dict(self.classes.most_common()),
            "latency_ms": self.latency_ms(),
            "estimated": self.estimated,
            "damaged": self.damaged,
            "starts": self.starts,
            "faults": self.faults,
            "fault_count": self.fault_count,
        }


def _rounded(times: np.ndarray) -> np.ndarray:
    scale = 10.0 ** (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.maximum(times, 1e-9))))
    return np.rint(times * scale) / scale
