"""What the ray caster and the surface renderer share: a picture to draw into, and its timing."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from ..common.errors import EdgesmithError
from .allocations import Allocations
from .camera import Camera
from .colours import Colour
from .device import Device, moderngl

PIXEL_BYTES = 4

Stages = dict[str, Callable[[], None]]


def check_picture(device: Device, size: tuple[int, int]) -> None:
    if min(size) < 1 or max(size) > device.max_picture_side:
        raise EdgesmithError(
            f"{device.info.renderer} cannot draw a picture of {size[0]}x{size[1]}.",
            f"Use 1 to {device.max_picture_side} pixels a side.",
        )


class Renderer(ABC):
    """Holds a scene on the device until it is closed."""

    triangles = 0

    def __init__(self, device: Device, background: Colour) -> None:
        device.activate()
        self.device = device
        self.background = background
        self.allocations = Allocations(device)
        self._picture = Allocations(device)
        self._colour: moderngl.Texture | None = None
        self._targets: dict[bool, moderngl.Framebuffer] = {}  # with a depth buffer, and without
        self._framebuffer: moderngl.Framebuffer | None = None

    @abstractmethod
    def _stages(self, camera: Camera, size: tuple[int, int]) -> Stages:
        """The named steps that draw one frame into the current framebuffer."""

    def frame_ms(self, camera: Camera, size: tuple[int, int]) -> float:
        """Draw a frame, and return the wall time until it was finished."""
        self.device.activate()
        start = time.perf_counter()
        self._begin(camera, size)
        for stage in self._stages(camera, size).values():
            stage()
        self.device.context.finish()
        elapsed = time.perf_counter() - start
        self.device.check_errors()
        return elapsed * 1e3

    def stage_ms(self, camera: Camera, size: tuple[int, int]) -> dict[str, float]:
        """Draw a frame, and return the device's time for each stage."""
        self.device.activate()
        self._begin(camera, size)
        return {name: self.device.time_ms(stage) for name, stage in self._stages(camera, size).items()}

    def memory_bytes(self, size: tuple[int, int]) -> int:
        """On the device, with a picture of that size."""
        return self.allocations.bytes + PIXEL_BYTES * size[0] * size[1]

    def picture(self, camera: Camera, size: tuple[int, int]) -> np.ndarray:
        self.frame_ms(camera, size)
        return self.last_picture()

    def last_picture(self) -> np.ndarray:
        """RGB bytes, top row first."""
        assert self._framebuffer is not None
        self.device.activate()
        width, height = self._framebuffer.size
        pixels = np.frombuffer(self._framebuffer.read(components=4), np.uint8)
        return np.ascontiguousarray(pixels.reshape(height, width, 4)[::-1, :, :3])

    def _needs_depth(self, camera: Camera, size: tuple[int, int]) -> bool:
        return False

    def _begin(self, camera: Camera, size: tuple[int, int]) -> None:
        context, keep = self.device.context, self._picture.keep
        if self._colour is None or self._colour.size != size:
            check_picture(self.device, size)
            self._release_picture()
            self._colour = keep(context.texture(size, 4))
            self.device.check_errors()
        with_depth = self._needs_depth(camera, size)
        if with_depth not in self._targets:
            depth = keep(context.depth_renderbuffer(size)) if with_depth else None
            self.device.check_errors()
            self._targets[with_depth] = keep(context.framebuffer([self._colour], depth))
        self._framebuffer = self._targets[with_depth]
        self._framebuffer.use()
        self._framebuffer.clear(*self.background, 1)
        # Shaders give colour that is already multiplied by its opacity.
        context.enable_only(moderngl.BLEND)
        context.blend_func = moderngl.ONE, moderngl.ONE_MINUS_SRC_ALPHA

    def _release_picture(self) -> None:
        self._picture.release()
        self._colour, self._framebuffer, self._targets = None, None, {}

    def close(self) -> None:
        self.allocations.release()
        self._release_picture()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
