"""Marching cubes in compute shaders, or in scikit-image on a device that has none."""

import math
from collections.abc import Sequence

import numpy as np

from ..common.errors import EdgesmithError, needs_extra
from .allocations import temporary_allocations
from .cases import case_table
from .device import Device, moderngl, shader_text
from .mesh import Mesh
from .volume import Volume

BLOCK_CELLS = 31  # as in shaders/blocks.glsl
VERTEX_BYTES, TRIANGLE_BYTES = 24, 16
TEXTURE_KINDS = {
    "uint8": ("u1", "usampler3D"),
    "uint16": ("u2", "usampler3D"),
    "int16": ("i2", "isampler3D"),
    "float32": ("f4", "sampler3D"),
}


def extract_surfaces(
    device: Device, volume: Volume, levels: Sequence[float], outside: float | None = None
) -> list[Mesh]:
    """The closed surface around the voxels at or above each level.

    A border of the value `outside`, by default the lowest, closes surfaces that reach the volume's edge.
    """
    border = volume.range[0] if outside is None else outside
    if not device.has_compute:
        padded = np.pad(volume.voxels, 1, constant_values=border)
        return [_extract_on_cpu(padded, level, volume.affine) for level in levels]
    device.check_grid(volume.size, margin=2)
    check_storage(device, volume, 4 * math.prod(_blocks(volume)), 3)
    with temporary_allocations(device) as allocations:
        kind = TEXTURE_KINDS[volume.voxels.dtype.name][0]
        allocations.texture3d(np.pad(volume.voxels, 1, constant_values=border), kind).use(0)
        device.check_errors(max(volume.size))
        cases = allocations.buffer(case_table())
        return [_extract_on_device(device, volume, cases, level) for level in levels]


def check_storage(device: Device, volume: Volume, needed: int, power: float = 2) -> None:
    """A shader sees no more of a buffer than the limit. `needed` bytes grow with the grid to that `power`."""
    if needed > device.max_buffer_bytes:
        grid = int(max(volume.size) * (0.9 * device.max_buffer_bytes / needed) ** (1 / power))
        raise EdgesmithError(
            f"The surface needs a buffer of {needed >> 20:,} MiB, and {device.info.renderer} "
            f"allows {device.max_buffer_bytes >> 20:,} MiB.",
            f"Use --grid {grid} or less.",
        )


def _blocks(volume: Volume) -> tuple[int, int, int]:
    width, height, depth = (side + 2 for side in volume.size)
    return math.ceil(width / BLOCK_CELLS), height, depth


def _extract_on_device(device: Device, volume: Volume, cases: moderngl.Buffer, level: float) -> Mesh:
    blocks = _blocks(volume)
    block_count = math.prod(blocks)
    uniforms = {
        "level": level,
        "points": tuple(side + 2 for side in volume.size),
        "blocks": blocks,
        "normal_matrix": np.linalg.inv(volume.affine[:3, :3] / volume.spacing.min()).T,
    }
    preamble = f"#define SAMPLER {TEXTURE_KINDS[volume.voxels.dtype.name][1]}\n" + shader_text("blocks.glsl")

    with temporary_allocations(device) as allocations:
        signs, counts = (allocations.buffer(reserve=4 * block_count) for _ in range(2))

        def run(name: str, count: int, *buffers: moderngl.Buffer) -> None:
            device.compute(name, count, [signs, cases, *buffers], uniforms, preamble)
            device.check_errors(max(volume.size))

        run("classify", block_count)
        run("count", block_count, counts)
        packed = np.frombuffer(counts.read(), np.uint32)
        crossed = np.flatnonzero(packed)
        if not len(crossed):
            return _empty_mesh(volume.affine)
        # Blocks of like size run side by side, so that few lanes wait for a busy neighbour.
        vertex_counts, triangle_counts = packed[crossed] & 0xFFFF, packed[crossed] >> 16
        by_size = np.argsort((triangle_counts // 8).astype(np.uint8), kind="stable")
        vertex_ends, triangle_ends = np.cumsum(vertex_counts), np.cumsum(triangle_counts)
        vertex_bytes, triangle_bytes = (
            VERTEX_BYTES * int(vertex_ends[-1]),
            TRIANGLE_BYTES * int(triangle_ends[-1]),
        )
        check_storage(device, volume, max(vertex_bytes, triangle_bytes))
        first_vertices = np.zeros(block_count, np.uint32)
        first_vertices[crossed] = vertex_ends - vertex_counts
        counts.write(first_vertices)
        jobs = np.column_stack([crossed, triangle_ends - triangle_counts]).astype(np.uint32)
        job_buffer = allocations.buffer(jobs[by_size])
        vertex_buffer = allocations.buffer(reserve=vertex_bytes)
        triangle_buffer = allocations.buffer(reserve=triangle_bytes)
        run("vertices", len(jobs), counts, job_buffer, vertex_buffer)
        run("triangles", len(jobs), counts, job_buffer, triangle_buffer)
        vertices = np.frombuffer(vertex_buffer.read(), np.float32).reshape(-1, 6)
        triangles = np.frombuffer(triangle_buffer.read(), np.uint32).reshape(-1, 4)
    return Mesh(vertices[:, :3], vertices[:, 3:], triangles[:, :3], triangles[:, 3], volume.affine)


def _empty_mesh(affine: np.ndarray) -> Mesh:
    nothing = np.zeros((0, 3), np.float32)
    return Mesh(nothing, nothing, nothing.astype(np.uint32), np.zeros(0, np.uint32), affine)


def _extract_on_cpu(padded: np.ndarray, level: float, affine: np.ndarray) -> Mesh:
    with needs_extra("render"):
        from skimage.measure import marching_cubes

    if padded.max() < level:
        return _empty_mesh(affine)
    # Just below the level, so that voxels equal to it are inside and no two vertices coincide.
    nudge = min(1e-4 * (float(padded.max()) - float(padded.min())), (level - float(padded.min())) / 2, 0.01)
    if padded.dtype.kind == "f":  # beside a "no data" value such as -3e38, the gradient would overflow
        reach = 1e12 * max(1, abs(level))
        padded = padded.clip(level - reach, level + reach)
    points, faces, normals, _ = marching_cubes(padded, level - nudge)
    corners = points[faces].mean(axis=1).astype(np.int64).T
    cells = np.asarray(np.ravel_multi_index(tuple(corners), padded.shape), np.uint32)
    normals = normals[:, ::-1] @ np.linalg.inv(affine[:3, :3])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    return Mesh(points[:, ::-1] - 1, normals.astype(np.float32), faces.astype(np.uint32), cells, affine)
