"""The kinds of scene: what stands in each, and how it is usually scanned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from numpy.random import Generator

from .clutter import clutter, pole
from .formwork import formwork
from .houses import first_walls, house, low_house
from .machines import concrete_pump, excavator, road_vehicle
from .scaffolds import scaffold_tower
from .shapes import Shape
from .stores import bars, bricks, container
from .towns import detached, garden_fence, shrubbery, square, terrace


@dataclass(frozen=True)
class Kind:
    elements: Mapping[str, tuple[Callable[[Generator], Shape], int, int]]  # the maker, the least, the most
    points: tuple[int, int]  # the least and the most, so that both thin and dense scans are seen
    scanners: Mapping[str, float]  # the chance of each
    entered: float  # the chance that a building has stations inside it
    only_indoors: float = 0.0  # the chance that there are no others
    trees: int = 0  # the most grown trees
    slopes: tuple[float, ...] = (0.03,)  # the ground's typical gradient is one of these


KINDS = {
    "site": Kind(
        {
            "building": (house, 1, 2),
            "concrete_pump": (concrete_pump, 1, 2),
            "excavator": (excavator, 1, 3),
            "container": (container, 2, 4),
            "first walls": (first_walls, 0, 2),
            "formwork": (formwork, 1, 3),
            "scaffold": (scaffold_tower, 0, 1),
            "bar": (bars, 2, 5),
            "brick": (bricks, 2, 6),
            "clutter": (clutter, 5, 14),
        },
        points=(60_000, 500_000),
        scanners={"stations": 0.75, "drone": 0.25},
        entered=0.5,
    ),
    "building": Kind(
        {
            "building": (low_house, 1, 1),
            "container": (container, 0, 1),
            "brick": (bricks, 0, 1),
            "clutter": (clutter, 0, 3),
        },
        points=(30_000, 150_000),
        scanners={"stations": 0.92, "drone": 0.08},
        entered=0.9,
        only_indoors=0.25,
    ),
    "town": Kind(
        {
            "terrace": (terrace, 1, 2),
            "building": (detached, 0, 3),
            "square": (square, 1, 3),
            "shrubbery": (shrubbery, 1, 10),
            "fence": (garden_fence, 0, 5),
            "vehicle": (road_vehicle, 2, 12),
            "pole": (pole, 1, 6),
            "clutter": (clutter, 4, 14),
        },
        points=(10_000, 100_000),
        scanners={"aircraft": 0.75, "stations": 0.2, "drone": 0.05},
        entered=0.0,
        trees=40,
        slopes=(0.02, 0.02, 0.02, 0.2),
    ),
}
