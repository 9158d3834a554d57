"""Arrays, which every model takes. The other kinds of input add their own files to this one."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...common.data import Dataset, open_data, wrap_arrays
from ...common.data.arrays import ARRAY_SUFFIXES
from ...common.data.files import is_picture
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.preprocessing import TensorLike, dequantize, quantize
from ..network import Network, listed, sample_shape
from ..options import TaskOptions
from ..runs import Batch

CHANNELS_FIRST_KEY = "edgesmith.source_channels_first"  # so were the arrays that the model was trained on


class Input:
    kind: ClassVar[str] = "arrays"  # as --input names it
    template: ClassVar[str | None] = None  # of its C, under tasks/
    c_file: ClassVar[str] = ""  # model_THIS.c
    ram_bytes = 0  # that its C keeps

    def __init__(self, network: Network, options: TaskOptions) -> None:
        self.network, self.options = network, options
        self.tensors = network.inputs

    @classmethod
    def suits(cls, network: Network, options: TaskOptions) -> bool:
        """Whether other options, or the graph, make this kind plain."""
        return True

    @classmethod
    def stated_by(cls, network: Network, options: TaskOptions, data: Path) -> TaskOptions:
        """`options` with what the user's files say of the input, such as a log's columns."""
        return options

    def describe(self) -> str:
        """How files become the input, for the console and the C header."""
        return ""

    def warnings(self) -> list[str]:
        return []

    def open(self, path: Path, split: Split) -> Dataset:
        return open_data(path, split)

    def for_calibration(self, dataset: Dataset, most: int | None = None) -> Dataset:
        """A data set whose samples are single runs. About `most` of them are enough."""
        return dataset

    def batches(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        """All of `dataset`, in its order, about `size` runs at a time."""
        if dataset.holds_pictures:
            raise self._takes_no_pictures()
        shapes = [sample_shape(tensor) for tensor in self.tensors]
        turned = CHANNELS_FIRST_KEY in self.network.metadata
        return map(Batch, dataset.batches(shapes, size=size, channels_first=turned))

    def read(self, path: Path) -> list[Batch]:
        """One of the user's files. A stream with gaps gives a batch for each stretch."""
        if is_picture(path.name):
            raise self._takes_no_pictures()
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            raise EdgesmithError(
                f"{self.network.name} takes {listed(self.tensors)}, and {path} is no array file.",
                "Give an .npy file, or say what the model takes: see --input in --help.",
            )
        dataset = wrap_arrays([self._npy_samples(path)]) if path.suffix.lower() == ".npy" else open_data(path)
        return list(self.batches(dataset, len(dataset)))

    def encode(self, batch: Batch) -> list[np.ndarray]:
        """[runs, *shape] for each input, in its own type."""
        assert batch.arrays is not None
        pairs = zip(batch.arrays, self.tensors, strict=True)
        return [quantize(values, tensor).reshape(-1, *tensor.shape) for values, tensor in pairs]

    def _npy_samples(self, path: Path) -> np.ndarray:
        """One sample or several. As in `as_input`, values of the input's own type are taken as they are."""
        try:
            values = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            raise EdgesmithError(
                f"{path} is not an array of numbers.", "Save it with numpy.save()."
            ) from error
        if len(self.tensors) != 1:
            raise EdgesmithError(
                f"{self.network.name} has {len(self.tensors)} inputs, and {path} holds one.",
                "Save them in an .npz file as x0, x1, ..., each with one row a sample.",
            )
        (tensor,) = self.tensors
        _check_type(values, tensor)
        if values.dtype == tensor.dtype:
            values = dequantize(values, tensor)
        if values.size != tensor.size:
            return values
        return values.reshape(1, *(sample_shape(tensor) if values.ndim <= 1 else values.shape))

    def _takes_no_pictures(self) -> EdgesmithError:
        return EdgesmithError(
            f"{self.network.name} takes {listed(self.tensors)}, which is not plainly a picture.",
            "If it is one, give --input picture. Otherwise give arrays, CSV logs, or sound with --audio.",
        )


def as_input(values: np.ndarray, tensor: TensorLike) -> np.ndarray:
    """One input. Values of the tensor's type are taken as they are; real values are quantized."""
    values = np.asarray(values)
    fits = np.squeeze(values).shape == tuple(size for size in tensor.shape if size != 1)
    if not (fits or values.shape == (tensor.size,)):
        raise EdgesmithError(
            f"The input has shape {list(values.shape)}, and the model takes {list(tensor.shape)}.",
            "Give one sample of the model's shape.",
        )
    if values.dtype != tensor.dtype:
        _check_type(values, tensor)
        if not np.isfinite(values).all():
            raise EdgesmithError("The input holds a NaN or an infinity.", "Give finite values.")
        values = quantize(values, tensor)
    return values.reshape(tensor.shape)


def _check_type(values: np.ndarray, tensor: TensorLike) -> None:
    is_real = values.dtype.kind == "f" or (values.dtype.kind in "iub" and not tensor.scale)
    if values.dtype != tensor.dtype and not is_real:
        raise EdgesmithError(
            f"The input is {values.dtype}, and the model takes {tensor.dtype}.",
            f"Give {tensor.dtype} values, or real values as floats.",
        )
