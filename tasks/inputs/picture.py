"""Pictures, and in C a camera's frames."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.data import Dataset
from ...common.data.arrays import ARRAY_SUFFIXES
from ...common.errors import EdgesmithError
from ...common.pictures import BORDER_GREY, GREY_WEIGHTS, fit_picture, read_picture
from ...common.preprocessing import METADATA_KEY, PictureShape, Preprocessing, dequantize, quantize
from ..network import Network, listed, quantized_input, real_range
from ..options import TaskOptions
from ..runs import Batch
from .arrays import Input

CLIPPED_LEVELS_WARNING = 64
_TYPES = ("int8", "uint8", "int16", "float32")
_CAMERA_RATIOS = (1, 4 / 3, 3 / 2, 16 / 9)
_LEAST_COLOUR_SIDE, _LEAST_GREY_SIDE = 4, 8
_RATIO_SLACK = 0.1  # strides round a map's sides


class Picture(Input):
    """`table[channel, pixel]` is the value to store in that channel of the input."""

    kind = "picture"
    template = "inputs/picture.c.j2"
    c_file = "image"
    max_frame_side = 4096  # in C, the sum over a whole frame still fits 32 bits
    grey_weights, border = GREY_WEIGHTS, BORDER_GREY

    def __init__(self, network: Network, options: TaskOptions) -> None:
        super().__init__(network, options)
        shape = picture_shape(network)
        if shape is None:
            raise EdgesmithError(
                f"{network.name} takes {listed(network.inputs)}, which cannot hold a picture.",
                "A picture needs one input of [1, height, width, 1 or 3], or with its channels first.",
            )
        self.shape, self.fit = shape, options.fit or "crop"
        self.preprocessing = Preprocessing.from_metadata(network.metadata) or Preprocessing()
        self._range_from = None if self.preprocessing.mean else quantized_input(network)
        self.table = np.ascontiguousarray(self._levels().T)

    def _levels(self) -> np.ndarray:
        (tensor,) = self.tensors
        pixels = np.repeat(np.arange(256)[:, None], self.shape.channels, axis=1)
        if self._range_from is None and (self.preprocessing.mean or tensor.dtype.kind == "f"):
            return quantize(self.preprocessing.apply(pixels), tensor)
        spanned = self._range_from or tensor
        limits = np.iinfo(spanned.dtype)
        levels = (limits.min + pixels * ((limits.max - limits.min) // 255)).astype(spanned.dtype)
        return levels if spanned is tensor else dequantize(levels, spanned)

    @classmethod
    def suits(cls, network: Network, options: TaskOptions) -> bool:
        """One plane may as well be a spectrogram, so it needs the proportions of a camera."""
        shape = picture_shape(network)
        if shape is None or options.fit or METADATA_KEY in network.metadata:
            return shape is not None
        short, long = sorted((shape.height, shape.width))
        if shape.channels == 3:
            return short >= _LEAST_COLOUR_SIDE
        return short >= _LEAST_GREY_SIDE and any(abs(long - short * ratio) < 1 for ratio in _CAMERA_RATIOS)

    @property
    def scaling(self) -> Preprocessing:
        """As stated, or else as the assumed rule implies."""
        if self.preprocessing.mean:
            return self.preprocessing
        if self._range_from is None:
            lowest = float(self.table[0, 0])
            return replace(self.preprocessing, mean=(0.0 - lowest,), std=(1.0,))
        low, high = real_range(self._range_from)
        std = 255 / (high - low)
        return replace(self.preprocessing, mean=(0.0 - low * std,), std=(std,))

    @property
    def c_table(self) -> np.ndarray:
        return self.table if (self.table != self.table[0]).any() else self.table[:1]

    def for_each_channel(self, values: tuple[float, ...]) -> list[float]:
        return np.broadcast_to(values, self.shape.channels).tolist()

    def describe(self) -> str:
        order = "grey" if self.shape.channels == 1 else "BGR" if self.preprocessing.bgr else "RGB"
        values = self.preprocessing.formula()
        if not self.preprocessing.mean:
            if self._range_from is self.tensors[0]:
                values += f" span the whole {self.table.dtype.name} range"
            elif self._range_from:
                values += " span {:.3g} to {:.3g}, as its first QUANTIZE does".format(
                    *real_range(self._range_from)
                )
            values += " (assumed; --mean and --std state otherwise)"
        fit = {"crop": "", "stretch": ", stretched", "letterbox": ", letterboxed"}[self.fit]
        return f"Pictures: {self.shape.width}x{self.shape.height} {order}{fit}, {values}"

    def warnings(self) -> list[str]:
        bounded = quantized_input(self.network)
        if bounded is None:
            return []
        levels = self.table if bounded is self.tensors[0] else quantize(self.table, bounded)
        limits = np.iinfo(bounded.dtype)
        clipped = int(np.isin(levels, (limits.min, limits.max)).sum(axis=1).max())
        if clipped <= CLIPPED_LEVELS_WARNING:
            return []
        return [f"{clipped} of the 256 pixel values fall outside the input's range. Check --mean and --std."]

    def for_calibration(self, dataset: Dataset, most: int | None = None) -> Dataset:
        return replace(dataset, fit=self.fit)

    def batches(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        if not dataset.holds_pictures:
            return super().batches(dataset, size)
        shape = self.shape
        found = replace(dataset, fit=self.fit).framed_batches(shape.height, shape.width, shape.channels, size)
        return (Batch(pixels=pixels, frames=frames) for pixels, frames in found)

    def read(self, path: Path) -> list[Batch]:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return super().read(path)
        pixels = read_picture(path)
        return [Batch(pixels=self.fitted(pixels)[None], frames=[(pixels.shape[1], pixels.shape[0])])]

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        return fit_picture(pixels, self.shape.height, self.shape.width, self.shape.channels, self.fit)

    def encode(self, batch: Batch) -> list[np.ndarray]:
        if batch.pixels is None:
            return super().encode(batch)
        ordered = batch.pixels[..., ::-1] if self.preprocessing.bgr else batch.pixels
        planes = [row[ordered[..., channel]] for channel, row in enumerate(self.table)]
        values = np.stack(planes, axis=-3 if self.shape.channels_first else -1)
        return [values.reshape(-1, *self.tensors[0].shape)]


def picture_shape(network: Network) -> PictureShape | None:
    """The picture that the model's only input could hold."""
    if len(network.inputs) != 1 or network.inputs[0].dtype.name not in _TYPES:
        return None
    return PictureShape.of(network.inputs[0].shape)


def has_planes_last(shape: Sequence[int], picture: PictureShape) -> bool:
    """Whether a map made from the picture is [1, values, rows, columns], going by its proportions."""
    errors = [
        abs(math.log(rows * picture.width / (columns * picture.height)))
        for rows, columns in (shape[1:3], shape[2:])
    ]
    return errors[1] < errors[0] - _RATIO_SLACK and errors[1] < _RATIO_SLACK
