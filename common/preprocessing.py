"""How pixels and readings are scaled for a model. Stated once, it travels in the model's metadata."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .errors import EdgesmithError, refuse_newer

METADATA_KEY = "edgesmith.preprocessing"
FORMAT_VERSION = 1


class TensorLike(Protocol):
    """What this module needs of the graph's Tensor. A scale of 0 means not quantized."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def scale(self) -> float: ...
    @property
    def zero_point(self) -> int: ...


@dataclass(frozen=True)
class Preprocessing:
    """The model takes (pixel - mean) / std, with one value or one for each channel in the model's order.

    Empty `mean` and `std` are unstated: pixels stay 0-255, or span a quantized input's whole range.
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.mean or self.std:
            object.__setattr__(self, "mean", _channel_values("mean", self.mean or (0.0,)))
            object.__setattr__(self, "std", _channel_values("std", self.std or (1.0,)))
        if any(value <= 0 for value in self.std):
            raise EdgesmithError(f"The std is {_listed(self.std)}.", "Give values above zero.")

    @staticmethod
    def from_options(mean: str | None, std: str | None, bgr: bool = False) -> "Preprocessing | None":
        """What --mean, --std and --bgr state, or None if none was given."""
        if mean is None and std is None and not bgr:
            return None
        return Preprocessing(_parse_values("mean", mean), _parse_values("std", std), bgr)

    @staticmethod
    def from_metadata(metadata: Mapping[str, bytes]) -> "Preprocessing | None":
        if METADATA_KEY not in metadata:
            return None
        try:
            stored = json.loads(metadata[METADATA_KEY])
            refuse_newer(stored["version"], FORMAT_VERSION, "The model's preprocessing")
            return Preprocessing(tuple(stored["mean"]), tuple(stored["std"]), bool(stored["bgr"]))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise EdgesmithError(
                "The model's preprocessing is damaged.", "Convert the model again."
            ) from error

    def to_metadata(self) -> dict[str, bytes]:
        stored = {"version": FORMAT_VERSION, "mean": self.mean, "std": self.std, "bgr": self.bgr}
        return {METADATA_KEY: json.dumps(stored).encode()}

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels or readings [..., channels] as the float32 values that the float model takes."""
        channels = pixels.shape[-1]
        if not {len(self.mean), len(self.std)} <= {0, 1, channels}:
            raise EdgesmithError(
                f"The input has {channels} channel(s), and the scaling is {self.formula('x')}.",
                "Give --mean and --std one value, or one for each channel. Decimals take a point.",
            )
        values = (pixels[..., ::-1] if self.bgr else pixels).astype(np.float32)
        if not self.mean:
            return values
        return (values - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def formula(self, of: str = "pixel") -> str:
        return f"({of} - {_listed(self.mean)}) / {_listed(self.std)}" if self.mean else "pixels 0-255"


def settle_preprocessing(metadata: Mapping[str, bytes], stated: Preprocessing | None) -> Preprocessing | None:
    """The model's own preprocessing, completed by what the user stated. They may not disagree."""
    carried = Preprocessing.from_metadata(metadata)
    if carried is None or stated is None:
        return carried or stated
    if not carried.mean:
        return replace(stated, bgr=stated.bgr or carried.bgr)
    other_values = stated.mean and (stated.mean, stated.std) != (carried.mean, carried.std)
    if other_values or (stated.bgr and not carried.bgr):
        order = "BGR" if carried.bgr else "RGB"
        raise EdgesmithError(
            f"The model carries its own preprocessing: {order}, {carried.formula()}.",
            "Leave out --mean, --std and --bgr, or convert the original model again with them.",
        )
    return carried


def quantize(values: np.ndarray, tensor: TensorLike) -> np.ndarray:
    """Real values in the tensor's type, rounded half away from zero as TFLite does."""
    if tensor.dtype.kind not in "iu" or not tensor.scale:
        return values.astype(tensor.dtype)
    steps = (np.asarray(values, np.float32) / np.float32(tensor.scale)).astype(np.float64)
    limits = np.iinfo(tensor.dtype)
    rounded = np.trunc(steps + np.copysign(0.5, steps)) + tensor.zero_point
    return np.clip(rounded, limits.min, limits.max).astype(tensor.dtype)


def dequantize(values: np.ndarray, tensor: TensorLike) -> np.ndarray:
    real = values.astype(np.float32)
    return (real - tensor.zero_point) * np.float32(tensor.scale) if tensor.scale else real


@dataclass(frozen=True)
class PictureShape:
    height: int
    width: int
    channels: int
    channels_first: bool = False

    @staticmethod
    def of(shape: Sequence[int]) -> "PictureShape | None":
        """The picture that an input of this shape, batch included, holds; None if it holds none."""
        match tuple(shape):
            case (1, height, width, 1 | 3 as channels):
                return PictureShape(height, width, channels)
            case (1, 1 | 3 as channels, height, width) if min(height, width) > 1:
                return PictureShape(height, width, channels, channels_first=True)
            case (1, height, width) if min(height, width) > 3:
                return PictureShape(height, width, 1)
        return None


def _channel_values(name: str, given: Sequence[float]) -> tuple[float, ...]:
    values = tuple(float(value) for value in given)
    if not all(math.isfinite(value) and abs(value) < 1e30 for value in values):
        raise EdgesmithError(
            f"The {name} is {_listed(values)}.",
            "Give one finite number, or one for each channel: 127.5 or 123.7,116.3,103.5.",
        )
    return values[:1] if len(set(values)) == 1 else values


def _parse_values(name: str, text: str | None) -> tuple[float, ...]:
    if text is None:
        return ()
    try:
        return tuple(float(word) for word in re.split(r"[,;\s]+", text.strip("[](), \t")))
    except ValueError as error:
        raise EdgesmithError(
            f"--{name} {text!r} is not a number.",
            "Give one number, or one for each channel: 127.5 or 123.7,116.3,103.5.",
        ) from error


def _listed(values: Sequence[float]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
