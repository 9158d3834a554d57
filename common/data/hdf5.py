"""HDF5 files can take their content from any other file, or unpack to any size. Those are refused."""

import math
import zlib
from pathlib import Path
from typing import Any

import h5py

from ..errors import EdgesmithError

MAX_SPARE_CHUNK_BYTES = 2**26  # a chunk may be larger than its array, to leave room for growth
SMALL_CHUNK_BYTES = 2**16  # as stored: deflate makes at most 64 MiB of these
TRIAL_BYTES = 2**27  # larger chunks are unpacked on trial, up to this much of an array
LARGE_CHUNK_BYTES = 2**20  # these could make over 1 GiB, so all are tried; few writers' chunks are as large


def own_arrays(file: h5py.Group, path: Path, limit_bytes: float = math.inf) -> dict[str, Any]:
    """Every array in `file`, by name. `path` is what the user calls that file."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    outside = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
    items = {name: file.get(name) for name in links if not outside}
    arrays = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    outside += [name for name, array in arrays.items() if array.external or array.is_virtual]
    if outside:
        raise EdgesmithError(
            f"In {path}, {outside[0]!r} points to another file, which is not read.",
            "Save it again with everything in one file.",
        )
    if sum(array.nbytes for array in arrays.values()) > limit_bytes:
        raise EdgesmithError(f"{path} unpacks to more than {limit_bytes:,} bytes.", "Give a smaller file.")
    for name, array in arrays.items():
        if array.chunks and not _chunks_fit(array):
            raise EdgesmithError(
                f"In {path}, {name!r} is damaged, or unpacks to more than its shape holds.", "Save it again."
            )
    return arrays


def _chunks_fit(array: Any) -> bool:
    """HDF5 unpacks a chunk to its end, whatever size the chunk should have."""
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    properties = array.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    packers = [code for code in filters if code in (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF)]
    if len(packers) > 1 or chunk_bytes > 8 * array.nbytes + MAX_SPARE_CHUNK_BYTES:
        return False
    if packers != [h5py.h5z.FILTER_DEFLATE]:
        return True
    chunks: list[Any] = []
    array.id.chunk_iter(lambda chunk: chunks.append(chunk) if chunk.size > SMALL_CHUNK_BYTES else None)
    chunks.sort(key=lambda chunk: -chunk.size)
    room = 2 * chunk_bytes + SMALL_CHUNK_BYTES  # for checksums, and the references that stand for text
    large = sum(chunk.size > LARGE_CHUNK_BYTES for chunk in chunks)
    deflate_bit = 1 << filters.index(h5py.h5z.FILTER_DEFLATE)
    for chunk in chunks[: max(large, TRIAL_BYTES // chunk_bytes + 1)]:
        skipped_filters, packed = array.id.read_direct_chunk(chunk.chunk_offset)
        if skipped_filters & deflate_bit:
            continue
        try:
            if len(zlib.decompressobj().decompress(packed, room)) == room:
                return False
        except zlib.error:
            return False
    return True
