"""Volumes that come as many files, in a folder or a zip, and TIFF stacks."""

import io
import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from ...common.errors import EdgesmithError, needs_extra
from ...common.unpacking import check_ratio, read_member
from ..volume import Contents, check_shape, make_affine
from .request import Request

TIFF_SUFFIXES = (".tif", ".tiff")
MAX_FILES = 100_000
MAX_TILE_PIXELS = 2**28
LOST_PAGES = re.compile("invalid page offset|corrupted tag list|Missing data are zeroed")
MICRONS = {"Å": 1e-4, "pm": 1e-6, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}


class SliceFile(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]


@contextmanager
def slice_files(path: Path) -> Iterator[list[SliceFile]]:
    """The files under a folder or in a zip, in an order that has slice9 before slice10."""
    if path.is_dir():
        found = (file for file in path.rglob("*") if file.is_file())
        yield _listed(
            path, (SliceFile(file.relative_to(path).as_posix(), partial(file.open, "rb")) for file in found)
        )
        return
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        check_ratio(path, sum(member.file_size for member in members))
        yield _listed(
            path,
            (
                SliceFile(item.filename, lambda item=item: io.BytesIO(read_member(archive, item)))
                for item in members
            ),
        )


def _listed(path: Path, files: Iterator[SliceFile]) -> list[SliceFile]:
    listed = []
    for file in files:
        if not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(file.name).parts):
            listed.append(file)
        if len(listed) > MAX_FILES:
            raise EdgesmithError(f"{path} holds over {MAX_FILES:,} files.", "Name the folder of one series.")
    return sorted(
        listed, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name.lower())
    )


def read_tiff(path: Path, request: Request) -> Contents:
    """All pages of one file."""
    with _tiff(path) as file:
        stacks = [str(index) for index, one in enumerate(file.series) if len(one.axes.replace("S", "")) > 2]
        number = int(request.dataset_of(stacks, path)) if stacks else 0
        series = file.series[number]
        if len(series.shape) == 2 and len(file.pages) > 1:  # written a page at a time
            request.frame_of(1, path)
            check_shape((len(file.pages), *series.shape), str(path))
            return _stacked(len(file.pages), lambda index: _pixels(file.pages[index]), path), _spacing(file)
        # ImageJ calls a plain stack's axis time or channels when it knows no better.
        extra = [place for place, axis in enumerate(series.axes) if axis not in "YXS"]
        depth_axis = series.axes.index("Z") if "Z" in series.axes else extra[-1] if extra else 0
        sizes = dict(zip(series.axes, series.shape, strict=True))
        if extra and "S" in sizes:
            raise EdgesmithError(f"{path} has colours.", "Save one channel, in grey.")
        depth = series.shape[depth_axis] if extra or series.axes[0] == "S" else 1
        check_shape((depth, sizes["Y"], sizes["X"]), str(path))
        if len(extra) <= 1:
            request.frame_of(1, path)
            return series.asarray(), _spacing(file)
        pages = np.arange(len(series)).reshape([series.shape[place] for place in extra])
        frames = np.moveaxis(pages, extra.index(depth_axis), -1).reshape(-1, depth)
        chosen = frames[request.frame_of(len(frames), path)].tolist()
        return file.asarray(key=chosen, series=number), _spacing(file)


def read_tiff_slices(path: Path, files: list[SliceFile]) -> Contents:
    """One file for each slice."""

    def plane(index: int) -> np.ndarray:
        with files[index].open() as content, _tiff(content) as file:
            if len(file.pages) > 1 or len(file.pages[0].shape) != 2:
                raise EdgesmithError(
                    f"{files[index].name} in {path} is not one grey slice.",
                    "Name that file alone, or remove it.",
                )
            check_shape((len(files), *file.pages[0].shape), str(path))
            return _pixels(file.pages[0])

    if len({PurePosixPath(file.name).parent for file in files}) > 1:
        raise EdgesmithError(f"{path} has TIFF files in several folders.", "Name the folder of one stack.")
    with files[0].open() as content, _tiff(content) as first:
        return _stacked(len(files), plane, path), _spacing(first)


@contextmanager
def _tiff(source: Path | IO[bytes]) -> Iterator[Any]:
    with needs_extra("render"):
        import tifffile

    losses: list[str] = []

    def note_loss(record: logging.LogRecord) -> bool:
        """tifffile only logs that pages are lost, and gives the rest."""
        losses.extend(LOST_PAGES.findall(record.getMessage()))
        return False

    log = logging.getLogger("tifffile")
    log.addFilter(note_loss)
    try:
        with tifffile.TiffFile(source) as file:
            _check_tiles(file.pages[0])
            yield file
    finally:
        log.removeFilter(note_loss)
    if losses:
        raise ValueError("some of its slices are missing")


def _check_tiles(page: Any) -> None:
    if np.prod(page.chunks, dtype=float) > MAX_TILE_PIXELS:
        raise ValueError("its tiles are larger than any picture")


def _pixels(page: Any) -> np.ndarray:
    _check_tiles(page)
    check_shape((2, *page.shape), "A slice")
    return page.asarray()


def _stacked(count: int, plane: Callable[[int], np.ndarray], path: Path) -> np.ndarray:
    first = plane(0)
    voxels = np.empty((count, *first.shape), first.dtype)
    for index in range(count):
        pixels = plane(index) if index else first
        if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
            raise EdgesmithError(
                f"Slice {index + 1} of {path} differs from the first in size or type.",
                "Remove what is no slice.",
            )
        voxels[index] = pixels
    return voxels


def _spacing(file: Any) -> np.ndarray:
    """A plain TIFF states no distance between slices, and its resolution is usually a screen's."""
    steps = [1.0, 1.0, 1.0]
    if file.is_ome:
        stated = dict(re.findall(r'PhysicalSize(\w+)="([^"]+)"', file.ome_metadata)[::-1])
        if stated.keys() >= set("XYZ"):
            steps = [float(stated[axis]) * MICRONS.get(stated.get(f"{axis}Unit", ""), 1) for axis in "XYZ"]
    elif {"spacing", "unit"} & (facts := file.imagej_metadata or {}).keys():
        across, down = (1 / np.array(file.pages[0].resolution)).tolist()
        # ImageJ leaves out a stack's spacing if it is 1, and a lone slice's always.
        steps = [across, down, facts.get("spacing", 1 if facts.get("images", 1) > 1 else across)]
    return make_affine(np.diag(steps))
