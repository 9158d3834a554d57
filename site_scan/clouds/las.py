"""LAS and LAZ."""

import copy
import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import laspy
import lazrs
import numpy as np
import pyproj
from laspy.vlrs.vlrlist import VLRList
from pyproj.crs import is_wkt
from pyproj.exceptions import CRSError

from ...common.console import warn
from ...common.errors import EdgesmithError
from .source import AXES, CHUNK_POINTS, COLOURS, Chunk, Destination, Source, damaged, scalar_fields

ERRORS = (laspy.LaspyException, lazrs.LazrsError)  # pyright: ignore[reportAttributeAccessIssue]
HEADER_BYTES = 375
SCALE = 0.0001
MAX_NAME_BYTES = 32
# GeoTIFF keys and EPSG codes, for files that state a unit that their coordinate system does not carry.
HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099
UNIT_CODES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


class _Fields(Mapping[str, np.ndarray]):
    """Unpacks a dimension only if it is asked for."""

    def __init__(self, record: Any) -> None:
        self.record = record
        self.names = [name for name in record.point_format.dimension_names if name not in ("X", "Y", "Z")]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return np.array(self.record[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read(path: Path) -> Source:
    _check_record_counts(path)
    with laspy.open(path) as reader:
        header = reader.header
    try:
        crs = header.parse_crs()
    except CRSError:
        warn(f"The coordinate system in {path} is not understood. LAS and LAZ outputs keep it as it is.")
        crs = None

    def chunks() -> Iterator[Chunk]:
        count = 0
        with laspy.open(path) as reader:
            for record in reader.chunk_iterator(CHUNK_POINTS):
                count += len(record)
                xyz = np.stack([np.asarray(record[axis]) for axis in AXES], axis=1)
                yield Chunk(xyz, _Fields(record), record)
        if count < header.point_count:
            raise damaged(path, f"it ends before the {header.point_count:,} points that its header promises")

    wkt = crs.to_wkt() if crs else None
    return Source(path, chunks, header.point_count, wkt, _stated_unit(header, crs), las_header=header)


def _check_record_counts(path: Path) -> None:
    """laspy reads as many records as the header claims, even billions past the end of the file."""
    with path.open("rb") as file:
        head = file.read(HEADER_BYTES)
    if not head.startswith(b"LASF"):
        raise ValueError("it is not a LAS file")
    first_point, records = struct.unpack_from("<II", head, 96)
    first_extended, extended = struct.unpack_from("<QI", head, 235) if head[25] >= 4 else (0, 0)
    size = path.stat().st_size
    if not 54 * records <= first_point <= size or (extended and first_extended + 60 * extended > size):
        raise ValueError("its header lists more than the file holds")


def _stated_unit(header: Any, crs: pyproj.CRS | None) -> tuple[float, float, float] | None:
    keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
    horizontal = UNIT_CODES.get(keys.get(HORIZONTAL_UNIT_KEY, 0))
    if horizontal is None or (crs is not None and (crs.is_geographic or crs.is_compound)):
        return None
    return horizontal, horizontal, UNIT_CODES.get(keys.get(VERTICAL_UNIT_KEY, 0), horizontal)


def write(destination: Destination, chunks: Iterable[Chunk]) -> None:
    chunks = map(_without_copied_fields, chunks)
    first = next(chunks)
    if destination.las_header is None:
        header = _new_header(first, destination.crs)
    else:
        header = copy.deepcopy(destination.las_header)
        # A COPC index gives byte positions, which an added field moves.
        header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
        header.remove_extra_dims(first.fields.keys() & set(header.point_format.extra_dimension_names))
    extended = [vlr for vlr in header.evlrs or () if vlr.user_id != "copc"]
    names = _dimension_names(scalar_fields(first), header)
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams(names[name], values.dtype.newbyteorder("<"))
            for name, values in scalar_fields(first).items()
            if names[name] not in header.point_format.standard_dimension_names
        ]
    )
    header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "edgesmith"]
    if destination.legend:
        header.vlrs.append(laspy.VLR("edgesmith", 1, "class names", "\n".join(destination.legend).encode()))
    dropped = 0
    with laspy.open(destination.path, mode="w", header=header) as writer:
        for chunk in itertools.chain([first], chunks):
            record = _record(chunk, header, names)
            dropped += len(chunk.xyz) - len(record)
            writer.write_points(record)
        if extended:
            writer.write_evlrs(VLRList(extended))
    if dropped:
        warn(f"LAS cannot hold points without coordinates: {dropped:,} were left out. PLY and PCD keep them.")


def _without_copied_fields(chunk: Chunk) -> Chunk:
    if chunk.record is None:
        return chunk
    return Chunk(chunk.xyz, {name: chunk.fields[name] for name in chunk.added}, chunk.record)


def _new_header(first: Chunk, crs: str | None) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=7 if set(COLOURS) <= first.fields.keys() else 6)
    header.generating_software = "edgesmith"
    header.global_encoding.wkt = True
    valid = first.xyz[first.valid()]
    header.offsets = np.round(np.median(valid, axis=0)) if len(valid) else np.zeros(3)
    # Coarser only for clouds whose unit is so small that 32 bits would not span them.
    reach = np.abs(valid - header.offsets).max(initial=1.0)
    header.scales = np.full(3, max(SCALE, 10.0 ** np.ceil(np.log10(reach * 100 / 2**31))))
    if crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(_as_wkt(crs)))
    return header


def _as_wkt(crs: str) -> str:
    """E57 files often give a code, such as EPSG:2154, which LAS readers would not understand."""
    try:
        return crs if is_wkt(crs) else pyproj.CRS(crs).to_wkt()
    except CRSError:
        return crs


def _dimension_names(fields: Mapping[str, np.ndarray], header: laspy.LasHeader) -> dict[str, str]:
    """A field goes into the standard dimension of its name if its values fit there, else beside it."""
    standard = {dimension.name: dimension for dimension in header.point_format.standard_dimensions}
    names = {}
    for index, (name, values) in enumerate(fields.items()):
        if name in standard and not _fits(values, standard[name]):
            names[name] = f"original_{name}"
        elif len(name.encode()) > MAX_NAME_BYTES:
            names[name] = f"{name.encode()[: MAX_NAME_BYTES - 4].decode(errors='ignore')}_{index}"
        else:
            names[name] = name
    return names


def _fits(values: np.ndarray, dimension: Any) -> bool:
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return True
    return bool(np.all((values >= dimension.min) & (values <= dimension.max) & (values == np.round(values))))


def _record(chunk: Chunk, header: laspy.LasHeader, names: Mapping[str, str]) -> Any:
    keep = chunk.valid()
    record = laspy.ScaleAwarePointRecord.zeros(int(keep.sum()), header=header)
    fields = scalar_fields(chunk)
    if chunk.record is not None:
        for name in set(chunk.record.array.dtype.names) - fields.keys():
            record.array[name] = chunk.record.array[name][keep]
    else:
        steps = np.round((chunk.xyz[keep] - header.offsets) / header.scales)
        if np.abs(steps).max(initial=0) >= 2**31:
            raise EdgesmithError("The points lie too far apart for one LAS file.", "Write PLY instead.")
        record.X, record.Y, record.Z = steps.T.astype(np.int32)
        record.return_number[:] = record.number_of_returns[:] = 1
    for name, values in fields.items():
        values, dimension = values[keep], header.point_format.dimension_by_name(names[name])
        if dimension.is_standard and not _fits(values, dimension):
            raise EdgesmithError(f"Some values of {name} do not fit LAS's field.", "Write PLY instead.")
        if name in COLOURS and values.dtype == np.uint8:
            values = values.astype(np.uint16) * 257  # LAS colours span 16 bits
        record[names[name]] = values.astype(dimension.dtype or np.uint8)
    return record
