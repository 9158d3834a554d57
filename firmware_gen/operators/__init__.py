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
)
from .rewrites import restate_operators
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
]


def prepare(graph: Graph) -> Graph:
    """Refuse what is not supported, fold constants, and restate operators in the forms that are lowered."""
    return fuse_tables(restate_operators(detection.read_integers(check_graph(graph))))
