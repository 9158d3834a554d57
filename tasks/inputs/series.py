"""Sensor readings: from CSV files here, and in C through a ring buffer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.data import Dataset
from ...common.data.files import Member, read_members
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.preprocessing import Preprocessing, TensorLike
from ..network import Network, listed
from ..options import TaskOptions
from ..runs import Batch
from .logs import find_roles, read_log
from .stream import Stream
from .windows import Windowing, Windows, warn_of_gaps, wrong_columns

_TYPES = ("int8", "uint8", "int16", "float32")
_SURE_SUFFIXES = (".csv", ".tsv")  # beside other data, a .txt is more often a note or a list of labels
_LEAST_BATCH = 16  # windows, so that the ring buffer goes round
_NOTES = ("readme", "license", "licence", "labels.txt", "classes.txt")


class Series(Stream):
    kind = "series"
    template = "inputs/series.c.j2"
    c_file = "series"
    suffixes = (*_SURE_SUFFIXES, ".txt", ".log", ".dat")
    sample_type = np.dtype(np.float32)

    def __init__(self, network: Network, options: TaskOptions) -> None:
        super().__init__(network, options)
        tensor = _only_input(network)
        sizes = _sizes(tensor)
        stated = len(options.columns or ())
        self.channels = stated or (tensor.size // options.window if options.window else _last_size(tensor))
        self.window = options.window or tensor.size // self.channels
        if self.window * self.channels != tensor.size or not _fits(tensor, self.channels):
            raise EdgesmithError(
                f"{network.name} takes {listed([tensor])}, which is not {self.window:,} readings of "
                f"{self.channels:,} values.",
                "Check --window and --columns against the model's input.",
            )
        self.stride = options.stride or self.window
        self.channels_first = len(sizes) == 2 and self.window > 1 and sizes[1] != self.channels
        self.scaling = replace(Preprocessing.from_metadata(network.metadata) or Preprocessing(), bgr=False)
        self.scaling.apply(np.zeros(self.channels))  # refuses values for another number of channels
        self.windowing = Windowing(self.window, self.stride, self.channels, options.columns, options.target)
        self._has_state = any(op.has_state for op in network.ops)  # then a stretch must run as a whole
        self.ram_bytes = tensor.size * tensor.dtype.itemsize + 8

    @classmethod
    def suits(cls, network: Network, options: TaskOptions) -> bool:
        return bool(options.window or options.stride or options.columns or options.target)

    @classmethod
    def files_in(cls, path: Path, split: Split) -> list[Member]:
        files = [f for f in super().files_in(path, split) if not f.parts[-1].lower().startswith(_NOTES)]
        return [file for file in files if file.parts[-1].lower().endswith(_SURE_SUFFIXES)] or files

    @classmethod
    def stated_by(cls, network: Network, options: TaskOptions, data: Path) -> TaskOptions:
        """The first log gives the number of channels and their names."""
        files = [] if options.input not in (None, cls.kind) else cls.files_in(data, "train")
        if not files:
            return options
        tensor, log = _only_input(network), read_log(next(read_members(files[:1])), files[0].label)

        def fits(channels: int) -> bool:
            return _fits(tensor, channels) and options.window in (None, tensor.size // channels)

        roles = find_roles(log, options.columns, options.target, fits)
        if roles is None:
            for name in options.target or ():
                log.require(name, "--target")
            raise wrong_columns(
                log, listed([tensor]) + f" in {options.window} readings" * bool(options.window)
            )
        names = [log.names[column] for column in roles.channels]
        are_named = log.has_header and all(names) and len(set(names)) == len(names)
        return replace(
            options,
            input=cls.kind,
            window=tensor.size // len(names),
            columns=options.columns or (tuple(names) if are_named else None),
            target=options.target or tuple(log.names[column] for column in roles.targets) or None,
        )

    def for_each_channel(self, values: tuple[float, ...]) -> list[float]:
        return np.broadcast_to(values, self.channels).tolist()

    def describe(self) -> str:
        names = self.options.columns or ()
        what = (
            ", ".join(names) if 0 < len(names) <= 16 else f"{self.channels} value{'s' * (self.channels > 1)}"
        )
        cut = f"windows of {self.window:,} readings, every {self.stride:,}"
        scaled = self.scaling.formula("reading") if self.scaling.mean else "unscaled"
        cut = "one reading at a time" if self.window == self.stride == 1 else cut
        return f"Series: {cut}, of {what}; {scaled}"

    def open_files(self, path: Path, files: list[Member], split: Split) -> Dataset:
        return Dataset.of(path, Windows(path, files, split, self.windowing, self._arranged))

    def batches(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        if not isinstance(dataset.source, Windows):
            return super().batches(dataset, size)
        most = None if self._has_state else min(max(size, _LEAST_BATCH), self.windowing.at_once)
        return (Batch(signal=signal) for _, signal in dataset.source.stretches(dataset.indices, most))

    def signals(self, content: bytes, name: str) -> list[np.ndarray]:
        log = read_log(content, name)
        roles = self.windowing.roles(log)
        spans, has_gaps = self.windowing.spans(log, roles)
        if not spans:
            raise self.windowing.too_short(name, has_gaps)
        if has_gaps:
            warn_of_gaps([name])
        signals = [log.values[span, roles.channels].astype(np.float32) for span in spans]
        if self._has_state:
            return signals
        step = self.windowing.at_once * self.stride
        return [
            signal[start : start + step - self.stride + self.window]
            for signal in signals
            for start in range(0, len(signal) - self.window + 1, step)
        ]

    def features(self, signal: np.ndarray) -> np.ndarray:
        return self._arranged(self.windowing.cut(signal.reshape(-1, self.channels)))

    def typical_signal(self) -> np.ndarray:
        noise = np.random.default_rng(0).normal(size=(self.window + 2 * self.stride, self.channels))
        return (noise * (self.scaling.std or 1) + (self.scaling.mean or 0)).astype(np.float32)

    def _arranged(self, windows: np.ndarray) -> np.ndarray:
        scaled = self.scaling.apply(windows)
        return (scaled.swapaxes(1, 2) if self.channels_first else scaled).reshape(-1, *self.tensors[0].shape)


def open_series(path: Path, split: Split, windowing: Windowing) -> Dataset:
    """Unscaled windows, [window, channels] each: what training starts from. Its source is a Windows."""
    if not (files := Series.files_in(path, split)):
        raise EdgesmithError(
            f"There are no CSV logs at {path}.", "Give a log, or a folder or archive of them."
        )
    return Dataset.of(path, Windows(path, files, split, windowing))


def _only_input(network: Network) -> TensorLike:
    if (
        len(network.inputs) != 1
        or network.inputs[0].dtype.name not in _TYPES
        or len(_sizes(network.inputs[0])) > 2
    ):
        raise EdgesmithError(
            f"{network.name} takes {listed(network.inputs)}, which is not a window of readings.",
            "Save what the model takes as arrays, in an .npy or .npz file.",
        )
    return network.inputs[0]


def _sizes(tensor: TensorLike) -> list[int]:
    return [size for size in tensor.shape if size != 1]


def _last_size(tensor: TensorLike) -> int:
    """The channels, where nothing else says."""
    sizes = _sizes(tensor)
    return sizes[1] if len(sizes) == 2 else (tensor.shape or (1,))[-1]


def _fits(tensor: TensorLike, channels: int) -> bool:
    """A row may hold a whole window. A flat input takes its readings one after another."""
    if channels in (tensor.size, _last_size(tensor)):
        return True
    if len(_sizes(tensor)) == 2:
        return channels == _sizes(tensor)[0]
    return channels > 0 and tensor.size % channels == 0 and (len(tensor.shape) <= 2 or channels == 1)
