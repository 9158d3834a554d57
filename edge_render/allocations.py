"""OpenGL objects that are released together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from .device import Device, moderngl

Resource = TypeVar("Resource")


class Allocations:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._objects: list[Any] = []
        self.bytes = 0

    def keep(self, resource: Resource) -> Resource:
        self._objects.append(resource)
        return resource

    def buffer(self, data: np.ndarray | None = None, reserve: int = 0) -> moderngl.Buffer:
        content = None if data is None else np.ascontiguousarray(data)
        buffer = self.keep(self._device.context.buffer(content, reserve=reserve))
        self.bytes += buffer.size
        return buffer

    def texture3d(self, voxels: np.ndarray, dtype: str, smooth: bool = False) -> moderngl.Texture3D:
        depth, height, width = voxels.shape
        texture = self.keep(self._device.context.texture3d((width, height, depth), 1, voxels, dtype=dtype))
        sampling = moderngl.LINEAR if smooth else moderngl.NEAREST
        texture.filter = sampling, sampling
        texture.repeat_x = texture.repeat_y = texture.repeat_z = False
        self.bytes += voxels.nbytes
        return texture

    @contextmanager
    def released_on_failure(self) -> Iterator[None]:
        """A second try at a coarser grid needs the memory back."""
        try:
            yield
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        self._device.leave_framebuffer()
        while self._objects:
            self._objects.pop().release()
        self.bytes = 0


@contextmanager
def temporary_allocations(device: Device) -> Iterator[Allocations]:
    device.activate()
    allocations = Allocations(device)
    try:
        yield allocations
    finally:
        allocations.release()
