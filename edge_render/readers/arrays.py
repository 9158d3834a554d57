"""NIfTI, NRRD, NumPy and HDF5, each through its library."""

import bz2
import gzip
import math
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...common.errors import EdgesmithError, needs_extra
from ...common.unpacking import PIECE_BYTES
from ..volume import Contents, check_shape, make_affine
from .raw import data_file
from .request import Request

NRRD_UNPACKERS = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
WIDEST_VOXEL_BYTES = 8


def read_nifti(path: Path, request: Request) -> Contents:
    with needs_extra("render"):
        from nibabel.loadsave import load

    image: Any = load(path, mmap=False)
    frames = image.shape[3:]
    check_shape(image.shape[:3], str(path))
    frame = np.unravel_index(request.frame_of(math.prod(frames), path), frames or (1,), order="F")
    voxels = image.dataobj[(..., *map(int, frame))] if frames else np.asarray(image.dataobj)
    return voxels.T, np.array(image.affine)


def read_nrrd(path: Path, _: Request) -> Contents:
    with needs_extra("render"):
        import nrrd

    with path.open("rb") as file, tempfile.TemporaryDirectory() as folder:
        header = nrrd.read_header(map(_nrrd_line, file))
        check_shape(tuple(map(int, header["sizes"])), str(path))
        if "data file" in header:
            header["data file"] = str(data_file(path, header["data file"]).absolute())
        if header["encoding"] in NRRD_UNPACKERS:
            _unpack_nrrd(header, file, Path(folder) / "voxels")
        voxels = nrrd.read_data(header, file, str(path), index_order="C")
    spatial = [axis for axis, side in enumerate(header["sizes"]) if side > 1]
    if "space directions" in header:
        axes = np.array([header["space directions"][axis][:3] for axis in spatial]).T
    else:
        axes = np.diag(np.nan_to_num(header.get("spacings", np.ones(voxels.ndim)), nan=1)[spatial])
    return voxels, make_affine(axes, header.get("space origin", (0, 0, 0))[:3])


def _unpack_nrrd(header: dict[str, Any], attached: IO[bytes], unpacked: Path) -> None:
    """Point the header at its voxels in `unpacked`. pynrrd would unpack whatever it found, however large."""
    skipped = min(max(header.get("byte skip", header.get("byteskip", 0)), 0), PIECE_BYTES)
    limit = math.prod(map(int, header["sizes"])) * WIDEST_VOXEL_BYTES + skipped
    with Path(header["data file"]).open("rb") if "data file" in header else attached as packed:
        for _ in range(min(header.pop("line skip", header.pop("lineskip", 0)), PIECE_BYTES)):
            packed.readline()
        with NRRD_UNPACKERS[header["encoding"]](packed) as stream, unpacked.open("wb") as output:
            while piece := stream.read(PIECE_BYTES):
                if output.tell() + len(piece) > limit:
                    raise ValueError("it unpacks to more voxels than its header states")
                output.write(piece)
    header |= {"encoding": "raw", "data file": str(unpacked)}


def _nrrd_line(line: bytes) -> str:
    """The format ignores letter case, but pynrrd does not. It would also drop accents from a file's name."""
    name, colon, value = line.decode("utf-8-sig", errors="replace").partition(":")
    if not colon or value.startswith("="):  # the first line, the last, or a pair of the writer's own
        return name + colon + value
    name = name.strip().lower()
    return f"data file:{value}" if name in ("data file", "datafile") else f"{name}:{value.lower()}"


def read_npy(path: Path, request: Request) -> Contents:
    return np.array(_three_axes(np.lib.format.open_memmap(path, mode="r"), path, request)), np.eye(4)


def read_hdf5(path: Path, request: Request) -> Contents:
    import h5py

    from ...common.data.hdf5 import own_arrays

    with h5py.File(path, "r") as file:
        arrays = {name: array for name, array in own_arrays(file, path).items() if array.ndim >= 3}
        array = arrays[request.dataset_of(list(arrays), path)]
        spacing = array.attrs.get("element_size_um", array.attrs.get("spacing", (1, 1, 1)))
        spacing = np.broadcast_to(np.asarray(spacing, dtype=float), 3)
        return _three_axes(array, path, request), make_affine(np.diag(spacing[::-1]))


def _three_axes(array: Any, path: Path, request: Request) -> np.ndarray:
    """Nothing says what a fourth axis is, so it counts frames only if one is asked for."""
    if array.dtype.kind not in "biuf":
        raise EdgesmithError(f"{path} has voxels of type {array.dtype}.", "Save one real number a voxel.")
    if request.frame is not None and array.ndim == 4:
        check_shape(array.shape[1:], str(path))
        return array[request.frame_of(len(array), path)]
    request.frame_of(1, path)
    check_shape(array.shape, str(path))
    return array[()]
