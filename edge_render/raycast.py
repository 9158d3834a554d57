"""The ray caster. It needs OpenGL 3.3 or OpenGL ES 3.0, and its shader can be exported for the latter."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ..common.console import warn
from ..common.errors import EdgesmithError
from ..common.files import protect_users_file
from .camera import Camera
from .choices import Api
from .colours import Colour
from .device import DRAWING_HEADERS, Device, moderngl, set_uniforms, shader_text
from .empty_space import BLOCK, block_distances
from .ray_field import EDGE_TOLERANCE, RAY_PIXEL_BYTES, SPARSE_FROM, RayField, covered_part
from .renderer import Renderer, Stages
from .sparse_rays import Rectangle, SparseRays
from .transfer import TABLE_SIDE, TransferFunction
from .volume import Volume

FINEST_STEP, COARSEST_STEP = 0.125, 16.0
MAX_RAY_STEPS = 2**15  # some drivers cut longer loops short, and others hang in them
BAND_SAMPLES = 2**30  # Windows and Linux reset a GPU that spends a few seconds on one submission
EXPORT_VERSION = 1
GLSL_TYPES = {(): "float", (3,): "vec3", (4,): "vec4", (3, 3): "mat3"}
# What shows that a file is from `export`, in this release and earlier ones.
EXPORT_SIGNS = {
    "raycast.vert": b"// One triangle that covers the picture. Draw three vertices",
    "raycast.frag": b"// Front-to-back ray casting, in voxel coordinates.",
    "raycast.json": b'"voxel_from_clip": [',
}


def protect_export(folder: Path, force: bool) -> None:
    for name, sign in EXPORT_SIGNS.items():
        protect_users_file(folder / name, force, lambda content, sign=sign: sign in content)
    for name in ("voxels.bin", "distances.bin", "segments.bin"):  # bare numbers, known by their description
        protect_users_file(folder / name, force, lambda _: (folder / "raycast.json").exists())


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
        mip: bool = False,
    ) -> None:
        super().__init__(device, background)
        device.check_grid(volume.size_on_grid(grid))
        self._field = field = RayField(volume, transfer, grid, mip)
        self._shade = shade
        self._table = self._segment_table(step)
        self._sparse: SparseRays | None = None
        self.volume = field.volume
        if grid is None and not field.visible.any():
            warn(f"The transfer function hides all values from {volume.range[0]:g} to {volume.range[1]:g}.")
        self._distances = block_distances(field.visible)
        self._settings: dict[str, Any] = {
            "volume_size": np.array(self.volume.size, dtype=float),
            "box_low": field.box[0],
            "box_high": field.box[1],
            "block_size": float(BLOCK),
            "entry_scale": 255 * field.entries_a_value if field.is_bytes else TABLE_SIDE - 1.0,
            "entry_offset": -field.window[0] * field.entries_a_value if field.is_bytes else 0.0,
            "world_from_voxel": self.volume.affine[:3, :3] / field.voxel_length,
            "step_length": float(step),
            "cut_plane": Camera().cut_plane(self.volume),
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
                self._field.texels(), "f1" if self._field.is_bytes else "f2", smooth=True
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
        self._settings["cut_plane"] = camera.cut_plane(self.volume)
        voxels = self._field.texels()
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
            "raycast.vert": DRAWING_HEADERS[Api.es] + shader_text("raycast.vert"),
            "raycast.frag": DRAWING_HEADERS[Api.es]
            + self._declarations(constant=True)
            + shader_text("raycast.frag"),
            "raycast.json": json.dumps(description, indent=2) + "\n",
            **{f"{name}.bin": array.tobytes() for name, array in arrays.items()},
        }

    def _stages(self, camera: Camera, size: tuple[int, int]) -> Stages:
        def draw() -> None:
            self._settings["cut_plane"] = camera.cut_plane(self.volume)
            clip_from_voxel = camera.clip_from_voxel(self.volume, size)
            low, high = covered_part(self._field.box, clip_from_voxel) * size  # no ray outside it is started
            left, bottom = np.floor(low).astype(int).tolist()
            covered = left, bottom, math.ceil(high[0]) - left, math.ceil(high[1]) - bottom
            if not min(covered[2:]):
                return
            if self._needs_depth(camera, size):
                self._sparse = self._sparse or SparseRays(self.device, self._picture, size)
                self._sparse.draw(self._cast, clip_from_voxel, covered, EDGE_TOLERANCE)
            else:
                self._cast(clip_from_voxel, covered)
            self.device.context.fbo.scissor = (0, 0, *size)

        return {"cast": draw}

    def _needs_depth(self, camera: Camera, size: tuple[int, int]) -> bool:
        return camera.pixels_a_voxel(self.volume, size) >= SPARSE_FROM

    def _release_picture(self) -> None:
        super()._release_picture()
        self._sparse = None

    def memory_bytes(self, size: tuple[int, int]) -> int:
        return self.allocations.bytes + round(RAY_PIXEL_BYTES * size[0] * size[1])

    def _cast(self, clip_from_voxel: np.ndarray, covered: Rectangle) -> None:
        for unit, (name, texture) in enumerate(self._textures.items()):
            texture.use(unit)
            set_uniforms(self._program, {name: unit})
        set_uniforms(self._program, {**self._settings, "voxel_from_clip": np.linalg.inv(clip_from_voxel)})
        left, bottom, width, height = covered
        samples_a_ray = self._field.diagonal / self._settings["step_length"] * (4 if self._shade else 1)
        rows_at_once = math.ceil(BAND_SAMPLES / (samples_a_ray * width))
        for row in range(0, height, rows_at_once):
            if row:
                self.device.context.finish()
            self.device.context.fbo.scissor = (left, bottom + row, width, min(rows_at_once, height - row))
            self._triangle.render(vertices=3)

    def _segment_table(self, step: float) -> np.ndarray:
        if not FINEST_STEP <= step <= COARSEST_STEP:
            raise EdgesmithError(
                f"A step of {step:g} voxels is out of range.", f"Use {FINEST_STEP:g} to {COARSEST_STEP:g}."
            )
        if (steps := self._field.diagonal / step) > MAX_RAY_STEPS:
            raise EdgesmithError(
                f"The volume is {steps:,.0f} steps across; the limit is {MAX_RAY_STEPS:,}.",
                "If its axes have different units, give --spacing. Otherwise use a longer --step.",
            )
        return self._field.table(step)

    def _declarations(self, constant: bool) -> str:
        """The settings as uniforms, which change without a new compilation, or as constants for export."""
        lines = [f"#define SHADE {int(self._shade)}", f"#define MAXIMUM {int(self._field.mip)}"]
        for name, value in self._settings.items():
            kind = GLSL_TYPES[np.shape(value)]
            numbers = ", ".join(repr(float(number)) for number in np.ravel(value, order="F"))
            lines.append(
                f"const {kind} {name} = {kind}({numbers});" if constant else f"uniform {kind} {name};"
            )
        return "\n".join(lines) + "\n"
