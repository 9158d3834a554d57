"""Raw voxels that a MetaImage or .dat header describes, or the user.

SimpleITK refuses a header that names its voxels by another computer's path, or has decimal commas.
"""

import math
import re
import zlib
from pathlib import Path, PureWindowsPath

import numpy as np

from ...common.errors import EdgesmithError
from ..volume import Contents, check_shape, make_affine
from .request import Request

HEADER_BYTES = 2**16
VOXEL_TYPES = {
    "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "USHORT_12": "u2",
    "INT": "i4", "UINT": "u4", "LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8",
    "INT8": "i1", "UINT8": "u1", "INT16": "i2", "UINT16": "u2", "INT32": "i4", "UINT32": "u4",
    "INT64": "i8", "UINT64": "u8", "FLOAT": "f4", "FLOAT32": "f4", "DOUBLE": "f8", "FLOAT64": "f8",
}  # fmt: skip


def is_dat_header(path: Path) -> bool:
    return "objectfilename" in _read_header(path)[0]


def data_file(header: Path, name: str) -> Path:
    """A header from another computer may name its folders, and letter case does not count on Windows."""
    named = header.parent / name.strip("\"'").replace("\\", "/")
    if named.is_file():
        return named
    beside = [path for path in header.parent.iterdir() if path.name.casefold() == named.name.casefold()]
    # Each scan in a series of folders may have a file of this name, so a missing one is not looked for here.
    is_foreign = Path(name).is_absolute() or PureWindowsPath(name.strip("\"'")).drive
    if len(beside) == 1 and (is_foreign or named.parent == header.parent):
        return beside[0]
    raise EdgesmithError(f"{header} keeps its voxels in {name}, which is missing.", "Copy that file too.")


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


def _word(fields: dict[str, str], *names: str, default: str | None = None) -> str:
    """A value that is no file's name, so that quotes and a comment after it are no part of it."""
    return _field(fields, *names, default=default).partition("#")[0].strip().strip("\"'")


def _is_true(fields: dict[str, str], *names: str) -> bool:
    return _word(fields, *names, default="").lower().startswith(("t", "1"))  # as in MetaIO


def _numbers(fields: dict[str, str], *names: str, default: str | None = None) -> list[float]:
    """Three or more. A comma among spaces is a decimal mark, and otherwise a separator."""
    text = _word(fields, *names, default=default)
    words = re.sub("[x×;]", " ", text).split()
    words = words[0].split(",") if len(words) == 1 else words
    if len(words) < 3:
        raise ValueError(f"its {names[0]} is {text!r}, not a number for each of three axes")
    return [float(word.replace(",", ".").rstrip(".")) for word in words]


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
            "Correct the size or the voxel type, or copy the data again.",
        )
    return np.frombuffer(data, kind).reshape(shape)


def read_metaimage(path: Path, _: Request) -> Contents:
    fields, end = _read_header(path)
    if _word(fields, "ElementNumberOfChannels", default="1") != "1":
        raise EdgesmithError(f"{path} has several channels.", "Save one channel.")
    big_endian = _is_true(fields, "BinaryDataByteOrderMSB", "ElementByteOrderMSB")
    kind = _voxel_type(_word(fields, "ElementType"), big_endian)
    name = _field(fields, "ElementDataFile")
    if re.fullmatch(r"LIST( +\dD?)?|.*%\d*d.*", name, re.IGNORECASE):
        raise EdgesmithError(f"{path} keeps each slice in a file of its own.", "Save it as one .mha file.")
    local = name.upper() == "LOCAL"
    voxels = _read_raw(
        path if local else data_file(path, name),
        _numbers(fields, "DimSize"),
        kind,
        end if local else int(_word(fields, "HeaderSize", default="0")),
        _is_true(fields, "CompressedData"),
    )
    directions = _numbers(fields, "TransformMatrix", "Orientation", "Rotation", default="1 0 0 0 1 0 0 0 1")
    axes = np.reshape(directions, (math.isqrt(len(directions)), -1))[:3, :3].T
    spacing = _numbers(fields, "ElementSpacing", "ElementSize", default="1 1 1")[:3]
    origin = _numbers(fields, "Offset", "Position", "Origin", default="0 0 0")[:3]
    with np.errstate(all="ignore"):  # the volume refuses an affine that is not finite
        return voxels, make_affine(axes * spacing, origin)


def read_dat(path: Path, _: Request) -> Contents:
    fields = _read_header(path)[0]
    order = _word(fields, "ByteOrder", "Endianess", "Endianness", default="little")
    kind = _voxel_type(_word(fields, "Format"), order.lower().startswith("big"))
    voxels = _read_raw(
        data_file(path, _field(fields, "ObjectFileName")), _numbers(fields, "Resolution"), kind
    )
    return voxels, make_affine(np.diag(_numbers(fields, "SliceThickness", default="1 1 1")))


def read_bare(path: Path, request: Request) -> Contents:
    """Voxels with no header. Collections name such files as in foot_256x256x256_uint8.raw."""
    named = re.search(r"(\d+)x(\d+)x(\d+)(?:[_.-](u?int\d+|float\d+))?", path.name.lower())
    shape = request.shape or (named and tuple(map(int, named.groups()[:3])))
    if not shape or len(shape) != 3:
        raise EdgesmithError(
            f"{path} holds raw voxels, and needs their number along x, y and z.",
            "Name its header, or add for example: --shape 256x256x128 --dtype uint16",
        )
    name = (request.dtype or (named and named[4]) or "").strip()
    if not name and path.stat().st_size in [width * math.prod(shape) for width in (2, 4, 8)]:
        raise EdgesmithError(
            f"{path} has {path.stat().st_size // math.prod(shape)} bytes a voxel.",
            "Name their type with --dtype, such as uint16, int16 or float32; >uint16 is big-endian.",
        )
    kind = _voxel_type(name.lstrip("<>") or "uint8", name.startswith(">"))
    return _read_raw(path, list(shape), kind), np.eye(4)
