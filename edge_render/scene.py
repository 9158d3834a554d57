"""What to draw: a volume and its look, apart from the settings that trade quality for time."""

from dataclasses import dataclass
from pathlib import Path

from ..common.errors import EdgesmithError
from .colours import parse_colour
from .device import Device
from .layers import make_layers
from .raycast import RayCaster
from .renderer import Renderer
from .surfaces import SurfaceRenderer
from .transfer import load_transfer
from .volume import Volume
from .volume_files import load_volume

DEFAULT_TRANSFER = "warm"


@dataclass(frozen=True)
class Scene:
    """With `levels`, transparent iso-surfaces; without them, ray casting through `transfer`."""

    volume: Path
    levels: tuple[float | str, ...] = ()
    colours: tuple[str, ...] = ()
    opacities: tuple[float, ...] = ()
    transfer: str | None = None
    shade: bool = False
    background: str = "black"
    spacing: tuple[float, ...] | None = None
    dataset: str | None = None

    def __post_init__(self) -> None:
        if self.levels and (self.transfer or self.shade):
            raise EdgesmithError("--transfer and --shade are for ray casting.", "Leave them out, or --iso.")
        if not self.levels and (self.colours or self.opacities):
            raise EdgesmithError("--colour and --opacity are for surfaces.", "Add --iso, or use --transfer.")

    @property
    def inputs(self) -> list[Path | str | None]:
        """The files that no output may replace, with the raw voxels that a header may point to."""
        return [self.volume, self.transfer, *self.volume.parent.glob("*.*raw")]

    def load(self) -> Volume:
        return load_volume(self.volume, self.spacing, self.dataset)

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
            kept = make_layers(volume, self.levels[:layers], self.colours[:layers], self.opacities[:layers])
            return SurfaceRenderer(device, volume, kept, grid, background)
        transfer = load_transfer(self.transfer or DEFAULT_TRANSFER, volume)
        return RayCaster(device, volume, transfer, step, grid, self.shade, background)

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
        }
        words = [str(word) for name, values in options.items() if values for word in (name, *values)]
        return [str(self.volume), *words, *(["--shade"] if self.shade else [])]
