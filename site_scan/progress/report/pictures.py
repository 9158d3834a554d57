"""The report's pictures. They are ray-cast, so they need no display and no OpenGL."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from ..geometry.meshes import Mesh, MeshIndex, dot

WIDTH, HEIGHT = 1000, 720
LIGHT = np.array([0.35, 0.55, 0.76])


class Camera:
    """A parallel projection that frames `points`."""

    def __init__(self, points: np.ndarray, azimuth: float, elevation: float) -> None:
        right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        ahead = np.cos(elevation) * np.array([-right[1], right[0], 0]) - [0, 0, np.sin(elevation)]
        self.axes = np.array([right, np.cross(ahead, right), ahead])  # right, down, away
        seen = points @ self.axes.T
        low, high = seen.min(axis=0), seen.max(axis=0)
        self.pixel = 1.06 * max((high - low)[0] / WIDTH, (high - low)[1] / HEIGHT, 1e-4)
        self.corner = np.append((low + high)[:2] / 2 - np.array([WIDTH, HEIGHT]) * self.pixel / 2, low[2] - 1)

    def ray_origins(self) -> np.ndarray:
        across, down = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
        return (self.corner + self.pixel * np.dstack([across, down, np.zeros_like(down)])) @ self.axes


def draw_elements(camera: Camera, meshes: list[Mesh], colours: np.ndarray) -> np.ndarray:
    whole = Mesh.joined(meshes)
    owners = np.append(np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes]), -1)
    _, face = MeshIndex(whole).first_hits(camera.ray_origins(), camera.axes[2])
    shade = 0.68 + 0.36 * np.abs(dot(whole.normals, LIGHT))
    owner = owners[face]
    picture = np.where(face[..., None] < 0, 255, colours[owner] * shade[face][..., None])
    picture[ndimage.maximum_filter(owner, 2) != ndimage.minimum_filter(owner, 2)] *= 0.45
    return picture


def draw_points(camera: Camera, points: np.ndarray, colours: np.ndarray) -> np.ndarray:
    seen = points @ camera.axes.T - camera.corner
    across, down = (seen[:, :2] / camera.pixel).astype(int).T
    order = np.flatnonzero((across >= 0) & (across < WIDTH - 1) & (down >= 0) & (down < HEIGHT - 1))
    order = order[np.argsort(-seen[order, 2])]
    # Of the points that fall on a pixel, the nearest has the highest rank.
    rank = np.full((HEIGHT, WIDTH), -1)
    np.maximum.at(rank, (down[order], across[order]), np.arange(len(order)))
    rank = ndimage.maximum_filter(rank, max(2, round(0.05 / camera.pixel)))
    shade = np.linspace(1.15, 0.7, len(order))[:, None]
    return np.vstack([colours[order] * shade, [255, 255, 255]])[rank.astype(int)]


def as_png(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    image = Image.fromarray(picture.clip(0, 255).astype(np.uint8))
    image.quantize(256, Image.Quantize.FASTOCTREE).save(file, "png")
    return file.getvalue()
