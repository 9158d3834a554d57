"""What .vti and .vtk files have in common. VTK itself takes 560 MB, too much for a small board."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..volume import Contents, make_affine
from .request import Request


class Field(NamedTuple):
    in_cells: bool
    read: Callable[[], np.ndarray]  # [z, y, x, component]


class Grid(NamedTuple):
    fields: dict[str, Field]
    active: str | None  # the field that ParaView shows first
    first: np.ndarray  # the index of the first point, which is not always 0
    origin: np.ndarray
    spacing: np.ndarray
    direction: np.ndarray


def contents_of(grid: Grid, path: Path, request: Request) -> Contents:
    names = [name for name in grid.fields if not name.startswith("vtk")]  # those mark ghosts and gaps
    field = grid.fields[request.dataset_of(names, path, grid.active if grid.active in names else None)]
    values = field.read()
    voxels = values[..., 0] if values.shape[-1] == 1 else np.linalg.norm(values.astype(np.float32), axis=-1)
    axes = grid.direction.reshape(3, 3) * grid.spacing
    return voxels, make_affine(axes, (grid.origin + axes @ (grid.first + field.in_cells / 2)).tolist())


def shaped(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.size != math.prod(shape):
        raise ValueError(f"an array has {values.size:,} values where its header states {math.prod(shape):,}")
    return values.reshape(shape)
