"""Untidy sites for benchmarks/progress.py, with the truth about each element."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from edgesmith.site_scan.progress.design.elements import Element
from edgesmith.site_scan.progress.geometry.meshes import Mesh, MeshIndex, lengths
from edgesmith.site_scan.progress.geometry.solids import Solid, solid_of
from edgesmith.site_scan.progress.simulation import works
from edgesmith.site_scan.progress.simulation.authoring import Piece
from edgesmith.site_scan.scenes.shapes import CLUTTER, Builder
from edgesmith.site_scan.scenes.stores import bricks
from numpy.random import Generator

STATES = {"built": 0.38, "missing": 0.17, "partial": 0.15, "displaced": 0.15, "shuttered": 0.15}
FITTED_TO_A_HOST = ("IfcWindow", "IfcDoor", "IfcCovering")


@dataclass(frozen=True)
class Truth:
    state: str
    standing: Mesh | None
    complete: float = 0.0
    deviation: float = 0.0
    detail: str = ""

    @property
    def status(self) -> str:
        return {"displaced": "built", "shuttered": "missing"}.get(self.state, self.state)


def frame_building(rng: Generator) -> list[Piece]:
    """A concrete frame of two or three storeys, with walls, partitions, linings, screeds and a roof."""
    xs, ys = (np.cumsum([0, *rng.uniform(3.5, 5.5, count)]).round(2) for count in (3, 2))
    height, slab, half = round(rng.uniform(2.8, 3.4), 2), round(rng.uniform(0.18, 0.28), 2), 0.18
    pieces: list[Piece] = []

    def add(kind: str, name: str, level: int, box: tuple, openings: tuple = ()) -> None:
        pieces.append(
            Piece(kind, f"{name} {len(pieces)}", f"Level {level}", tuple(map(float, box)), openings)
        )

    def wall(level: int, x: tuple, y: tuple, z: float, is_outer: bool) -> None:
        """Between two columns: one of `x` and `y` has no width."""
        along_x = y[0] == y[1]
        (start, end), line = (x, y[0]) if along_x else (y, x[0])
        side = float(rng.choice([0.2, 0.25, 0.3] if is_outer else [0.1, 0.124, 0.15])) / 2

        def box(a0: float, a1: float, b0: float, b1: float, z0: float, z1: float) -> tuple:
            return tuple(map(float, (a0, a1, b0, b1, z0, z1) if along_x else (b0, b1, a0, a1, z0, z1)))

        top, kind = z + height - slab, rng.integers(3)
        hole = (start + 1, start + 2.3, z + (0.9 if is_outer else 0), z + 2.1)
        holes = (box(*hole[:2], line - side, line + side, *hole[2:]),) if kind == 0 else ()
        add("IfcWall", "Wall", level, box(start + half, end - half, line - side, line + side, z, top), holes)
        if holes:
            filling = box(*hole[:2], line - 0.03, line + 0.03, *hole[2:])
            add("IfcWindow" if is_outer else "IfcDoor", "Filling", level, filling)
        elif kind == 1:
            way = 1 if line == 0 else -1
            layer = sorted([line + way * side, line + way * (side + rng.choice([0.025, 0.06, 0.1]))])
            add("IfcCovering", "Lining", level, box(start + 0.4, end - 0.4, *layer, z + 0.08, top))

    storeys = int(rng.integers(2, 4))
    for level in range(storeys + 1):
        z = level * height
        # The upper floors lack a bay, so that the building has no symmetry.
        bays = [(i, j) for i in range(3) for j in range(2) if level < 2 or (i, j) != (2, 1)]
        for i, j in bays:
            plan = (xs[i] - half * (i == 0), xs[i + 1] + half * (i == 2))
            plan += (ys[j] - half * (j == 0), ys[j + 1] + half * (j == 1))
            add("IfcRoof" if level == storeys else "IfcSlab", "Slab", level, (*plan, z - slab, z))
            if level < storeys and rng.random() < 0.3:
                inner = (xs[i] + 0.3, xs[i + 1] - 0.3, ys[j] + 0.3, ys[j + 1] - 0.3)
                add("IfcCovering", "Screed", level, (*inner, z, z + rng.choice([0.05, 0.08])))
        if level == storeys:
            break
        top = z + height - slab
        for x in xs:
            for y in ys:
                add("IfcColumn", "Column", level, (x - half, x + half, y - half, y + half, z, top))
        edges = [((xs[i], xs[i + 1]), (y, y), y != ys[1]) for i in range(3) for y in ys]
        edges += [((x, x), (ys[j], ys[j + 1]), x in (xs[0], xs[3])) for j in range(2) for x in xs]
        for x, y, is_outer in edges:
            if rng.random() < (0.6 if is_outer else 0.3):
                wall(level, x, y, z, is_outer)
            elif y[0] == y[1] and rng.random() < 0.5:
                add(
                    "IfcBeam",
                    "Beam",
                    level,
                    (x[0] + half, x[1] - half, y[0] - 0.15, y[0] + 0.15, top - 0.35, top),
                )
    return pieces


def masonry_building(rng: Generator) -> list[Piece]:
    """Two storeys of flats: block walls that abut, piers, a cavity wall and thin floor planks."""
    xs, ys = (np.cumsum([0, *rng.uniform(2.6, 5.5, count)]).round(2) for count in (4, 3))
    pieces: list[Piece] = []

    def wall(level: int, axis: int, line: float, start: float, end: float, thickness: float) -> None:
        spans = [(start, end)]
        if end - start > 3 and rng.random() < 0.4:  # a doorway of full height leaves a pier
            door = start + rng.uniform(0.4, 1.2)
            spans = [(start, door), (door + 1, end)]
        for span in spans:
            across = (line - thickness / 2, line + thickness / 2)
            plan = (*across, *span) if axis else (*span, *across)
            box: tuple = tuple(map(float, (*plan, 3 * level, 3 * level + 2.7)))
            pieces.append(Piece("IfcWall", f"Wall {len(pieces)}", f"Level {level}", box))

    for level in range(2):
        for i, x in enumerate(xs):
            for start, end in pairwise(ys):
                for line in (x - 0.09, x + 0.09) if i == 2 else (x,):
                    if i % 2 == 0 or rng.random() < 0.7:
                        wall(level, 1, line, start, end, 0.12 if i == 2 else 0.2)
        for i, (start, end) in enumerate(pairwise(xs)):
            for j, y in enumerate(ys):
                if rng.random() < (0.8 if j in (0, 3) else 0.4):
                    ends = start + (0.15 if i == 2 else 0.1), end - (0.15 if i == 1 else 0.1)
                    wall(level, 0, y + 0.11 * (1 if j < 2 else -1), *ends, rng.choice([0.1, 0.12, 0.21]))
            for near, far in pairwise(np.linspace(0, ys[-1 - (i == 3)], 5)) if level == 0 else ():
                box: tuple = tuple(map(float, (start, end, near, far, 2.7, 2.76)))
                pieces.append(Piece("IfcSlab", f"Plank {len(pieces)}", "Level 1", box))
    return pieces


def untidy(elements: list[Element], meshes: list[Mesh], rng: Generator) -> list[Truth]:
    solids = [solid_of(mesh) for mesh in meshes]
    lowest = min(mesh.bounds[0, 2] for mesh in meshes)
    truths = [
        _at_random(element, solid, lowest, rng) for element, solid in zip(elements, solids, strict=True)
    ]
    hosts = [
        (solid, truth)
        for element, solid, truth in zip(elements, solids, truths, strict=True)
        if element.kinds[0] not in FITTED_TO_A_HOST and truth.state != "built"
    ]
    # Nobody lines a wall, or glazes it, before it stands.
    for number, (element, solid) in enumerate(zip(elements, solids, strict=True)):
        if element.kinds[0] in FITTED_TO_A_HOST and any(
            np.all(np.abs(host.local(solid.centre)) < host.size / 2 + 0.07) for host, _ in hosts
        ):
            truths[number] = Truth("missing", None)
    return truths


def _at_random(element: Element, solid: Solid, lowest: float, rng: Generator) -> Truth:
    state = str(rng.choice(list(STATES), p=list(STATES.values())))
    is_plain = solid.size[0] < 0.7 and solid.volume > 0.6 * np.prod(solid.size)
    is_wall = is_plain and solid.is_upright and bool({"IfcWall", "IfcColumn"} & set(element.kinds))
    is_floor = is_plain and abs(solid.axes[0, 2]) > 0.99 and element.kinds[0] in ("IfcSlab", "IfcRoof")
    soffit = solid.mesh.bounds[0, 2]
    if state == "partial" and (is_wall or is_floor):
        part = works.cut_short(solid, rng.uniform(0.2, 0.8))
        inside = MeshIndex(part).closest(solid.samples[0])[0] - solid.samples[0]
        main = np.abs(solid.samples[1] @ solid.axes[0]) > 0.7
        return Truth(state, part, float(np.mean(lengths(inside)[main] < 0.002)))
    if state == "displaced" and is_wall:
        kind = str(rng.choice(["shift", "lean", "twist"] if solid.size[1:].min() > 1 else ["shift", "lean"]))
        metres = rng.uniform(0.02, 0.15 if kind == "shift" else 0.1)
        moved = works.out_of_place(solid, **{kind: rng.choice([-1, 1]) * metres})
        return Truth(state, moved, 1.0, metres, f"{kind} {1000 * metres:.0f}")
    if state == "shuttered" and is_wall:
        kind = works.SHUTTERS[rng.integers(len(works.SHUTTERS))]
        return Truth(state, works.shutters(solid, kind, rng), detail=kind)
    if state == "shuttered" and is_floor and soffit > lowest + 2:
        has_joists = rng.random() < 0.7
        mesh = works.deck(solid, max(lowest, soffit - 2.8), rng, has_joists)
        return Truth(state, mesh, detail="deck" if has_joists else "bare deck")
    return Truth("missing", None) if state == "missing" else Truth("built", solid.mesh, 1.0)


def clutter(truths: list[Truth], rng: Generator) -> Mesh:
    """Bricks on the built floors, and boards and lockers that stand close before built walls."""
    parts, shapes = Builder(CLUTTER), []
    for solid in (solid_of(truth.standing) for truth in truths if truth.state == "built" and truth.standing):
        low, high = solid.mesh.bounds
        if solid.size[1:].min() < 2 or rng.random() > 0.4:
            continue
        if solid.is_upright:
            depth = rng.choice([0.03, 0.4])
            out = solid.size[0] / 2 + rng.uniform(0.05, 0.15) + depth / 2
            middle = solid.centre + rng.choice([-1, 1]) * out * solid.axes[0]
            middle[2], along = low[2] + 0.9, 0.6 * np.cross(solid.axes[0], works.UP)
            parts.beam(middle - along, middle + along, depth, 1.8)
        elif abs(solid.axes[0, 2]) > 0.99:
            stack = bricks(rng).placed(scale=0.6)
            shapes.append(stack.placed((*solid.centre[:2], high[2]), rng.uniform(0, np.pi)).triangles)
    return Mesh.of_triangles(np.concatenate([parts.shape().triangles, *shapes]))
