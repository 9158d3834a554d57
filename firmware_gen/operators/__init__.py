"""The C of every operator. Importing a module registers its lowerings."""

from ...convert.graph.checking import check_graph
from ...convert.graph.ir import Graph
from . import (
    convolution,
    detection,
    elementwise,
    matmul,
    movement,
    normalizations,
    recurrent,
    reductions,
    resizing,
    windows,
)
from .rewrites import rewrite_products
from .tables import fuse_tables

__all__ = [
    "convolution",
    "detection",
    "elementwise",
    "matmul",
    "movement",
    "normalizations",
    "prepare",
    "recurrent",
    "reductions",
    "resizing",
    "windows",
]


def prepare(graph: Graph) -> Graph:
    """Refuse what is not supported, fold constants, and restate operators in the forms that are lowered."""
    return fuse_tables(rewrite_products(detection.read_integers(check_graph(graph))))
