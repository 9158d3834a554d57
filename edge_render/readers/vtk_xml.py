"""ImageData in VTK's XML format, .vti."""

import base64
import lzma
import math
import re
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from ...common.errors import needs_extra
from ..volume import Contents, check_shape
from .request import Request
from .vtk_files import Field, Grid, contents_of, shaped

MAX_COMPONENTS = 16


def read_vti(path: Path, request: Request) -> Contents:
    file = _File.parse(path.read_bytes())
    image = file.root.find("ImageData")
    if image is None or not (pieces := image.findall("Piece")):
        raise ValueError("it holds no ImageData")
    extents = np.array([piece.attrib["Extent"].split() for piece in pieces], int).reshape(-1, 3, 2)
    first, last = extents[..., 0].min(axis=0), extents[..., 1].max(axis=0)

    def joined(group: str, name: str | None) -> np.ndarray:
        """Pieces share the points on their borders, but no cells."""
        more = group == "PointData"
        sides = check_shape(tuple((last - first + more).tolist()), str(path))
        whole = None
        for piece, extent in zip(pieces, extents - first[:, None], strict=True):
            array = next(one for one in piece.iterfind(f"{group}/DataArray") if one.get("Name") == name)
            ranges = [range(low, high + more) for low, high in extent[::-1].tolist()]
            values = file.values(array, (*map(len, ranges), int(array.get("NumberOfComponents") or 1)))
            if len(pieces) == 1:
                return values
            if whole is None:
                whole = np.zeros((*sides[::-1], values.shape[-1]), values.dtype)
            whole[tuple(slice(part.start, part.stop) for part in ranges)] = values
        assert whole is not None
        return whole

    def numbers(key: str, default: str) -> np.ndarray:
        return np.array(image.get(key, default).split(), float)

    fields = {
        array.get("Name") or "unnamed": Field(group == "CellData", partial(joined, group, array.get("Name")))
        for group in ("CellData", "PointData")
        for array in pieces[0].iterfind(f"{group}/DataArray")
    }
    groups = [*pieces[0].iterfind("PointData[@Scalars]"), *pieces[0].iterfind("CellData[@Scalars]")]
    grid = Grid(
        fields,
        groups[0].get("Scalars") if groups else None,
        first,
        numbers("Origin", "0 0 0"),
        numbers("Spacing", "1 1 1"),
        numbers("Direction", "1 0 0 0 1 0 0 0 1"),
    )
    return contents_of(grid, path, request)


@dataclass(frozen=True)
class _File:
    root: Element
    appended: memoryview
    is_raw: bool  # whether what is appended is bytes, and not base64

    @classmethod
    def parse(cls, content: bytes) -> "_File":
        """Raw appended data is not valid XML, so it is cut off first."""
        tag = re.search(rb"<AppendedData([^>]*)>\s*_", content)
        if not tag:
            return cls(fromstring(content), memoryview(b""), False)
        root = fromstring(content[: tag.start()] + b"</VTKFile>")
        return cls(root, memoryview(content)[tag.end() :], b"raw" in tag[1])

    def values(self, array: Element, shape: tuple[int, ...]) -> np.ndarray:
        if shape[-1] > MAX_COMPONENTS:
            raise ValueError(f"an array has {shape[-1]} values for each voxel")
        order = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        dtype = np.dtype(array.attrib["type"].lower()).newbyteorder(order)
        text = " ".join([array.text or "", *(child.tail or "" for child in array)])
        if array.get("format") == "ascii":
            return shaped(np.fromstring(text, sep=" ").astype(dtype), shape)
        stored = self._appended(array) if array.get("format") == "appended" else _decoded(text.encode())
        word = np.dtype(self.root.get("header_type", "UInt32").lower()).newbyteorder(order)
        size = math.prod(shape) * dtype.itemsize
        if compressor := self.root.get("compressor"):
            content = _unpacked(stored, word, compressor, size)
        else:
            content = stored[word.itemsize :][: int(np.frombuffer(stored, word, 1)[0])]
        return shaped(np.frombuffer(content, dtype, len(content) // dtype.itemsize), shape).copy()

    def _appended(self, array: Element) -> memoryview:
        start = int(array.attrib["offset"])
        if self.is_raw:
            return self.appended[start:]
        offsets = (int(other.attrib["offset"]) for other in self.root.iterfind(".//*[@offset]"))
        end = min((offset for offset in offsets if offset > start), default=None)
        return _decoded(bytes(self.appended[start:end]).partition(b"<")[0])


def _decoded(text: bytes) -> memoryview:
    """The header and the data may be encoded apart, each with its own padding."""
    return memoryview(b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", text))))


def _unpacked(stored: memoryview, word: np.dtype, compressor: str, size: int) -> bytearray:
    """The header has the number of blocks, their size, the last one's size, and each one's packed size."""
    count, block, last = np.frombuffer(stored, word, 3).tolist()
    if not block or (count - 1) * block + (last or block) > size:
        raise ValueError("it unpacks to more voxels than its header states")
    content, start = bytearray(), (3 + count) * word.itemsize
    for length in np.frombuffer(stored, word, count, 3 * word.itemsize).tolist():
        if (room := min(block, size - len(content))) <= 0 or start + length > len(stored):
            raise ValueError("it is cut short or damaged")
        content += _block(stored[start : start + length], compressor, room)
        start += length
    return content


def _block(packed: memoryview, compressor: str, room: int) -> bytes:
    if compressor == "vtkLZ4DataCompressor":
        with needs_extra("render"):
            import imagecodecs
        return bytes(imagecodecs.lz4_decode(bytes(packed), out=room))
    unpackers = {"vtkZLibDataCompressor": zlib.decompressobj, "vtkLZMADataCompressor": lzma.LZMADecompressor}
    return unpackers[compressor]().decompress(packed, room + 1)  # one more, to reach the checksum
