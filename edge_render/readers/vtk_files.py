"""VTK's own files of regular grids, .vti and .vtk, through VTK."""

import base64
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError, needs_extra
from ..volume import Contents, check_shape, make_affine
from .request import Request

MAX_BLOCK_BYTES = 2**26  # VTK packs 32 KiB at a time, and some other writers an array at a time


def read_vtk(path: Path, request: Request) -> Contents:
    with needs_extra("vtk"):
        from vtkmodules.util.numpy_support import vtk_to_numpy

    with _errors_raised():
        image = _read_xml(path) if path.suffix.lower() == ".vti" else _read_legacy(path)
    arrays = {
        fields.GetArrayName(index) or "unnamed": (fields.GetArray(index), fields is image.GetCellData())
        for fields in (image.GetCellData(), image.GetPointData())
        for index in range(fields.GetNumberOfArrays())
        if fields.GetArray(index) and not (fields.GetArrayName(index) or "").startswith("vtk")
    }
    active = image.GetPointData().GetScalars() or image.GetCellData().GetScalars()
    array, in_cells = arrays[request.dataset_of(list(arrays), path, active and active.GetName())]
    sides = check_shape(tuple(side - in_cells for side in image.GetDimensions()), str(path))
    values = vtk_to_numpy(array).reshape(*sides[::-1], -1)
    voxels = (
        values[..., 0].copy() if values.shape[-1] == 1 else np.linalg.norm(values.astype(np.float32), axis=-1)
    )

    matrix = image.GetIndexToPhysicalMatrix()
    affine = np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])
    first = np.array(image.GetExtent()[::2]) + in_cells / 2
    return voxels, affine @ make_affine(np.eye(3), first.tolist())


@contextmanager
def _errors_raised() -> Iterator[None]:
    """VTK prints its errors and carries on."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    earlier, log = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(log)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(earlier)
        # A file that is cut short gets only a warning.
        if found := re.search(
            r"(?:ERROR|Warning)[^\n]*\n(?:\w+ \(\w+\): )?([^\n]*(?:rror|ead|nrecog)[^\n]*)",
            log.GetOutput() or "",
        ):
            raise ValueError(found[1])


def _read_xml(path: Path) -> Any:
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    reader: Any = vtkXMLImageDataReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    extent = reader.GetOutputInformation(0).Get(reader.GetExecutive().WHOLE_EXTENT())
    if extent is None:
        raise ValueError("it holds no ImageData")
    sides = check_shape(
        tuple(high - low + 1 for low, high in zip(extent[::2], extent[1::2], strict=True)), str(path)
    )
    if any(size > MAX_BLOCK_BYTES + 8 * np.prod(sides) for size in _block_sizes(path)):
        raise ValueError("it unpacks to more voxels than its header states")
    reader.Update()
    return reader.GetOutput()


def _block_sizes(path: Path) -> list[int]:
    """What each array's blocks claim to unpack to. VTK believes it, whatever the array's size."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        opening = content[: content.find(b"<ImageData")]
        if b"compressor" not in opening:
            return []
        word = np.dtype((">" if b"BigEndian" in opening else "<") + ("u8" if b"UInt64" in opening else "u4"))
        appended = content.find(b"<AppendedData")
        first = content.find(b"_", appended) + 1
        is_raw = appended >= 0 and b"raw" in content[appended:first]
        sizes = []
        for tag in re.finditer(
            rb"<DataArray[^>]*(?:binary|appended)[^>]*>\s*", content[: appended if appended >= 0 else None]
        ):
            offset = re.search(rb"offset\s*=\s*.\s*(\d+)", tag[0])
            start = first + int(offset[1]) if offset else tag.end()
            head = content[start : start + 4 * word.itemsize]
            head = head if offset and is_raw else base64.b64decode(head)
            sizes += np.frombuffer(head, word, 3)[1:].tolist()  # after the number of blocks
        return sizes


def _read_legacy(path: Path) -> Any:
    from vtkmodules.vtkIOLegacy import vtkDataSetReader

    reader: Any = vtkDataSetReader()
    reader.SetFileName(str(path))
    reader.ReadAllScalarsOn()
    reader.ReadAllVectorsOn()
    reader.Update()
    grid = reader.GetOutput()
    if grid is None or not grid.IsA("vtkImageData"):
        raise EdgesmithError(
            f"{path} does not hold STRUCTURED_POINTS, which is a regular grid.",
            "Make one with ParaView's Resample To Image, and save it as .vti.",
        )
    return grid
