"""Reading volumes: NIfTI, NRRD, MetaImage, .dat with raw, .npy and HDF5."""

import math
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError, needs_extra
from .volume import Volume, check_shape

HEADER_BYTES = 2**16
VOXEL_TYPES = {
    "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "USHORT_12": "u2",
    "INT": "i4", "UINT": "u4", "LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8",
    "INT8": "i1", "UINT8": "u1", "INT16": "i2", "UINT16": "u2", "INT32": "i4", "UINT32": "u4",
    "INT64": "i8", "UINT64": "u8", "FLOAT": "f4", "FLOAT32": "f4", "DOUBLE": "f8", "FLOAT64": "f8",
}  # fmt: skip
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")

Contents = tuple[np.ndarray, np.ndarray]  # voxels [z, y, x], and the affine


def load_volume(path: Path, spacing: Sequence[float] | None = None, dataset: str | None = None) -> Volume:
    """Read a volume. `spacing` (x, y, z) replaces the file's; `dataset` chooses within an HDF5 file."""
    path.stat()  # a missing file is reported as such, whatever its name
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
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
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
        return "objectfilename" in _read_header(path)[0]
    return _suffix(path) in (*READERS, *HDF5_SUFFIXES)


def _suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def _affine(axes: np.ndarray, origin: Sequence[float] = (0, 0, 0)) -> np.ndarray:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, origin
    return affine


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

    check_shape(tuple(map(int, nrrd.read_header(str(path))["sizes"])), str(path))
    voxels, header = nrrd.read(str(path), index_order="C")
    spatial = [axis for axis, side in enumerate(header["sizes"]) if side > 1]
    if "space directions" in header:
        axes = np.array([header["space directions"][axis][:3] for axis in spatial]).T
    else:
        axes = np.diag(np.nan_to_num(header.get("spacings", np.ones(voxels.ndim)), nan=1)[spatial])
    return voxels, _affine(axes, header.get("space origin", (0, 0, 0))[:3])


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The `key = value` or `key: value` lines of a header, and the offset at which they end."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields and file.tell() < HEADER_BYTES:
            line = file.readline(HEADER_BYTES)
            if not line:
                break
            if field := re.match(r"\s*(\w+)\s*[=:](.*)", line.decode("utf-8-sig", errors="replace")):
                fields[field[1].lower()] = field[2].strip()
        return fields, file.tell()


def _field(fields: dict[str, str], *names: str, default: str | None = None) -> str:
    value = next((fields[name.lower()] for name in names if name.lower() in fields), default)
    if value is None:
        raise ValueError(f"its header has no {names[0]}")
    return value


def _numbers(fields: dict[str, str], *names: str, default: str | None = None) -> list[float]:
    return [
        float(word.replace(",", ".").rstrip(".")) for word in _field(fields, *names, default=default).split()
    ]


def _voxel_type(name: str, big_endian: bool) -> np.dtype:
    code = VOXEL_TYPES.get(name.upper().removeprefix("MET_"))
    if code is None:
        raise ValueError(f"the voxel type {name!r} is not one of {', '.join(VOXEL_TYPES)}")
    return np.dtype((">" if big_endian else "<") + code)


def _read_raw(
    path: Path, size: list[float], kind: np.dtype, offset: int = 0, packed: bool = False
) -> np.ndarray:
    """An `offset` of -1 means that the voxels end the file."""
    shape = check_shape(tuple(int(side) for side in size), str(path))[::-1]
    needed = math.prod(shape) * kind.itemsize
    if offset < 0:
        offset = 0 if packed else max(0, path.stat().st_size - needed)
    found, data = path.stat().st_size - offset, b""
    with path.open("rb") as file:
        file.seek(offset)
        if packed:
            # The stream marks its own end; the compressed size in a header is sometimes wrong.
            data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(file.read(), needed + 1)
            found = len(data)
        elif found == needed:
            data = file.read()
    if found != needed:
        amount = "more" if packed and found > needed else f"{found:,}"
        raise EdgesmithError(
            f"{' x '.join(map(str, shape[::-1]))} voxels of {kind.name} take {needed:,} bytes, "
            f"but {path} holds {amount}.",
            "Correct the size or the voxel type in the header, or copy the data again.",
        )
    return np.frombuffer(data, kind).reshape(shape)


def _read_metaimage(path: Path) -> Contents:
    fields, end = _read_header(path)
    if _field(fields, "ElementNumberOfChannels", default="1") != "1":
        raise EdgesmithError(f"{path} has several channels.", "Save one channel.")
    order = _field(fields, "BinaryDataByteOrderMSB", "ElementByteOrderMSB", default="False")
    kind = _voxel_type(_field(fields, "ElementType"), order.lower() == "true")
    name = _field(fields, "ElementDataFile")
    if name.upper().startswith("LIST") or "%" in name:
        raise EdgesmithError(f"{path} keeps each slice in a file of its own.", "Save it as one .mha file.")
    local = name.upper() == "LOCAL"
    voxels = _read_raw(
        path if local else path.parent / name,
        _numbers(fields, "DimSize"),
        kind,
        end if local else int(_field(fields, "HeaderSize", default="0")),
        _field(fields, "CompressedData", default="False").lower() == "true",
    )
    directions = _numbers(fields, "TransformMatrix", "Orientation", "Rotation", default="1 0 0 0 1 0 0 0 1")
    axes = np.reshape(directions, (math.isqrt(len(directions)), -1))[:3, :3].T
    spacing = _numbers(fields, "ElementSpacing", "ElementSize", default="1 1 1")[:3]
    origin = _numbers(fields, "Offset", "Position", "Origin", default="0 0 0")[:3]
    return voxels, _affine(axes * spacing, origin)


def _read_dat(path: Path) -> Contents:
    fields, _ = _read_header(path)
    kind = _voxel_type(
        _field(fields, "Format"), _field(fields, "ByteOrder", default="").lower().startswith("big")
    )
    voxels = _read_raw(path.parent / _field(fields, "ObjectFileName"), _numbers(fields, "Resolution"), kind)
    return voxels, _affine(np.diag(_numbers(fields, "SliceThickness", default="1 1 1")))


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
        return array[()], _affine(np.diag(np.broadcast_to(np.asarray(spacing, dtype=float), 3)[::-1]))


READERS: dict[str, Callable[[Path], Contents]] = {
    ".nii": _read_nifti,
    ".nii.gz": _read_nifti,
    ".nrrd": _read_nrrd,
    ".nhdr": _read_nrrd,
    ".mhd": _read_metaimage,
    ".mha": _read_metaimage,
    ".dat": _read_dat,
    ".npy": _read_npy,
}
