"""A scene on a device, drawn at one setting after another."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from ...common.errors import needs_extra
from ..camera import Camera
from ..device import Device
from ..raycast import RayCaster
from ..renderer import Renderer
from ..scene import Scene
from ..volume import Volume


@dataclass(frozen=True)
class Quality:
    """The settings that trade looks for time. Ray casting has a step, and surfaces have layers."""

    width: int
    height: int
    grid: int
    step: float | None = None
    layers: int | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def at_width(self, width: int, shape: tuple[int, int]) -> "Quality":
        return replace(self, width=width, height=max(1, round(width * shape[1] / shape[0])))


def fingerprint(volume: Volume) -> str:
    return f"{zlib.crc32(volume.affine.tobytes(), zlib.crc32(volume.voxels.data)):08x}"


def even_directions(count: int) -> list[tuple[float, float]]:
    """Azimuths and elevations, spread over the sphere by the golden angle."""
    return [
        (index * 137.508 % 360, math.degrees(math.asin((2 * index + 1) / count - 1)))
        for index in range(count)
    ]


class Stage:
    """Only one renderer is on the device at a time, since a small GPU has room for no more."""

    def __init__(self, device: Device, scene: Scene, volume: Volume, camera: Camera, best: Quality) -> None:
        self.device, self.scene, self.volume, self.camera, self.best = device, scene, volume, camera, best
        self._loaded: tuple[tuple[int, int | None], Renderer] | None = None

    def renderer(self, quality: Quality) -> Renderer:
        key = quality.grid, quality.layers
        if self._loaded is None or self._loaded[0] != key:
            self.close()
            self._loaded = (
                key,
                self.scene.renderer(self.device, self.volume, quality.grid, layers=quality.layers),
            )
        renderer = self._loaded[1]
        if isinstance(renderer, RayCaster) and quality.step:
            renderer.set_step(quality.step)
        return renderer

    def frame_ms(self, quality: Quality, camera: Camera) -> float:
        return self.renderer(quality).frame_ms(camera, quality.size)

    def similarity(self, quality: Quality) -> float:
        """SSIM with the best picture, at that picture's size, over the part that the volume covers."""
        with needs_extra("render"):
            from skimage.metrics import structural_similarity

        reference, box = self._reference
        picture = self._picture(quality).resize(self.best.size, Image.Resampling.BILINEAR).crop(box)
        score = structural_similarity(reference, np.asarray(picture, np.float32), data_range=255)
        return float(np.asarray(score))

    def _picture(self, quality: Quality) -> Image.Image:
        return Image.fromarray(self.renderer(quality).picture(self.camera, quality.size)).convert("L")

    @cached_property
    def _reference(self) -> tuple[np.ndarray, tuple[int, int, int, int]]:
        picture = self._picture(self.best)
        pixels = np.asarray(picture)
        box = Image.fromarray(pixels != pixels[0, 0]).getbbox()
        if box is None or min(box[2] - box[0], box[3] - box[1]) < 8:
            box = (0, 0, *picture.size)
        return np.asarray(picture.crop(box), np.float32), box

    def close(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None
