"""Which reader a volume's file needs."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError
from .readers.arrays import read_hdf5, read_nifti, read_npy, read_nrrd
from .readers.raw import is_dat_header, read_bare, read_dat, read_metaimage
from .readers.request import Request
from .readers.slices import TIFF_SUFFIXES, SliceFile, read_tiff, read_tiff_slices, slice_files
from .readers.vtk_files import read_vtk
from .volume import Contents, Volume

Reader = Callable[[Path, Request], Contents]


def load_volume(
    path: str | Path,
    spacing: Sequence[float] | None = None,
    dataset: str | None = None,
    frame: int | None = None,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
) -> Volume:
    """Read a volume. `spacing` replaces the file's, and `shape` is that of raw voxels; both are x, y, z."""
    path = Path(path)
    if not path.stat().st_size and not path.is_dir():  # a missing file is reported as such, whatever its name
        raise EdgesmithError(f"{path} is empty.", "Copy or export it again.")
    reader = _reader(path) or (read_bare if shape else None)
    if reader is None:
        raise EdgesmithError(
            f"{path} is not a kind of volume that can be read.",
            f"Give a folder of slices, or one of {', '.join(READERS)}. For raw voxels, add --shape.",
        )
    if (shape or dtype) and reader is not read_bare:
        raise EdgesmithError(f"{path} states its own shape and type.", "Leave out --shape and --dtype.")
    if frame and reader in (read_nrrd, read_metaimage, read_dat, read_bare, read_vtk):
        raise EdgesmithError(f"{path} has no frame {frame}.", "Leave out --frame.")
    try:
        voxels, affine = reader(path, Request(dataset, frame, tuple(shape) if shape else None, dtype))
    except (EdgesmithError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # each library has error types of its own
        reason = " ".join(str(error).split()).rstrip(".?")[:200] or type(error).__name__
        reason = f"{reason} is missing or unknown" if isinstance(error, KeyError) else reason
        raise EdgesmithError(
            f"{path} cannot be read: {reason}.", "Check that it is whole, and that its header fits its data."
        ) from error
    if spacing is not None:
        if len(spacing) != 3 or not all(0 < step < math.inf for step in spacing):
            raise EdgesmithError("A spacing is three positive numbers.", "Write it as 1,1,2.5.")
        lengths = np.linalg.norm(affine[:3, :3], axis=0)
        affine[:3, :3] = (affine[:3, :3] / lengths if (lengths > 0).all() else np.eye(3)) * spacing
    return Volume.from_array(voxels, affine, str(path))


def is_volume(path: Path) -> bool:
    return _reader(path) is not None


def _reader(path: Path) -> Reader | None:
    if path.is_dir():
        return _read_slices
    suffix = ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
    if suffix == ".dat" and not is_dat_header(path):  # tables and raw voxels go by this name too
        return None
    if suffix not in READERS and path.is_file():
        with path.open("rb") as file:  # scanners name their files by number, with any suffix or none
            return _read_dicom_file if file.read(132)[128:] == b"DICM" else None
    return READERS.get(suffix)


def _read_slices(path: Path, request: Request) -> Contents:
    from .readers.dicom import read_dicom

    with slice_files(path) as files:
        tiffs = [file for file in files if file.name.lower().endswith(TIFF_SUFFIXES)]
        if 2 * len(tiffs) <= len(files):
            return read_dicom(path, files, request)
        request.frame_of(1, path)
        return read_tiff_slices(path, tiffs)


def _read_dicom_file(path: Path, request: Request) -> Contents:
    """One slice stands for its series, whose other slices lie beside it."""
    from .readers.dicom import read_dicom

    beside = [
        SliceFile(file.name, partial(file.open, "rb"))
        for file in sorted(path.parent.iterdir())
        if file.is_file()
    ]
    return read_dicom(path, beside, request, path.name)


READERS: dict[str, Reader] = {
    ".dcm": _read_dicom_file,
    ".zip": _read_slices,
    ".nii": read_nifti,
    ".nii.gz": read_nifti,
    ".nrrd": read_nrrd,
    ".nhdr": read_nrrd,
    ".mhd": read_metaimage,
    ".mha": read_metaimage,
    ".vti": read_vtk,
    ".vtk": read_vtk,
    ".tif": read_tiff,
    ".tiff": read_tiff,
    ".dat": read_dat,
    ".raw": read_bare,
    ".npy": read_npy,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".hdf": read_hdf5,
}
