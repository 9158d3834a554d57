"""Transparent iso-surfaces, drawn back to front in one pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .camera import Camera
from .colours import Colour
from .device import Device, moderngl, set_uniforms
from .extraction import check_storage, extract_surfaces
from .layers import Layer
from .mesh import Mesh, vertex_colours
from .ordering import CellOrder, largest_buffer_bytes
from .renderer import Renderer, Stages
from .volume import Volume


class SurfaceRenderer(Renderer):
    """`layers` and `meshes` are kept by rising level."""

    _order: CellOrder | None = None

    def __init__(
        self,
        device: Device,
        volume: Volume,
        layers: Sequence[Layer],
        grid: int | None = None,
        background: Colour = (0, 0, 0),
    ) -> None:
        super().__init__(device, background)
        if device.has_compute:
            device.check_grid(volume.size_on_grid(grid), margin=2)
        self.volume = volume.resampled(grid)
        self.layers = sorted(layers, key=lambda layer: layer.level)
        self._outside = volume.background
        self.meshes = extract_surfaces(
            device, self.volume, [layer.level for layer in self.layers], self._outside
        )
        self.triangles = sum(len(mesh.faces) for mesh in self.meshes)
        if not self.triangles:  # a coarse grid can smooth a high level away
            return
        if device.orders_triangles:
            check_storage(device, self.volume, largest_buffer_bytes(self.triangles, self.volume.size))
        with self.allocations.released_on_failure():
            self._upload()

    def _upload(self) -> None:
        device = self.device
        self._order = CellOrder(device, self.allocations, self.meshes, self.volume.size)
        buffer = self.allocations.buffer
        self.attributes = [
            (buffer(np.concatenate([mesh.points for mesh in self.meshes])), "3f", "position"),
            (buffer(np.concatenate([mesh.normals for mesh in self.meshes])), "3f", "normal"),
            (buffer(vertex_colours(self.meshes, [layer.rgba for layer in self.layers])), "4f1", "tint"),
        ]
        device.check_errors(max(self.volume.size))
        self._arrays: dict[bool, moderngl.VertexArray] = {}

    def _array(self, is_cut: bool) -> moderngl.VertexArray:
        """A shader that can discard is slower on many GPUs, so it is used only with a clipping plane."""
        if is_cut not in self._arrays:
            assert self._order is not None
            program = self.device.program("surface", f"#define CUT {int(is_cut)}\n")
            array = self.device.context.vertex_array(program, self.attributes, self._order.indices)
            self._arrays[is_cut] = self.allocations.keep(array)
        return self._arrays[is_cut]

    @property
    def outward_meshes(self) -> list[Mesh]:
        """A level below a signed map's zero encloses the lower values, so its surface faces the other way."""
        return [
            mesh
            if layer.level > self._outside
            else replace(mesh, faces=mesh.faces[:, ::-1], normals=-mesh.normals)
            for layer, mesh in zip(self.layers, self.meshes, strict=True)
        ]

    def close(self) -> None:
        super().close()
        self._order = None

    def _stages(self, camera: Camera, size: tuple[int, int]) -> Stages:
        def order() -> None:
            eye = np.linalg.solve(self.volume.affine, [*camera.eye(self.volume), 1])
            assert self._order is not None
            self._order.update(eye[:3])

        def draw() -> None:
            matrix = camera.clip_from_voxel(self.volume, size)
            array, plane = self._array(camera.clip is not None), camera.cut_plane(self.volume)
            set_uniforms(
                array.program,
                {"clip_from_voxel": matrix, "toward_eye": camera.toward_eye, "cut_plane": plane},
            )
            array.render()

        return {"order": order, "draw": draw} if self.triangles else {}
