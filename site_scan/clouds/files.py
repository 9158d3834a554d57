"""Read and write point clouds in any of the supported formats."""

import importlib
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import numpy as np

from ...common.console import warn
from ...common.errors import EdgesmithError, needs_extra
from ...common.files import staged
from ...models.pointnet.grid import voxels
from .source import COLOURS, Chunk, Destination, Source, damaged
from .units import unit_of

WRITABLE = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd"}
WRITABLE |= dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".asc"), "text")
READABLE = WRITABLE | {".e57": "e57"}


@dataclass(frozen=True)
class Cloud:
    """The valid points of a file, in float64 metres. The file's own coordinates are `points / unit`."""

    points: np.ndarray
    fields: dict[str, np.ndarray]
    unit: np.ndarray
    crs: str | None
    stations: np.ndarray | None  # the scanner's positions; fields["station"] says which saw each point
    count: int  # points in the file
    invalid: int  # of those, the ones that are withheld or have no finite coordinates


class MetricChunks:
    """Iterates over a source's valid points in metres, and counts what it meets."""

    def __init__(self, source: Source, units: str | None = None) -> None:
        self.source, self.units = source, units
        self.unit = np.ones(3)
        self.count = self.invalid = 0

    def __iter__(self) -> Iterator[tuple[Chunk, np.ndarray, np.ndarray]]:
        """Each chunk that has valid points, the mask of those, and their positions."""
        self.count = self.invalid = 0
        for chunk in self.source.chunks():
            valid = chunk.valid()
            points = chunk.xyz if valid.all() else chunk.xyz[valid]
            if len(points) and self.count == self.invalid:
                self.unit = unit_of(self.source, self.units, points)
            self.count += len(valid)
            self.invalid += len(valid) - len(points)
            if len(points):
                yield chunk, valid, points * self.unit
        flaw = "NaN or infinite" if self.source.las_header is None else "withheld"
        if self.count == self.invalid:
            cause = f"has {self.count:,} points, all {flaw}" if self.count else "has no points"
            raise EdgesmithError(f"{self.source.path} {cause}.", "Export the scan again.")
        if self.invalid:
            warn(f"{self.invalid:,} of {self.count:,} points in {self.source.path.name} are {flaw}.")


def open_cloud(path: Path) -> Source:
    """Read a cloud's header. Its points are read chunk by chunk, when asked for."""
    module = _format(path, READABLE, "read")
    if path.stat().st_size == 0:
        raise EdgesmithError(f"{path} is empty.", "Export the scan again.")

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (KeyError, IndexError, TypeError) as error:
            raise damaged(path, f"its header is incomplete or unknown ({error})") from error
        except (ValueError, OverflowError, struct.error, *getattr(module, "ERRORS", ())) as error:
            raise damaged(path, str(error).strip().partition("\n")[0]) from error

    with explained():
        source = module.read(path)

    def chunks() -> Iterator[Chunk]:
        with explained():
            yield from source.chunks()

    return replace(source, chunks=chunks)


def read_cloud(
    path: str | Path,
    units: str | None = None,
    voxel: float | None = None,
    fields: Iterable[str] | None = None,
) -> Cloud:
    """Read a cloud into memory. `voxel` keeps one measured point in each cube of that side as it reads."""
    source = open_cloud(Path(path))
    chunks = MetricChunks(source, units)
    wanted = None if fields is None else set(fields)
    parts: list[dict[str, np.ndarray]] = []
    merged_size = 0
    for chunk, valid, points in chunks:
        names = [name for name in chunk.fields if wanted is None or name in wanted]
        parts.append(_merge([{"": points} | {name: chunk.fields[name][valid] for name in names}], voxel))
        if voxel and len(parts) > 1 and sum(len(part[""]) for part in parts) > 2 * merged_size:
            parts = [_merge(parts, voxel)]
            merged_size = len(parts[0][""])
    columns = _merge(parts, voxel) if len(parts) > 1 else parts[0]
    stations = None if source.stations is None else source.stations * chunks.unit
    return Cloud(columns.pop(""), columns, chunks.unit, source.crs, stations, chunks.count, chunks.invalid)


def _merge(parts: list[dict[str, np.ndarray]], voxel: float | None) -> dict[str, np.ndarray]:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if not voxel:
        return columns
    keep = np.sort(voxels(columns[""], voxel).least(np.arange(len(columns[""]))))
    return {name: values[keep] for name, values in columns.items()}


def colours_of(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    if not set(COLOURS) <= set(fields):
        return None
    return np.stack([fields[name] for name in COLOURS], axis=1, dtype=np.float32)


def check_writable(path: Path) -> None:
    _format(path, WRITABLE, "write")


def write_chunks(destination: Destination, chunks: Iterable[Chunk]) -> None:
    module = _format(destination.path, WRITABLE, "write")
    with staged(destination.path) as draft:
        module.write(replace(destination, path=draft), chunks)


def write_cloud(
    path: str | Path,
    points: np.ndarray,
    fields: Mapping[str, np.ndarray] | None = None,
    crs: str | None = None,
    legend: Sequence[str] = (),
) -> None:
    """Write points as they are, in the format of `path`. Colours are uint8 fields red, green and blue."""
    chunk = Chunk(np.asarray(points, np.float64), fields or {})
    write_chunks(Destination(Path(path), len(points), crs, legend=legend), [chunk])


def _format(path: Path, formats: Mapping[str, str], verb: str) -> ModuleType:
    if path.suffix.lower() not in formats:
        raise EdgesmithError(
            f"{path} is not a kind of point cloud that edgesmith can {verb}.",
            f"Use one of: {', '.join(formats)}.",
        )
    with needs_extra("scan"):
        return importlib.import_module(f".{formats[path.suffix.lower()]}", __package__)
