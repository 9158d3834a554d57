"""From a rough placement to the best one near it."""

from typing import Any

import numpy as np

from ..geometry.meshes import MeshIndex, dot, lengths, o3d
from ..geometry.poses import apply, levelled, pose
from ..geometry.surfels import Surfels

SLIDE_STEP = 0.01
NEAR = 0.25  # a surface this close to a parallel one of the design is taken to be meant for it
MAX_NOISE = 0.03


def band_of(scan: Surfels) -> float:
    """How far from a face its own points may lie."""
    return 0.01 + 2 * float(np.clip(scan.noise, 0.008, MAX_NOISE))


def balanced(scan: Surfels, count: int, heading: float) -> Surfels:
    """About as many points facing each axis, so that a few slab edges are not drowned by the slabs."""
    facing = np.where(scan.flat, np.abs(apply(pose(-heading), scan.normals)).argmax(axis=1), 3)
    return scan[np.concatenate([np.flatnonzero(facing == kind)[: count // 4] for kind in range(4)])]


def icp(design: MeshIndex, scan: Surfels, placement: np.ndarray, reaches: list[float]) -> np.ndarray:
    """Point-to-plane ICP, one round for each reach.

    The target is the points' own feet on the design, found anew each round. That has no sampling error, and
    leaves out the clutter before Open3D sees it.
    """
    registration = o3d.pipelines.registration
    for reach in reaches:
        moved = scan.moved(placement)
        feet, face = design.closest(moved.smoothed)
        normals, gaps = design.mesh.normals[face], moved.smoothed - feet
        distance = lengths(gaps)
        near = (distance < reach) & moved.agree(normals)
        if near.sum() < 10:
            break
        # A point past the edge of a face pulls towards that edge.
        past = np.abs(dot(gaps, normals)) < 0.7 * distance - 1e-4
        normals[past] = gaps[past] / distance[past, None]
        # Anchors hold still whatever the surfaces leave free, such as a slide along a lone wall.
        centre = feet[near].mean(axis=0)
        anchors = np.vstack([np.eye(3), -np.eye(3)]) * (lengths(feet[near] - centre).max() / 2 + 1)
        source = _cloud(np.vstack([moved.smoothed[near] - centre, anchors]))
        target = _cloud(np.vstack([feet[near] - centre, anchors]))
        held = np.roll(np.vstack([np.eye(3)] * 2), 1, axis=1)
        target.normals = o3d.utility.Vector3dVector(np.vstack([normals[near], held]))
        step = registration.registration_icp(
            source,
            target,
            reach,
            estimation_method=registration.TransformationEstimationPointToPlane(
                registration.TukeyLoss(reach)
            ),
            criteria=registration.ICPConvergenceCriteria(max_iteration=2),
        ).transformation
        placement = pose(shift=centre) @ step @ pose(shift=-centre) @ placement
    return placement


def _cloud(points: np.ndarray) -> Any:
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))


def slides(design: MeshIndex, scan: Surfels, axis: np.ndarray, reach: float = 0.7) -> list[np.ndarray]:
    """The shifts along `axis` that put the most points on a face, best first.

    ICP alone settles on whichever side of a wall is nearer.
    """
    points = scan.smoothed[np.abs(scan.normals @ axis) > 0.9]
    ray, distance, face = design.all_hits(points - reach * axis, axis)
    square = (distance < 2 * reach) & (np.abs(design.mesh.normals[face] @ axis) > 0.9)
    count = round(2 * reach / SLIDE_STEP) + 1
    # Two faces in contact are one surface, and get one vote.
    votes = np.unique(ray[square] * count + np.rint(distance[square] / SLIDE_STEP).astype(int)) % count
    tally = np.convolve(np.bincount(votes, minlength=count), [1, 2, 3, 2, 1], mode="same")
    shifts = []
    while len(shifts) < 4 and tally.any():
        best = int(tally.argmax())
        shifts.append((best * SLIDE_STEP - reach) * axis)
        tally[max(0, best - 4) : best + 5] = 0
    return shifts


def distances(design: MeshIndex, scan: Surfels, across: float = np.inf) -> np.ndarray:
    """From each point to the design; inf if far off, and at least `across` if it lies across the face."""
    near = design.mesh.surrounds(scan.points, NEAR)
    distance, scan = np.full(len(scan), np.inf), scan[near]
    feet, face = design.closest(scan.smoothed)
    distance[near] = np.maximum(
        lengths(scan.smoothed - feet), np.where(scan.agree(design.mesh.normals[face]), 0, across)
    )
    return distance


def closeness(distance: np.ndarray, band: float) -> float:
    return float(np.sum((1 - (distance / band) ** 2).clip(min=0)))


def settle(
    design: MeshIndex, scan: Surfels, placement: np.ndarray, axes: np.ndarray, error: float
) -> np.ndarray:
    """Refine a placement that is out by about `error`. A longer reach would let clutter drag it away."""
    placement = icp(design, scan, placement, [1.5 * error, error, max(0.08, 0.6 * error)])
    # A tilt can put one end of a long site on the top of its slabs, and the other on their underside.
    starts = [placement, levelled(placement, scan.points.mean(axis=0))] if len(scan) else [placement]
    for axis in axes:
        options = [
            pose(shift=shift) @ start
            for start in starts
            for shift in (np.zeros(3), *slides(design, scan.moved(start), axis)[:2])
        ]
        starts = [max(options, key=lambda option: closeness(distances(design, scan.moved(option)), 0.04))]
    return icp(design, scan, starts[0], [0.12, 0.07, 0.05])
