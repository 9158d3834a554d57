"""A profile as plain data, and as the JSON in which it is kept."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from ...common.errors import EdgesmithError, refuse_newer
from ...firmware_gen.costs import BufferUse

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True)
class LayerProfile:
    name: str
    kind: str
    shape: list[int]
    macs: int
    cycles: int
    ms: float
    cycles_per_mac: float | None
    weight_bytes: int
    ram_bytes: int  # live at once while it runs


@dataclass(frozen=True)
class Step:
    """Work of the task around one run of the model. It is not part of the model's own time."""

    name: str  # "front end" or "decoder"
    kind: str
    cycles: int
    ms: float
    ram_bytes: int


@dataclass(frozen=True)
class Placed:
    """One kind of content in one region."""

    region: str
    content: str
    size: int


@dataclass(frozen=True)
class LeastRam:
    """A second build, on the virtual board: the smallest plan, with all code and weights left in flash."""

    ram_bytes: int
    cycles: int
    ms: float


@dataclass(frozen=True)
class Profile:
    model: str
    board: str
    clock_mhz: float
    estimated: bool
    cycles: int
    ms: float
    macs: int
    ram_bytes: int  # all that the model takes in the build that was timed
    working_ram_bytes: int  # of that, its data and stack; the rest is code and weights copied from flash
    flash_bytes: int
    layers: list[LayerProfile]
    memory: dict[str, int]  # what the whole firmware uses of each region
    region_sizes: dict[str, int]
    placement: list[Placed]
    buffers: list[BufferUse]
    least_ram: LeastRam | None = None
    steps: list[Step] = field(default_factory=list)

    @property
    def source(self) -> str:
        return "estimated on the virtual board" if self.estimated else "measured by the cycle counter"

    def as_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION} | asdict(self)

    def exceeded(self, max_ms: float | None, max_ram: int | None) -> list[str]:
        """A sentence for each limit that the model is over."""
        overs = []
        if max_ms is not None and self.ms > max_ms:
            overs.append(f"{self.model} takes {self.ms:.3f} ms ({self.source}), over --max-ms {max_ms:g}.")
        if max_ram is not None and self.ram_bytes > max_ram:
            overs.append(f"{self.model} needs {self.ram_bytes:,} bytes of RAM, over --max-ram {max_ram:,}.")
        return overs


def read_profile(path: Path) -> Profile:
    """A file that `profile --json` or `profile -o` wrote."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("too large")
        stored = json.loads(path.read_bytes())
        refuse_newer(stored["version"], FORMAT_VERSION, path)
        for key, kind in (("layers", LayerProfile), ("placement", Placed), ("buffers", BufferUse)):
            stored[key] = [_build(kind, entry) for entry in stored[key]]
        if "working_ram_bytes" not in stored:
            _count_copies(stored)
        stored["least_ram"] = _build(LeastRam, stored["least_ram"]) if stored.get("least_ram") else None
        stored["steps"] = [_build(Step, entry) for entry in stored.get("steps", [])]
        profile = _build(Profile, stored)
        if not all(type(size) is int for size in (*profile.memory.values(), *profile.region_sizes.values())):
            raise TypeError("a size is not a number")
        return profile
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgesmithError(
            f"{path} is not a profile.", "Save one with `edgesmith profile MODEL -o FILE.json`."
        ) from error


def _count_copies(stored: dict[str, Any]) -> None:
    """Up to 0.2.0, `ram_bytes` left out the code and weights that were copied to RAM."""
    in_ram = [placed for placed in stored["placement"] if placed.region != "BOARD_FLASH"]
    stored["working_ram_bytes"] = stored["ram_bytes"]
    stored["ram_bytes"] += sum(placed.size for placed in in_ram if placed.content in ("code", "weights"))


def _build(kind: Any, stored: dict[str, Any]) -> Any:
    for each in fields(kind):
        expected: Any = get_origin(each.type) if get_origin(each.type) in (list, dict) else each.type
        if not isinstance(stored[each.name], (int, float) if expected is float else expected):
            raise TypeError(each.name)
    return kind(**{each.name: stored[each.name] for each in fields(kind)})
