"""DATA as CIFAR-10's own batches, in their Python or binary form."""

import io
import pickle
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import EdgesmithError
from .files import Member, read_members
from .source import Source, Split, choose_split

CLASS_NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_PLANES = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32


def is_cifar_batch(name: str) -> bool:
    return re.fullmatch(r"(data_batch_\d+|test_batch)(\.bin)?", name) is not None


class CifarBatches(Source):
    holds_pictures = True

    def __init__(self, members: list[Member], split: Split) -> None:
        def part(member: Member) -> Split:
            return "test" if member.parts[-1].startswith("test") else "train"

        self.split = choose_split(split, {part(member) for member in members})
        members = [member for member in members if part(member) == self.split]
        named = zip(members, read_members(members), strict=True)
        parsed = {member.parts[-1]: _parse(member, content) for member, content in named}
        self.planes = np.concatenate([parsed[name][0] for name in sorted(parsed)])
        self.targets = np.concatenate([parsed[name][1] for name in sorted(parsed)])
        self.count = len(self.planes)
        self.class_names = CLASS_NAMES

    def read(self, indices: np.ndarray) -> Iterator[tuple[str, list[np.ndarray]]]:
        return ((f"picture {index}", [self.planes[index].transpose(1, 2, 0)]) for index in indices)


class _Recorded:
    """Stands in for NumPy's classes: the real ones would let a pickle pass off bytes as Python objects."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, _Recorded):
        return np.asarray(value)
    dtype, content = (value.state[2], value.state[4]) if value.state else value.arguments[1::-1]
    content = content.encode("latin-1") if isinstance(content, str) else content
    values = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    is_by_column = value.state[3] if value.state else value.arguments[3] == "F"
    return values.reshape(
        value.state[1] if value.state else value.arguments[2], order="F" if is_by_column else "C"
    )


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call anything it names; this one can name only what a NumPy array is made of."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # how Python 3 spells bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _parse(member: Member, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    try:
        if member.parts[-1].endswith(".bin"):
            records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
            pixels, labels = records[:, 1:], records[:, 0]
        else:
            batch = _ArraysOnly(io.BytesIO(content), encoding="latin-1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
            pixels, labels = _array(batch["data"]), _array(batch["labels"])
        labels = np.asarray(labels, np.int64)
        if not np.isin(labels, range(len(CLASS_NAMES))).all():
            raise ValueError("a label is not one of 0 to 9")
        return np.asarray(pixels, np.uint8).reshape(len(labels), *_PLANES), labels
    except (pickle.UnpicklingError, ValueError, LookupError, TypeError, EOFError, AttributeError) as error:
        raise EdgesmithError(
            f"{member.label} is not a CIFAR-10 batch: {error}.", "Download it again."
        ) from error
