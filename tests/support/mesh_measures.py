"""Measures of a triangle mesh that do not depend on how it was made."""

import numpy as np


def area_and_volume(points, faces):
    """The volume is positive if the faces run anticlockwise as seen from outside."""
    corners = points[faces].astype(float)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return np.linalg.norm(normals, axis=1).sum() / 2, (normals * corners[:, 0]).sum() / 6


def is_watertight(points, faces):
    """Once coinciding points are merged, every edge is used exactly once in each direction."""
    faces = np.unique(points, axis=0, return_inverse=True)[1].ravel()[faces]
    starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    forward, backward = np.sort(starts * len(points) + ends), np.sort(ends * len(points) + starts)
    return bool((np.diff(forward) > 0).all() and (forward == backward).all())
