"""What to draw: a volume and its look, apart from the settings that trade quality for time."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import EdgesmithError
from .colours import parse_colour
from .device import Device
from .layers import Layer, make_layers
from .raycast import RayCaster
from .renderer import Renderer
from .surfaces import SurfaceRenderer
from .transfer import PRESETS, TransferFunction, load_transfer
from .volume import Volume
from .volume_files import load_volume


@dataclass(frozen=True)
class Scene:
    """With `levels`, transparent iso-surfaces; without them, ray casting through `transfer`.

    `window` and `level` are the width and the middle of the values that `transfer` is stretched over.
    """

    volume: str | Path = ""  # none, to learn a device from generated volumes
    levels: tuple[float | str, ...] = ()
    colours: tuple[str, ...] = ()
    opacities: tuple[float, ...] = ()
    transfer: str | None = None
    shade: bool = False
    background: str = "black"
    spacing: tuple[float, ...] | None = None
    dataset: str | None = None
    mip: bool = False
    window: float | None = None
    level: float | None = None
    frame: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        if self.levels and (self.transfer or self.shade or self.mip or self.is_windowed):
            raise EdgesmithError(
                "--transfer, --shade, --mip, --window and --level are for ray casting.",
                "Leave them out, or --iso.",
            )
        if self.mip and self.shade:
            raise EdgesmithError(
                "A maximum-intensity projection has no surface to shade.", "Leave out --shade."
            )
        if not (self.window is None or 0 < self.window < math.inf) or not math.isfinite(self.level or 0):
            raise EdgesmithError(
                "A window is a width above zero, and a level is its middle.",
                "For example: --window 400 --level 40",
            )
        if not self.levels and (self.colours or self.opacities):
            raise EdgesmithError("--colour and --opacity are for surfaces.", "Add --iso, or use --transfer.")

    @property
    def is_windowed(self) -> bool:
        return self.window is not None or self.level is not None

    @property
    def inputs(self) -> list[Path | str | None]:
        """The files that no output may replace, with the raw voxels that a header may point to."""
        return [self.volume, self.transfer, *Path(self.volume).parent.glob("*.*raw")]

    def load(self) -> Volume:
        if not self.volume:
            raise EdgesmithError("This scene has no volume.", "Give its path.")
        return load_volume(self.volume, self.spacing, self.dataset, self.frame, self.shape, self.dtype)

    def window_and_level(self, volume: Volume) -> tuple[float, float]:
        """What is not given comes from the volume's usual range."""
        low, high = volume.usual_range
        return self.window or high - low, (low + high) / 2 if self.level is None else self.level

    def transfer_function(self, volume: Volume) -> TransferFunction:
        window, level = self.window_and_level(volume)
        span = (level - window / 2, level + window / 2) if self.is_windowed else None
        if self.mip and not span and volume.signed_reach and (self.transfer or "xray").lower() in PRESETS:
            span = (0, volume.signed_reach)  # a ray's highest value is seldom negative
        return load_transfer(self.transfer or ("xray" if self.mip else "warm"), volume, span)

    def layers(self, volume: Volume, count: int | None = None) -> list[Layer]:
        """The first `count` of the levels, or all."""
        return make_layers(volume, self.levels[:count], self.colours[:count], self.opacities[:count])

    def renderer(
        self,
        device: Device,
        volume: Volume,
        grid: int | None = None,
        step: float = 1,
        layers: int | None = None,
    ) -> Renderer:
        """`layers` keeps only that many of the levels, from the first."""
        background = parse_colour(self.background)
        if self.levels:
            return SurfaceRenderer(device, volume, self.layers(volume, layers), grid, background)
        transfer = self.transfer_function(volume)
        return RayCaster(device, volume, transfer, step, grid, self.shade, background, self.mip)

    def arguments(self, layers: int | None = None) -> list[str]:
        """The scene as arguments of `edgesmith render`."""
        options = {
            "--iso": self.levels[:layers],
            "--colour": self.colours[:layers],
            "--opacity": self.opacities[:layers],
            "--transfer": [self.transfer] if self.transfer else [],
            "--background": [self.background] if self.background != Scene.background else [],
            "--spacing": [",".join(map(str, self.spacing))] if self.spacing else [],
            "--dataset": [self.dataset] if self.dataset else [],
            "--window": [f"{self.window:g}"] if self.window else [],
            "--level": [] if self.level is None else [f"{self.level:g}"],
            "--frame": [] if self.frame is None else [self.frame],
            "--shape": ["x".join(map(str, self.shape))] if self.shape else [],
            "--dtype": [self.dtype] if self.dtype else [],
        }
        flags = [name for name, given in (("--shade", self.shade), ("--mip", self.mip)) if given]
        words = [str(word) for name, values in options.items() if values for word in (name, *values)]
        return [str(self.volume), *words, *flags]
