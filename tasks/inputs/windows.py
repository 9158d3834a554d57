"""Logs cut into windows, as a data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.console import track, warn
from ...common.data.files import ClassedFiles, Member
from ...common.data.source import Source, Split
from ...common.errors import EdgesmithError
from .logs import Log, Roles, find_roles, read_log, stretches

VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Windowing:
    """`channels` of None accepts as many as the first log has."""

    window: int
    stride: int
    channels: int | None = None
    columns: Sequence[str] | None = None
    target: Sequence[str] | None = None

    @property
    def at_once(self) -> int:
        """Windows that overlap take far more memory than their log, so only this many are made at a time."""
        return max(1, VALUES_AT_ONCE // (self.window * (self.channels or 1)))

    def count(self, rows: int) -> int:
        return max(0, (rows - self.window) // self.stride + 1)

    def cut(self, signal: np.ndarray) -> np.ndarray:
        """[rows, channels] as a view of [windows, window, channels]."""
        views = np.lib.stride_tricks.sliding_window_view(signal, self.window, axis=0)
        return views[:: self.stride].swapaxes(1, 2)

    def roles(self, log: Log) -> Roles:
        roles = find_roles(log, self.columns, self.target, lambda count: self.channels in (None, count))
        if roles is None:
            raise wrong_columns(log, f"{self.channels or 'some'} in each reading")
        return roles

    def spans(self, log: Log, roles: Roles) -> tuple[list[slice], bool]:
        """The stretches of the log that hold a window, and whether it has gaps."""
        found = stretches(log, roles if self.window > 1 else Roles(roles.channels, roles.targets, None))
        has_gaps = found != [slice(0, len(log.values))]
        return [span for span in found if span.stop - span.start >= self.window], has_gaps

    def too_short(self, place: object, has_gaps: bool) -> EdgesmithError:
        between = " without a blank cell or a jump in time" if has_gaps else ""
        return EdgesmithError(
            f"{place} has no {self.window:,} readings in a row{between}, which one window needs.",
            "Give a longer recording.",
        )


def wrong_columns(log: Log, takes: str) -> EdgesmithError:
    names = f" ({log.listed()})" if log.has_header else ""
    return EdgesmithError(
        f"{log.path} has {len(log.names)} columns{names}, and the model takes {takes}.",
        "Name those to use with --columns, and a column of answers with --target.",
    )


def warn_of_gaps(names: Sequence[object]) -> None:
    others = f" and {len(names) - 1:,} more files" if len(names) > 1 else ""
    warn(f"There are blank readings or jumps in time in {names[0]}{others}. No window spans one.")


class Windows(Source):
    """A window's target is its folder, or what the target columns hold in its last row."""

    def __init__(
        self,
        path: Path,
        members: list[Member],
        split: Split,
        windowing: Windowing,
        prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        files = ClassedFiles(members, split, has_classes=not windowing.target)
        self.split, self.windowing, self.prepare = files.split, windowing, prepare
        self.signals: list[np.ndarray] = []  # float32 [rows, channels]
        self.files: list[int] = []  # from which each signal came
        self.columns: list[str] | None = None  # of the channels, if the logs have a header
        answers: list[np.ndarray | None] = []
        gapped, short = [], []
        logs = track(files.read(np.arange(files.count)), f"Reading {path.name}", files.count)
        for number, (name, content) in enumerate(logs):
            log = read_log(content, name)
            roles = self.windowing.roles(log)
            if not self.signals:
                self._follow(log, roles)
            spans, has_gaps = windowing.spans(log, roles)
            gapped += [name] * has_gaps
            short += [name] * (not spans)
            for span in spans:
                self.signals.append(log.values[span, roles.channels].astype(np.float32))
                self.files.append(number)
                ends = slice(span.start + windowing.window - 1, span.stop, windowing.stride)
                answers.append(_answers(log, roles.targets, ends))
        if not self.signals:
            raise windowing.too_short(path, bool(gapped))
        if gapped:
            warn_of_gaps(gapped)
        if short:
            warn(f"{len(short):,} files are shorter than one window and are left out, first {short[0]}.")
        counts = [windowing.count(len(signal)) for signal in self.signals]
        self.count, self.starts = sum(counts), np.cumsum([0, *counts])
        self.has_target = not any(answer is None for answer in answers)
        if self.has_target:
            self._take_answers(np.concatenate([answer for answer in answers if answer is not None]))
            return
        if windowing.target:  # a column that the model remembers, and these logs lack
            files = ClassedFiles(files.members, split)
        if files.targets is not None:
            self.class_names, self.targets = files.class_names, np.repeat(files.targets[self.files], counts)

    def _follow(self, log: Log, roles: Roles) -> None:
        """Every later log must have this one's channels, in whatever order."""
        self.columns = [log.names[column] for column in roles.channels] if log.has_header else None
        old = self.windowing
        names = self.columns if self.columns and len(set(self.columns)) == len(self.columns) else None
        self.windowing = Windowing(
            old.window, old.stride, len(roles.channels), old.columns or names, old.target
        )

    def _take_answers(self, answers: np.ndarray) -> None:
        if answers.dtype.kind != "U":
            self.targets = answers[:, 0] if answers.shape[1] == 1 else answers
            return
        is_blank = answers[:, 0] == ""
        names = np.unique(answers[~is_blank, 0])
        self.class_names = names.tolist()
        self.targets = np.where(is_blank, -1, np.searchsorted(names, answers[:, 0]))

    def read(self, indices: np.ndarray) -> Iterator[tuple[str, list[np.ndarray]]]:
        for first, signal in self.stretches(indices, self.windowing.at_once):
            windows = self.prepare(self.windowing.cut(signal))
            yield from ((f"Window {first + number}", [window]) for number, window in enumerate(windows))

    def recordings(self, indices: np.ndarray) -> np.ndarray:
        """In a lone log, each run of windows with one answer counts as one, and so does a table's row."""
        if self.files[0] != self.files[-1] or self.targets is None:
            return np.array(self.files)[np.searchsorted(self.starts, indices, "right") - 1]
        if self.windowing.window == 1:
            return indices
        answers = self.targets.reshape(self.count, -1)
        return np.cumsum(np.append(True, (answers[1:] != answers[:-1]).any(axis=1)))[indices]

    def stretches(self, indices: np.ndarray, most: int | None) -> Iterator[tuple[int, np.ndarray]]:
        """For each run of at `most` consecutive windows, the first one's number and their readings."""
        owners = np.searchsorted(self.starts, indices, "right") - 1
        breaks = np.flatnonzero((np.diff(indices) != 1) | (np.diff(owners) != 0)) + 1
        breaks = np.union1d(breaks, np.arange(most, len(indices), most)) if most else breaks
        window, stride = self.windowing.window, self.windowing.stride
        for start, end in zip([0, *breaks], [*breaks, len(indices)], strict=True):
            row = (indices[start] - self.starts[owners[start]]) * stride
            yield (
                int(indices[start]),
                self.signals[owners[start]][row : row + (end - start - 1) * stride + window],
            )


def _answers(log: Log, columns: list[int], rows: slice) -> np.ndarray | None:
    if not columns:
        return None
    if columns[0] in log.texts:
        return np.array(log.texts[columns[0]][rows], str)[:, None]
    return log.values[rows, columns]
