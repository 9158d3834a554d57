"""The presets, and what a trained model must remember about how its points were prepared."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ...common.errors import EdgesmithError, refuse_newer

METADATA_KEY = "edgesmith.pointnet"
# The version also covers the meaning and the order of the features. In 1, "chip" was today's "plain".
FORMAT_VERSION = 2
MAX_CLASSES = 255  # a class is one byte, and the last value marks points that have none
MAX_SLICE_POINTS = 100_000
CHIP_GROUPS = (8, 32, 128)  # the runs of points that the chip preset pools, from small to large
CHIP_SLICE_POINTS = (128, 256, 512, 1024, 2048, 4096)


@dataclass(frozen=True)
class Preset:
    points: int  # in one slice; for the context preset, labelled in each block in one training step
    spread: int  # a slice takes every so many points of an area that much larger
    batch_size: int


PRESETS = {
    "context": Preset(points=3072, spread=1, batch_size=3),
    "thesis": Preset(points=2500, spread=1, batch_size=20),
    "chip": Preset(points=1024, spread=16, batch_size=16),
    "plain": Preset(points=1024, spread=8, batch_size=16),
}


@dataclass(frozen=True)
class Settings:
    preset: str = "context"
    points: int = 0  # 0 takes the preset's
    voxel: float = 0.1  # metres; the points in one such cube are labelled as one
    colour: bool = False
    normals: bool = False
    classify: bool = False  # one class for a whole slice

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise EdgesmithError(
                f"There is no preset {self.preset!r}.", f"Choose from: {', '.join(PRESETS)}."
            )
        object.__setattr__(self, "points", self.points or PRESETS[self.preset].points)
        if not (0.001 <= self.voxel <= 10 and 16 <= self.points <= MAX_SLICE_POINTS):
            raise EdgesmithError(
                f"Cannot use voxels of {self.voxel} m and slices of {self.points} points.",
                f"Give 0.001 to 10 m, and 16 to {MAX_SLICE_POINTS:,} points.",
            )
        if self.has_context and (self.classify or self.normals):
            raise EdgesmithError(
                "The context preset labels single points, and always uses their normals.",
                "Use --classify and --normals with pointnet-thesis, pointnet-plain or pointnet-chip.",
            )
        if self.preset == "chip" and self.points not in CHIP_SLICE_POINTS:
            raise EdgesmithError(
                f"The chip preset cannot group slices of {self.points} points.",
                f"Give one of {', '.join(map(str, CHIP_SLICE_POINTS))}, or use the plain preset.",
            )

    @property
    def has_context(self) -> bool:
        return self.preset == "context"

    @property
    def has_coordinates(self) -> bool:
        """Whether the network reads x, y and z. The others read measures of shape, normals among them."""
        return self.preset in ("thesis", "plain")

    @property
    def channels(self) -> int:
        """Of a point, for a preset that has coordinates."""
        return 3 * (1 + self.normals + self.colour)

    def to_metadata(self) -> dict[str, bytes]:
        return {METADATA_KEY: json.dumps({"version": FORMAT_VERSION} | asdict(self)).encode()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, bytes], name: str) -> "Settings":
        try:
            stored = json.loads(metadata[METADATA_KEY])
            version = stored.pop("version")
            refuse_newer(version, FORMAT_VERSION, name)
            if version == 1 and stored.get("preset") == "chip":
                stored["preset"] = "plain"
            return cls(**stored)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise EdgesmithError(
                f"{name} is not a model of point clouds.", "Give one that `edgesmith train pointnet` wrote."
            ) from error
