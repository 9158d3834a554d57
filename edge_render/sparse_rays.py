"""Where a voxel spans several pixels, most of the picture is smooth, and a quarter of the rays will do.

Every second pixel of every second row is cast first. Tiles in which those rays show an edge are then cast
in full, and the others are interpolated (Levoy, "Volume rendering by adaptive refinement", 1990).
"""

from collections.abc import Callable

import numpy as np

from .allocations import Allocations
from .device import Device, moderngl, set_uniforms

TILE = 4  # pixels a side, as in shaders/edges.frag and fill.frag

Rectangle = tuple[int, int, int, int]  # left, bottom, width, height
Cast = Callable[[np.ndarray, Rectangle], None]  # from a matrix that takes voxels to clip space


class SparseRays:
    """The extra targets for pictures of one size."""

    def __init__(self, device: Device, allocations: Allocations, size: tuple[int, int]) -> None:
        self._context, self._size = device.context, size
        context, keep = device.context, allocations.keep
        tiles = -(-size[0] // TILE), -(-size[1] // TILE)
        self._rays = keep(context.texture((2 * tiles[0] + 1, 2 * tiles[1] + 1), 4))
        self._rays.repeat_x = self._rays.repeat_y = False
        self._edges = keep(context.texture(tiles, 4))
        device.check_errors()
        self._ray_target = keep(context.framebuffer([self._rays]))
        self._edge_target = keep(context.framebuffer([self._edges]))
        self._find_edges, self._fill = (
            keep(context.vertex_array(device.program(name, vertices="cover"), []))
            for name in ("edges", "fill")
        )

    def draw(self, cast: Cast, clip_from_voxel: np.ndarray, covered: Rectangle, tolerance: float) -> None:
        """Into the current framebuffer, which has a cleared depth buffer."""
        context, picture = self._context, self._context.fbo
        left, bottom, width, height = covered
        first = np.array([left, bottom]) // TILE
        tiles = -(-np.array([left + width, bottom + height]) // TILE) - first

        # Ray (i, j) passes through the centre of pixel (2i, 2j).
        size, rays = np.array(self._size), np.array(self._rays.size)
        to_rays = np.diag([*size / (2 * rays), 1, 1])
        to_rays[:2, 3] = (size + 1) / (2 * rays) - 1
        context.enable_only(moderngl.NOTHING)
        self._ray_target.use()
        cast(to_rays @ clip_from_voxel, (*(2 * first).tolist(), *(2 * tiles + 1).tolist()))

        self._edge_target.use()
        self._edge_target.scissor = (*first.tolist(), *tiles.tolist())
        self._rays.use(0)
        set_uniforms(self._find_edges.program, {"rays": 0, "tolerance": tolerance})
        self._find_edges.render(vertices=3)

        picture.use()
        picture.scissor = covered
        context.enable_only(moderngl.BLEND | moderngl.DEPTH_TEST)
        self._edges.use(1)
        set_uniforms(self._fill.program, {"rays": 0, "edges": 1})
        self._fill.render(vertices=3)
        cast(clip_from_voxel, covered)
