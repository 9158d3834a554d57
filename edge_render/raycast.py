"""The ray caster. It needs OpenGL 3.3, and its shader can be exported for OpenGL ES 3.0."""

import itertools
import json
import math
from typing import Any

import numpy as np

from ..common.console import warn
from ..common.errors import EdgesmithError
from .camera import Camera
from .colours import Colour
from .device import Device, moderngl, set_uniforms, shader_text
from .empty_space import BLOCK, block_distances, visible_blocks, visible_box
from .renderer import Renderer, Stages
from .transfer import TABLE_SIDE, TransferFunction, segment_table
from .volume import Volume

FINEST_STEP, COARSEST_STEP = 0.125, 16.0
SMALL_VOXELS = 2**21  # up to here bytes become half floats too, which filter more finely
MAX_RAY_STEPS = 2**15  # some drivers cut longer loops short, and others hang in them
BAND_SAMPLES = 2**30  # Windows and Linux reset a GPU that spends a few seconds on one submission
EXPORT_VERSION = 1
ES_HEADER = """#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp sampler3D;
"""
GLSL_TYPES = {(): "float", (3,): "vec3", (3, 3): "mat3"}


class RayCaster(Renderer):
    """`step` is in voxels of the volume as given, whatever the grid."""

    def __init__(
        self,
        device: Device,
        volume: Volume,
        transfer: TransferFunction,
        step: float = 1,
        grid: int | None = None,
        shade: bool = False,
        background: Colour = (0, 0, 0),
    ) -> None:
        super().__init__(device, background)
        device.check_grid(volume.size_on_grid(grid))
        self._window = transfer.window(volume)
        self._segment_means = transfer.segment_means(self._window)
        self._voxel_length = float(volume.spacing.min())
        self._diagonal = 2 * volume.bounding_sphere[1] / self._voxel_length
        self._shade = shade
        self._table = self._segment_table(step)
        self.volume = volume.resampled(grid)

        low, high = self._window
        scale = (TABLE_SIDE - 1) / (high - low)
        entries = np.arange(TABLE_SIDE)
        opacity = self._table[..., 3]
        shown = opacity[entries, entries] > 0
        # A peak between two entries shows only in the segment that joins them.
        shown[:-1] |= (opacity[entries[:-1], entries[1:]] > 0) & ~shown[1:]
        visible = visible_blocks(self.volume.voxels, shown, scale, -low * scale)
        if grid is None and not visible.any():
            warn(f"The transfer function hides all values from {volume.range[0]:g} to {volume.range[1]:g}.")
        self._distances = block_distances(visible)
        box_low, box_high = visible_box(visible, self.volume.size)
        self._corners = np.array(list(itertools.product(*zip(box_low, box_high, strict=True), [1])))

        self._is_bytes = is_bytes = volume.voxels.dtype == np.uint8 and volume.voxels.size > SMALL_VOXELS
        self._settings: dict[str, Any] = {
            "volume_size": np.array(self.volume.size, dtype=float),
            "box_low": box_low,
            "box_high": box_high,
            "block_size": float(BLOCK),
            "entry_scale": 255 * scale if is_bytes else TABLE_SIDE - 1.0,
            "entry_offset": -low * scale if is_bytes else 0.0,
            "world_from_voxel": self.volume.affine[:3, :3] / self._voxel_length,
            "step_length": float(step),
        }
        with self.allocations.released_on_failure():
            self._upload()

    def _upload(self) -> None:
        device, context, keep = self.device, self.device.context, self.allocations.keep
        self._table_texture = keep(context.texture((TABLE_SIDE, TABLE_SIDE), 4, self._table, dtype="f4"))
        self._table_texture.filter = moderngl.NEAREST, moderngl.NEAREST
        self.allocations.bytes += self._table.nbytes
        self._textures = {
            "voxels": self.allocations.texture3d(
                self._texels(), "f1" if self._is_bytes else "f2", smooth=True
            ),
            "distances": self.allocations.texture3d(self._distances, "f1"),
            "segments": self._table_texture,
        }
        device.check_errors(max(self.volume.size))
        self._program = device.program("raycast", self._declarations(constant=False))
        self._triangle = keep(context.vertex_array(self._program, []))

    def set_step(self, step: float) -> None:
        if step != self._settings["step_length"]:
            self.device.activate()
            self._table = self._segment_table(step)
            self._table_texture.write(self._table)
            self._settings["step_length"] = float(step)

    def export(self, camera: Camera, size: tuple[int, int]) -> dict[str, str | bytes]:
        """Files that draw the same picture in an OpenGL ES 3.0 program."""
        voxels = self._texels()
        arrays = {"voxels": voxels, "distances": self._distances, "segments": self._table}
        voxel_format = "GL_R8" if voxels.dtype == np.uint8 else "GL_R16F"
        textures = {
            "voxels": {"size": voxels.shape[::-1], "format": voxel_format, "filter": "GL_LINEAR"},
            "distances": {"size": self._distances.shape[::-1], "format": "GL_R8", "filter": "GL_NEAREST"},
            "segments": {"size": self._table.shape[:2], "format": "GL_RGBA32F", "filter": "GL_NEAREST"},
        }
        voxel_from_clip = np.linalg.inv(camera.clip_from_voxel(self.volume, size))
        description = {
            "version": EXPORT_VERSION,
            "size": size,
            "textures": textures,
            "voxel_from_clip": voxel_from_clip.flatten(order="F").tolist(),
        }
        return {
            "raycast.vert": ES_HEADER + shader_text("raycast.vert"),
            "raycast.frag": ES_HEADER + self._declarations(constant=True) + shader_text("raycast.frag"),
            "raycast.json": json.dumps(description, indent=2) + "\n",
            **{f"{name}.bin": array.tobytes() for name, array in arrays.items()},
        }

    def _stages(self, camera: Camera, size: tuple[int, int]) -> Stages:
        def cast() -> None:
            for unit, (name, texture) in enumerate(self._textures.items()):
                texture.use(unit)
                set_uniforms(self._program, {name: unit})
            clip_from_voxel = camera.clip_from_voxel(self.volume, size)
            set_uniforms(self._program, {**self._settings, "voxel_from_clip": np.linalg.inv(clip_from_voxel)})
            framebuffer = self.device.context.fbo
            left, bottom, width, height = self._covered_pixels(clip_from_voxel, size)
            samples_a_ray = self._diagonal / self._settings["step_length"] * (4 if self._shade else 1)
            band = math.ceil(BAND_SAMPLES / (samples_a_ray * max(1, width)))
            for row in range(0, height, band):
                if row:
                    self.device.context.finish()
                framebuffer.scissor = (left, bottom + row, width, min(band, height - row))
                self._triangle.render(vertices=3)
            framebuffer.scissor = (0, 0, *size)

        return {"cast": cast}

    def _covered_pixels(
        self, clip_from_voxel: np.ndarray, size: tuple[int, int]
    ) -> tuple[int, int, int, int]:
        """The rectangle around the visible box. No ray outside it needs to be started."""
        corners = self._corners @ clip_from_voxel.T
        pixels = ((corners[:, :2] / corners[:, 3:] + 1) / 2 * size).clip(0, size)
        left, bottom = np.floor(pixels.min(axis=0)).astype(int).tolist()
        right, top = np.ceil(pixels.max(axis=0)).astype(int).tolist()
        return left, bottom, right - left, top - bottom

    def _segment_table(self, step: float) -> np.ndarray:
        if not FINEST_STEP <= step <= COARSEST_STEP:
            raise EdgesmithError(
                f"A step of {step:g} voxels is out of range.", f"Use {FINEST_STEP:g} to {COARSEST_STEP:g}."
            )
        if self._diagonal / step > MAX_RAY_STEPS:
            raise EdgesmithError(
                f"The volume is {self._diagonal / step:,.0f} steps across; the limit is {MAX_RAY_STEPS:,}.",
                "If its axes have different units, give --spacing. Otherwise use a longer --step.",
            )
        return segment_table(self._segment_means, step)

    def _texels(self) -> np.ndarray:
        """Bytes, or half floats whose precision is spent on the window."""
        voxels = self.volume.voxels
        if self._is_bytes:
            return voxels
        low, high = self._window
        texels = np.empty(voxels.shape, np.float16)
        for z, plane in enumerate(voxels):
            texels[z] = ((plane - np.float32(low)) / np.float32(high - low)).clip(-1e3, 1e3)
        return texels

    def _declarations(self, constant: bool) -> str:
        """The settings as uniforms, which change without a new compilation, or as constants for export."""
        lines = [f"#define SHADE {int(self._shade)}"]
        for name, value in self._settings.items():
            kind = GLSL_TYPES[np.shape(value)]
            numbers = ", ".join(repr(float(number)) for number in np.ravel(value, order="F"))
            lines.append(
                f"const {kind} {name} = {kind}({numbers});" if constant else f"uniform {kind} {name};"
            )
        return "\n".join(lines) + "\n"
