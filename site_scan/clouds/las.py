"""LAS and LAZ."""

import copy
import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import laspy
import lazrs
import numpy as np
from laspy.vlrs.vlrlist import VLRList

from ...common.console import warn
from ...common.errors import EdgesmithError
from ...common.unpacking import check_ratio
from .las_crs import as_las_wkt, read_crs
from .source import (
    AXES,
    CHUNK_POINTS,
    COLOURS,
    Chunk,
    Destination,
    Source,
    damaged,
    full_scale,
    scalar_fields,
)

ERRORS = (laspy.LaspyException, lazrs.LazrsError)  # pyright: ignore[reportAttributeAccessIssue]
HEADER_BYTES = 375
SCALE = 0.0001
MAX_NAME_BYTES = 32
MAX_CHUNK_BYTES = 2**28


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
    check_ratio(path, header.point_count * header.point_format.size)
    backend = _decompressor(path, header) if header.are_points_compressed else None
    at_once = min(CHUNK_POINTS, MAX_CHUNK_BYTES // header.point_format.size)
    crs, unit = read_crs(header, path)

    def chunks() -> Iterator[Chunk]:
        count = 0
        with laspy.open(path, laz_backend=backend) as reader:
            for record in reader.chunk_iterator(at_once):
                count += len(record)
                xyz = np.stack([np.asarray(record[axis]) for axis in AXES], axis=1)
                yield Chunk(xyz, _Fields(record), record)
        if count < header.point_count:
            raise damaged(path, f"it ends before the {header.point_count:,} points that its header promises")

    return Source(path, chunks, header.point_count, crs, unit, las_header=header)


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


def _decompressor(path: Path, header: Any) -> laspy.LazBackend | None:
    """lazrs reserves whatever the table of chunks claims, and ends the process if it cannot."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        (table,) = struct.unpack("<q", file.read(8))
        if table < 0:  # a writer that could not seek puts the table's place last
            file.seek(size - 8)
            (table,) = struct.unpack("<q", file.read(8))
        if not header.offset_to_point_data < table <= size - 8:
            return None
        file.seek(table + 4)
        if struct.unpack("<I", file.read(4))[0] > size:
            raise ValueError("its table of chunks lists more than the file holds")
        file.seek(header.offset_to_point_data)
        layout = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)  # pyright: ignore[reportAttributeAccessIssue]
        chunks = lazrs.read_chunk_table(file, layout)  # pyright: ignore[reportAttributeAccessIssue]
    fits = all(points * layout.item_size() <= MAX_CHUNK_BYTES and packed <= size for points, packed in chunks)
    return None if fits else laspy.LazBackend.Lazrs  # which goes point by point


def write(destination: Destination, chunks: Iterable[Chunk]) -> None:
    chunks = _with_16_bit_colours(map(_without_copied_fields, chunks))
    first = next(chunks)
    if destination.las_header is None:
        header = _new_header(first, destination.crs)
    elif destination.las_header.global_encoding.waveform_data_packets_internal:
        raise EdgesmithError(
            "The scan holds waveforms, which a LAS output would lose.",
            "Write PLY, or export the scan with its waveforms in a .wdp file or without them.",
        )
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


def _with_16_bit_colours(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """LAS colours span 16 bits. The first points that are not black show what the source's span."""
    brightest = 0.0
    for chunk in chunks:
        colours = {name: np.nan_to_num(chunk.fields[name]) for name in COLOURS if name in chunk.fields}
        for values in () if brightest else colours.values():
            brightest = max(brightest, 255.0 if values.dtype == np.uint8 else float(values.max(initial=0)))
        scaled = {
            name: np.round(values * (65535 / full_scale(brightest))) for name, values in colours.items()
        }
        yield replace(chunk, fields={**chunk.fields, **scaled})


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
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(as_las_wkt(crs)))
    return header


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
    keep = chunk.valid() if chunk.record is None else np.ones(len(chunk.xyz), bool)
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
        record[names[name]] = values.astype(dimension.dtype or np.uint8)
    return record
