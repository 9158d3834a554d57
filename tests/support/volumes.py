"""Analytic volumes, and a plain ray caster to check pictures against."""

import numpy as np
from edgesmith.edge_render.volume import Volume


def radii(shape, spacing=(1, 1, 1)):
    """Each voxel's distance from the centre. `shape` is (z, y, x) and `spacing` is (x, y, z)."""
    axes = [
        (np.arange(side) - (side - 1) / 2) * step for side, step in zip(shape, spacing[::-1], strict=True)
    ]
    return np.sqrt(sum(axis**2 for axis in np.meshgrid(*axes, indexing="ij"))).astype(np.float32)


def ball(shape=(40, 40, 40), spacing=(1, 1, 1)):
    """The surface at level 20 - r is the sphere of radius r."""
    return Volume.from_array(20 - radii(shape, spacing), np.diag([*spacing, 1]))


def blobs(shape=(28, 34, 40), seed=0):
    """Smooth random lumps with empty space between them, as bytes."""
    from scipy.ndimage import gaussian_filter

    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2.5).clip(0)
    return np.round(field / field.max() * 255).astype(np.uint8)


def numpy_ray_cast(volume, transfer, camera, size, step=0.2):
    """Every ray is sampled from end to end: no table, no leaps and no early stop."""
    from scipy.ndimage import map_coordinates

    width, height = size
    x, y = np.meshgrid((np.arange(width) + 0.5) / width * 2 - 1, 1 - (np.arange(height) + 0.5) / height * 2)
    unproject = np.linalg.inv(camera.clip_from_voxel(volume, size))
    ends = [np.stack([x, y, x * 0 + depth, x * 0 + 1], axis=-1) @ unproject.T for depth in (-1, 1)]
    near, far = (end[..., :3] / end[..., 3:] for end in ends)
    lengths = np.linalg.norm((far - near) @ volume.affine[:3, :3].T, axis=-1) / volume.spacing.min()
    colour, clear = np.zeros((height, width, 3)), np.ones((height, width))
    voxels = volume.voxels.astype(float)
    for distance in np.arange(0, lengths.max(), step):
        points = near + (far - near) * (distance / lengths)[..., None]
        inside = ((points >= -0.5) & (points <= np.subtract(volume.size, 0.5))).all(axis=-1)
        rgba = transfer(map_coordinates(voxels, points[inside].T[::-1], order=1, mode="nearest"))
        opacity = 1 - (1 - rgba[:, 3]) ** step
        colour[inside] += (clear[inside] * opacity)[:, None] * rgba[:, :3]
        clear[inside] *= 1 - opacity
    return np.round(colour * 255).astype(np.uint8)
