"""Reading volumes: NIfTI, NRRD, MetaImage, .dat with raw, .npy and HDF5."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError, needs_extra
from .raw_volumes import data_file, is_dat_header, read_dat, read_metaimage
from .volume import Contents, Volume, check_shape, make_affine

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


def load_volume(path: Path, spacing: Sequence[float] | None = None, dataset: str | None = None) -> Volume:
    """Read a volume. `spacing` (x, y, z) replaces the file's; `dataset` chooses within an HDF5 file."""
    if not path.stat().st_size:  # a missing file is reported as such, whatever its name
        raise EdgesmithError(f"{path} is empty.", "Copy or export it again.")
    suffix = _suffix(path)
    if suffix not in READERS and suffix not in HDF5_SUFFIXES:
        raise EdgesmithError(
            f"{path} is not a kind of volume that can be read.",
            f"Give one of {', '.join([*READERS, *HDF5_SUFFIXES])}. For raw voxels, name their header.",
        )
    try:
        voxels, affine = _read_hdf5(path, dataset) if suffix in HDF5_SUFFIXES else READERS[suffix](path)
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
    if _suffix(path) == ".dat":  # tables go by this name too
        return is_dat_header(path)
    return _suffix(path) in (*READERS, *HDF5_SUFFIXES)


def _suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def _read_nifti(path: Path) -> Contents:
    with needs_extra("render"):
        from nibabel.loadsave import load
        from nibabel.spatialimages import SpatialImage

    image = load(path, mmap=False)
    assert isinstance(image, SpatialImage)
    check_shape(image.shape, str(path))
    return np.asarray(image.dataobj).T, np.array(image.affine)


def _read_nrrd(path: Path) -> Contents:
    with needs_extra("render"):
        import nrrd

    with path.open("rb") as file:
        header = nrrd.read_header(map(_nrrd_line, file))
        check_shape(tuple(map(int, header["sizes"])), str(path))
        if "data file" in header:
            header["data file"] = str(data_file(path, header["data file"]).absolute())
        voxels = nrrd.read_data(header, file, str(path), index_order="C")
    spatial = [axis for axis, side in enumerate(header["sizes"]) if side > 1]
    if "space directions" in header:
        axes = np.array([header["space directions"][axis][:3] for axis in spatial]).T
    else:
        axes = np.diag(np.nan_to_num(header.get("spacings", np.ones(voxels.ndim)), nan=1)[spatial])
    return voxels, make_affine(axes, header.get("space origin", (0, 0, 0))[:3])


def _nrrd_line(line: bytes) -> str:
    """The format ignores letter case, but pynrrd does not. It would also drop accents from a file's name."""
    name, colon, value = line.decode("utf-8-sig", errors="replace").partition(":")
    if not colon or value.startswith("="):  # the first line, the last, or a pair of the writer's own
        return name + colon + value
    name = name.strip().lower()
    return f"data file:{value}" if name in ("data file", "datafile") else f"{name}:{value.lower()}"


def _read_npy(path: Path) -> Contents:
    mapped = np.lib.format.open_memmap(path, mode="r")
    check_shape(mapped.shape, str(path))
    return np.array(mapped), np.eye(4)


def _read_hdf5(path: Path, dataset: str | None) -> Contents:
    import h5py

    with h5py.File(path, "r") as file:
        arrays: dict[str, h5py.Dataset] = {}

        def collect(name: str, item: object) -> None:
            if isinstance(item, h5py.Dataset) and item.ndim >= 3:
                arrays[name] = item

        file.visititems(collect)
        name = next(iter(arrays)) if dataset is None and len(arrays) == 1 else (dataset or "").lstrip("/")
        if name not in arrays:
            raise EdgesmithError(
                f"{path} holds these 3D datasets: {', '.join(arrays) or 'none'}.", "Name one with --dataset."
            )
        array = arrays[name]
        check_shape(array.shape, str(path))
        spacing = array.attrs.get("element_size_um", array.attrs.get("spacing", (1, 1, 1)))
        return array[()], make_affine(np.diag(np.broadcast_to(np.asarray(spacing, dtype=float), 3)[::-1]))


READERS: dict[str, Callable[[Path], Contents]] = {
    ".nii": _read_nifti,
    ".nii.gz": _read_nifti,
    ".nrrd": _read_nrrd,
    ".nhdr": _read_nrrd,
    ".mhd": read_metaimage,
    ".mha": read_metaimage,
    ".dat": read_dat,
    ".npy": _read_npy,
}
