"""Architectures, as data."""

from dataclasses import dataclass
from typing import Literal

from ...common.errors import EdgesmithError


@dataclass(frozen=True)
class Level:
    """A 3x3 convolution, residual blocks, and the primary capsules that are read from them."""

    width: int  # channels of the first convolution
    inner: int  # channels inside a block
    outer: int  # channels that a block gives
    cardinality: int
    capsule_types: int  # capsules at each position
    stride: int = 1
    blocks: tuple[Literal["resnext", "bottleneck", "basic"], ...] = ("resnext",)
    # Pooled capsules average the map down to `grid` positions a side, beside the trunk. Without a
    # grid, a separable convolution makes them, and its map is also what the next level reads.
    grid: int | None = None
    capsule_kernel: int = 3
    capsule_stride: int = 2
    routed_types: int = 0  # above 0, the capsules pass through 3D-convolution routing to this many types
    head_size: int = 0  # above 0, the level has class capsules of its own


@dataclass(frozen=True)
class Architecture:
    levels: tuple[Level, ...]
    capsule_size: int  # of primary capsules
    head_size: int  # of the class capsules that read every level
    rounds: int
    stem: int = 0  # channels of a convolution before the first level
    activation: str = "relu"  # inside the levels
    link_activation: str = "relu"  # between levels, after separable capsules
    decoder: bool = False  # train with a reconstruction loss
    plain_head: bool = False  # average pooling and a dense layer in place of all capsules


RCN2_BLOCKS = ("basic", "bottleneck")

PRESETS = {
    # Strides come early and capsules are few, so that the chip spends its time in dense convolutions.
    "rcnx-chip": Architecture(
        stem=32,
        levels=(
            Level(64, 64, 64, cardinality=2, capsule_types=1, stride=2, grid=2),
            Level(128, 128, 128, cardinality=4, capsule_types=2, stride=2, grid=2, blocks=("resnext",) * 2),
            Level(192, 192, 192, cardinality=3, capsule_types=24, stride=2, grid=1),
        ),
        capsule_size=8,
        head_size=16,
        rounds=2,
    ),
    "rcnx": Architecture(
        levels=(
            Level(64, 128, 256, cardinality=4, capsule_types=6, capsule_stride=2, head_size=24),
            Level(64, 64, 128, cardinality=2, capsule_types=24, capsule_stride=3, head_size=32),
            Level(64, 64, 128, cardinality=2, capsule_types=8, capsule_stride=3, head_size=8),
        ),
        capsule_size=2,
        head_size=8,
        rounds=3,
        link_activation="trainable_elu",
        decoder=True,
    ),
    # The thesis fixes the blocks, the capsule sizes and the parameter count, but not the widths.
    "rcn2": Architecture(
        levels=(
            Level(32, 32, 64, 1, capsule_types=3, blocks=RCN2_BLOCKS, head_size=16, capsule_kernel=7),
            Level(64, 64, 64, 1, capsule_types=3, blocks=RCN2_BLOCKS, head_size=16, capsule_kernel=5),
            Level(64, 64, 64, 1, capsule_types=8, blocks=RCN2_BLOCKS, head_size=16, routed_types=4),
        ),
        capsule_size=8,
        head_size=16,
        rounds=3,
        activation="mish",
        link_activation="mish",
        decoder=True,
    ),
}


def preset(name: str) -> Architecture:
    if name not in PRESETS:
        raise EdgesmithError(f"There is no preset called {name!r}.", f"Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]
