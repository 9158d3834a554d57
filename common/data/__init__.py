"""The one loader of DATA: class folders, archives, CIFAR-10's batches, .npy, .npz and HDF5."""

import io
import itertools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import EdgesmithError
from ..pictures import fit_picture, read_picture
from ..preprocessing import PictureShape, Preprocessing
from .arrays import ARRAY_SUFFIXES, ArrayFile, ArraysInMemory
from .cifar import CifarBatches, is_cifar_batch
from .files import PictureFiles, is_picture, list_members
from .source import Source, Split

Shape = tuple[int, ...]
Frame = tuple[int, int]
_BYTES_WORTH_A_THREAD = 32 << 10
_MOST_THREADS = 8  # each holds a whole photograph
_FORMS = "Give a folder or archive of class folders, an .npy, .npz or HDF5 file, or CIFAR-10's batches."


def open_data(path: str | Path, split: Split = "test") -> "Dataset":
    """List the samples at `path`; none is read yet. Data with train and test parts gives its `split`."""
    path = Path(path)
    if not path.exists():
        raise EdgesmithError(f"There is no data at {path}.", "Check the path.")
    source = _open_source(path, split)
    if source.count == 0:
        raise EdgesmithError(f"{path} holds no samples.", _FORMS)
    return Dataset.of(path, source)


def wrap_arrays(inputs: Sequence[np.ndarray], targets: np.ndarray | None = None) -> "Dataset":
    """Arrays in memory as DATA: [samples, ...] for each input of the model."""
    lengths = {len(array) if array.ndim else 0 for array in (*inputs, targets) if array is not None}
    if len(lengths) != 1 or 0 in lengths:
        raise EdgesmithError(f"The arrays hold {sorted(lengths)} samples.", "Give each one row a sample.")
    source = ArraysInMemory(inputs)
    return Dataset(Path("arrays"), source, np.arange(source.count), targets, None)


def _open_source(path: Path, split: Split) -> Source:
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return ArrayFile(path, split)
    members = list_members(path, split)
    if batches := [member for member in members if is_cifar_batch(member.parts[-1])]:
        return CifarBatches(batches, split)
    if pictures := [member for member in members if is_picture(member.parts[-1])]:
        return PictureFiles(pictures, split)
    raise EdgesmithError(f"{path} holds no pictures and is not an array file.", _FORMS)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples that are read as they are needed. Shapes here are one sample's, without the batch axis."""

    path: Path
    source: Source
    indices: np.ndarray
    targets: np.ndarray | None  # one row a sample, in the order that batches come
    class_names: list[str] | None
    fit: str = "crop"  # how pictures reach the input's aspect ratio

    @staticmethod
    def of(path: Path, source: Source) -> "Dataset":
        return Dataset(path, source, np.arange(source.count), source.targets, source.class_names)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def holds_pictures(self) -> bool:
        """True for pixels, which preprocessing applies to. Arrays hold what the float model takes."""
        return self.source.holds_pictures

    @property
    def target_size(self) -> int:
        """The values in one sample's target; 0 without targets."""
        return 0 if self.targets is None else int(np.prod(self.targets.shape[1:]))

    @property
    def split(self) -> Split | None:
        """The part that was picked. None if the data has no parts."""
        return self.source.split

    def sample_shape(self) -> Shape:
        """The shape of the first sample as it is stored; pictures are (height, width, 3)."""
        return next(self._samples())[1][0].shape

    def take(self, positions: np.ndarray) -> "Dataset":
        """The samples at `positions`, kept in their stored order."""
        kept = np.unique(positions)
        targets = None if self.targets is None else self.targets[kept]
        return replace(self, indices=self.indices[kept], targets=targets)

    def subset(self, count: int | None, seed: int = 0) -> "Dataset":
        """At most `count` samples, drawn from all over: the first few of a folder are all of one class."""
        if count is None or count >= len(self):
            return self
        return self.take(np.random.default_rng(seed).choice(len(self), count, replace=False))

    def with_classes(self, labels: Sequence[str] | None, count: int | None = None) -> "Dataset":
        """Number the targets as a model does. It has `count` classes, called `labels` if that is known."""
        if self.targets is None or self.targets.dtype.kind not in "iu":
            raise EdgesmithError(
                f"{self.path} has no class labels.",
                "Put the pictures in one folder a class, or save whole-number labels as y beside x.",
            )
        count = len(labels) if labels else count
        targets, names = self.targets, self.class_names
        if names is not None and targets.max() < len(names):
            numbers = np.array(self._class_numbers(names, labels, count))
            targets = np.where(targets < 0, -1, numbers[np.maximum(targets, 0)])  # -1 is not labelled
        if count is not None and targets.max() >= count:
            raise EdgesmithError(
                f"{self.path} has the label {targets.max()}, and the model has {count} classes.",
                f"Number the classes from 0 to {count - 1}.",
            )
        return replace(self, targets=targets, class_names=list(labels) if labels else names)

    def pixel_batches(
        self, height: int, width: int, channels: int = 3, size: int = 64
    ) -> Iterator[np.ndarray]:
        """Pictures as uint8 [size, height, width, channels], fitted but not yet preprocessed."""
        return (pixels for pixels, _ in self.framed_batches(height, width, channels, size))

    def framed_batches(
        self, height: int, width: int, channels: int, size: int
    ) -> Iterator[tuple[np.ndarray, list[Frame]]]:
        """As `pixel_batches`, with each picture's own width and height."""
        assert self.holds_pictures
        fitted = self._fitted_pictures(height, width, channels)
        while pictures := list(itertools.islice(fitted, size)):
            yield np.stack([pixels for pixels, _ in pictures]), [frame for _, frame in pictures]

    def batches(
        self,
        shapes: Sequence[Shape],
        preprocessing: Preprocessing | None = None,
        size: int = 64,
        channels_first: bool = False,
    ) -> Iterator[list[np.ndarray]]:
        """What a float model with inputs of `shapes` takes: float32 [size, *shape] for each input.

        Arrays whose channels come first are turned. `channels_first` decides where both readings fit.
        """
        if self.holds_pictures:
            yield from self._picture_batches(shapes, preprocessing or Preprocessing(), size)
            return
        samples = (_fit_arrays(name, arrays, shapes, channels_first) for name, arrays in self._samples())
        while chunk := list(itertools.islice(samples, size)):
            yield [np.stack(column) for column in zip(*chunk, strict=True)]

    def _picture_batches(
        self, shapes: Sequence[Shape], preprocessing: Preprocessing, size: int
    ) -> Iterator[list[np.ndarray]]:
        picture = PictureShape.of((1, *shapes[0])) if len(shapes) == 1 else None
        if picture is None:
            raise EdgesmithError(
                f"{self.path} holds pictures, and the model takes {' and '.join(map(str, shapes))}.",
                "Save what the model takes as arrays, in an .npy or .npz file.",
            )
        for pixels in self.pixel_batches(picture.height, picture.width, picture.channels, size):
            values = preprocessing.apply(pixels)
            yield [(np.moveaxis(values, -1, 1) if picture.channels_first else values).reshape(-1, *shapes[0])]

    def _samples(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        return ((name, _decoded(name, content)) for name, content in self.source.read(self.indices))

    def _fitted_pictures(self, height: int, width: int, channels: int) -> Iterator[tuple[np.ndarray, Frame]]:
        """Decoding a photograph takes longer than training on it, and Pillow lets threads share that."""

        def fitted(sample: tuple[str, bytes | list[np.ndarray]]) -> tuple[np.ndarray, Frame]:
            (pixels,) = _decoded(*sample)
            return fit_picture(pixels, height, width, channels, self.fit), (pixels.shape[1], pixels.shape[0])

        samples, threads = self.source.read(self.indices), min(_MOST_THREADS, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            while few := list(itertools.islice(samples, 4 * threads)):
                large = any(len(content) > _BYTES_WORTH_A_THREAD for _, content in few)
                with warnings.catch_warnings():  # threads would put back each other's filters
                    pictures = list((pool.map if large else map)(fitted, few))
                yield from pictures

    def _class_numbers(self, names: list[str], labels: Sequence[str] | None, count: int | None) -> list[int]:
        exact = {label: number for number, label in enumerate(labels or ())}
        loose = {loosely(label): number for label, number in exact.items()}
        numbers = [exact.get(name, loose.get(loosely(name), -1)) for name in names]
        if -1 not in numbers:
            return numbers
        if all(name.isdecimal() and int(name) < (count or 0) for name in names):
            return [int(name) for name in names]
        if labels:
            raise EdgesmithError(
                f"The class '{names[numbers.index(-1)]}' in {self.path} is not among the model's labels: "
                f"{', '.join(labels[:12])}{', ...' if len(labels) > 12 else ''}.",
                "Rename the folder, or give the right --labels.",
            )
        if count is not None and len(names) != count:
            raise EdgesmithError(
                f"{self.path} has {len(names)} classes, and the model has {count}.",
                "Give --labels, so that classes can be matched by name.",
            )
        return list(range(len(names)))


def _decoded(name: str, content: bytes | list[np.ndarray]) -> list[np.ndarray]:
    return [read_picture(io.BytesIO(content), name)] if isinstance(content, bytes) else content


def loosely(name: str) -> str:
    """The form in which class names are compared."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _fit_arrays(
    name: str, arrays: list[np.ndarray], shapes: Sequence[Shape], channels_first: bool
) -> list[np.ndarray]:
    if len(arrays) != len(shapes):
        raise EdgesmithError(
            f"The model has {len(shapes)} inputs, and the data has {len(arrays)}.",
            "Save one array for each input, in order: x for one, or x0, x1, ... for several.",
        )
    pairs = zip(arrays, shapes, strict=True)
    return [_fit_array(name, array, tuple(shape), channels_first) for array, shape in pairs]


def _fit_array(name: str, array: np.ndarray, shape: Shape, channels_first: bool) -> np.ndarray:
    def without_ones(sizes: Shape) -> Shape:
        return tuple(size for size in sizes if size != 1)

    turned = shape[-1:] + shape[:-1]
    fits_plain = without_ones(array.shape) == without_ones(shape)
    fits_turned = without_ones(array.shape) == without_ones(turned)
    with np.errstate(over="ignore"):
        values = array.astype(np.float32)
    if not np.isfinite(values).all():
        raise EdgesmithError(f"{name} holds a NaN or an infinity.", "Remove or repair that sample.")
    if shape and fits_turned and (channels_first or not fits_plain):
        return np.moveaxis(values.reshape(turned), 0, -1)
    if fits_plain or (len(without_ones(shape)) == 1 and values.size == max(shape)):
        return values.reshape(shape)
    raise EdgesmithError(
        f"{name} has shape {array.shape}, and the model takes {shape}.",
        f"Save an array of shape (samples, {', '.join(map(str, shape))}).",
    )
