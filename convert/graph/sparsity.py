"""Weights that a file stores sparse, with their zeros put back."""

import math
from typing import Any

import numpy as np

from . import schema

_INDEX_TABLES = schema.enumeration("SparseIndexVector")
_DENSE = schema.code_of(schema.enumeration("DimensionType"), "DENSE")


def stored_positions(sparsity: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Where each stored value lies in the flat tensor. A table that makes no sense raises ValueError.

    The file walks the dimensions in an order of its own. Some are cut into blocks, each of which adds a
    dimension. Along each it lists every index, or those that hold something, as a CSR matrix does.
    """
    order = sparsity.TraversalOrderAsNumpy().tolist() if sparsity.TraversalOrderLength() else []
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    if sorted(order) != list(range(len(shape) + len(blocked))) or len(order) != sparsity.DimMetadataLength():
        raise ValueError("the dimensions do not agree")
    levels = {dimension: sparsity.DimMetadata(level) for level, dimension in enumerate(order)}
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides += [strides[axis] for axis in blocked]
    for number, axis in enumerate(blocked):
        strides[axis] *= levels[len(shape) + number].DenseSize()

    positions = np.zeros(1, np.int64)
    for dimension, level in levels.items():
        if level.Format() == _DENSE:
            if positions.size * level.DenseSize() > math.prod(shape):
                raise ValueError("there are too many values")
            positions = (positions[:, None] + strides[dimension] * np.arange(level.DenseSize())).ravel()
        else:
            segments = _vector(level.ArraySegmentsType(), level.ArraySegments())
            indices = _vector(level.ArrayIndicesType(), level.ArrayIndices())
            if segments[-1] - segments[0] != indices.size:
                raise ValueError("the segments do not cover the indices")
            positions = np.repeat(positions, np.diff(segments)) + strides[dimension] * indices
    return positions


def _vector(kind: int, place: Any) -> np.ndarray:
    if place is None:
        raise ValueError("a list of indices is missing")
    table = getattr(schema.table_module(_INDEX_TABLES[kind]), _INDEX_TABLES[kind])()
    table.Init(place.Bytes, place.Pos)
    return table.ValuesAsNumpy().astype(np.int64) if table.ValuesLength() else np.zeros(0, np.int64)
