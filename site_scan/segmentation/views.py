"""Other ways to see a scene, so that a model learns more than the one way in which it was scanned."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from ...models.pointnet.grid import voxels
from ...models.pointnet.shape import tree_of
from .training_data import LabelledPoints

CUT_OUTS = 6  # of a scene
CUT_OUT_CELL = 0.35
CUT_OUT_CELLS = (15, 150)  # the least and the most that one fills


def degraded(scene: LabelledPoints, ground: int, rng: np.random.Generator, inherited: bool) -> LabelledPoints:
    """Some generated scenes are seen as real scans come: without ground, sparse, or out of level."""
    chance = rng.random()
    if chance < 0.07 and (inherited or np.mean(scene.labels == ground) < 0.9):
        return scene.take(np.flatnonzero(scene.labels != ground))
    if chance < 0.17 and inherited:
        return scene.take(rng.integers(len(scene.points), size=rng.integers(8_000, 40_000)))
    if chance < 0.17:
        kept = max(2_000, len(scene.points) * rng.triangular(0.02, 0.02, 0.25))
        return scene.take(rng.integers(len(scene.points), size=round(kept)))
    return varied(scene, rng) if chance < 0.4 else scene


def varied(block: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Turned, stretched, tilted and thinned, so that it falls differently into the grid."""
    block = block.take(
        rng.permutation(len(block.points))[: math.ceil(len(block.points) * rng.uniform(0.6, 1))]
    )
    heading = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(heading), np.sin(heading)
    change = np.array([[cos, sin, rng.normal(0, 0.02)], [-sin, cos, rng.normal(0, 0.02)], [0, 0, 1]])
    change *= rng.uniform(0.85, 1.15, 3)
    return replace(block, points=(block.points - block.points[0]) @ change + rng.uniform(0, 100, 3))


def cut_out(scene: LabelledPoints, ground: int, rng: np.random.Generator) -> Iterator[LabelledPoints]:
    """Small things, each alone. One does not fill a slice, so it looks like no part of a whole scene."""
    standing = scene.take(np.flatnonzero(scene.labels != ground))
    if not len(standing.points):
        return
    cells = voxels(standing.points, CUT_OUT_CELL)
    touching = tree_of(standing.points[cells.first]).query_pairs(2 * CUT_OUT_CELL, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(touching)), tuple(touching.T)), (len(cells),) * 2)
    things = sparse.csgraph.connected_components(links, directed=False)[1]
    sizes = np.bincount(things)
    is_well_seen = np.bincount(things[cells.index]) > 3 * sizes
    small = np.flatnonzero(is_well_seen & (sizes >= CUT_OUT_CELLS[0]) & (sizes <= CUT_OUT_CELLS[1]))
    for thing in rng.permutation(small)[:CUT_OUTS]:
        yield standing.take(np.flatnonzero(things[cells.index] == thing))
