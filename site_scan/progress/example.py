"""A simulated site on which to try `progress`: a small house, its schedule and a scan."""

import datetime
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.files import write_file
from ..clouds.files import write_cloud
from ..scenes.scanner import Scanner
from .design.reading import read_design
from .example_files import protect_edits, record_files
from .geometry.meshes import Mesh
from .geometry.solids import solid_of
from .simulation.authoring import Box, Piece, author_ifc
from .simulation.surveys import simulate_survey
from .simulation.works import cut_short, shutters

DATE = datetime.date(2026, 4, 20)
SCHEDULE = """\
ID,Task Name,Start,Finish
1,Set up the site,2026-02-23,2026-02-27
2,Foundations,2026-03-02,2026-03-06
3,Pour ground slab,2026-03-09,2026-03-11
4,Masonry,2026-03-12,2026-03-25
5,Porch columns,2026-03-26,2026-03-27
6,Lay first floor,2026-03-30,2026-04-02
7,Masonry,2026-04-07,2026-04-15
8,Roof,2026-04-20,2026-04-24
9,Windows and doors,2026-04-27,2026-05-01
"""
MAPPING = """\
task,occurrence,storey,type
Foundations,,,Footing
Pour ground slab,,Ground floor,Slab
Masonry,1,Ground floor,Wall
Porch columns,,,Column
Lay first floor,,First floor,Slab
Masonry,2,First floor,Wall
Roof,,,Roof
Windows and doors,,,Window|Door
"""
NOT_BUILT = ("Roof", "Upper partition", "Porch column 2", "Window", "Door")


@dataclass(frozen=True)
class Example:
    scan: Path
    design: Path
    schedule: Path
    mapping: Path
    stations: Path


def house() -> list[Piece]:
    ground, first = "Ground floor", "First floor"
    windows: list[Box] = [(1, 2.6, 0, 0.3, 0.9, 2.2), (1, 2.6, 0, 0.3, 3.9, 5.2), (6, 8, 0, 0.3, 3.9, 5.2)]
    door: Box = (5.5, 6.5, 0, 0.3, 0, 2.2)
    side_window: Box = (0, 0.3, 2, 4, 0.9, 2.2)
    inner_door: Box = (4.4, 4.55, 4.5, 5.5, 0, 2.1)
    pieces = [
        Piece("IfcFooting", "Pad footing", ground, (3.9, 5.1, 2.9, 4.1, -0.25, -0.2)),
        Piece("IfcSlab", "Ground slab", ground, (0, 9, 0, 7, -0.2, 0)),
        Piece("IfcSlab", "Garage slab", ground, (9, 13, 2, 7, -0.2, 0)),
        Piece("IfcWall", "South wall", ground, (0, 9, 0, 0.3, 0, 2.8), (windows[0], door)),
        Piece("IfcWall", "North wall", ground, (0, 9, 6.7, 7, 0, 2.8), ((2, 5, 6.7, 7, 0, 2.2),)),
        Piece("IfcWall", "West wall", ground, (0, 0.3, 0.3, 6.7, 0, 2.8), (side_window,)),
        Piece("IfcWall", "East wall", ground, (8.7, 9, 0.3, 6.7, 0, 2.8)),
        Piece("IfcWall", "Partition", ground, (4.4, 4.55, 0.3, 6.7, 0, 2.8), (inner_door,)),
        Piece("IfcWall", "Garage north wall", ground, (9, 13, 6.8, 7, 0, 2.6)),
        Piece("IfcWall", "Garage east wall", ground, (12.8, 13, 2, 6.8, 0, 2.6)),
        Piece("IfcColumn", "Porch column 1", ground, (4.7, 5, -2, -1.7, -0.2, 2.8)),
        Piece("IfcColumn", "Porch column 2", ground, (7, 7.3, -2, -1.7, -0.2, 2.8)),
        Piece("IfcDoor", "Door", ground, (5.5, 6.5, 0.1, 0.16, 0, 2.2)),
        Piece("IfcSlab", "First floor slab", first, (0, 9, 0, 7, 2.8, 3)),
        Piece("IfcWall", "Upper south wall", first, (0, 9, 0, 0.3, 3, 5.6), tuple(windows[1:])),
        Piece("IfcWall", "Upper north wall", first, (0, 9, 6.7, 7, 3, 5.6), ((3, 4.2, 6.7, 7, 3.9, 5.2),)),
        Piece("IfcWall", "Upper west wall", first, (0, 0.3, 0.3, 6.7, 3, 5.6)),
        Piece("IfcWall", "Upper east wall", first, (8.7, 9, 0.3, 6.7, 3, 5.6)),
        Piece("IfcWall", "Upper partition", first, (4.4, 4.55, 0.3, 6.7, 3, 5.6)),
        Piece("IfcRoof", "Roof", "Roof level", (-0.3, 9.3, -0.3, 7.3, 5.6, 5.85)),
    ]
    for number, (x0, x1, _, _, z0, z1) in enumerate(windows):
        storey = first if z0 > 3 else ground
        pieces.append(Piece("IfcWindow", f"Window {number + 1}", storey, (x0, x1, 0.1, 0.16, z0, z1)))
    return pieces


def _as_built(name: str, mesh: Mesh, rng: np.random.Generator) -> Mesh:
    if name == "Garage east wall":
        return mesh.moved(np.array([0.08, 0, 0]))
    if name == "Upper east wall":
        return cut_short(solid_of(mesh), 0.4)
    return shutters(solid_of(mesh), "timber", rng) if name == "Garage north wall" else mesh


def write_example(folder: Path, force: bool = False) -> Example:
    names = ("scan.laz", "house.ifc", "schedule.csv", "mapping.csv", "stations.txt")
    files = [folder / name for name in names]
    example = Example(*files)
    protect_edits(folder, files, force)
    write_file(example.schedule, SCHEDULE)
    write_file(example.mapping, MAPPING)
    write_file(example.design, author_ifc(house()).to_string())

    design = read_design([example.design])
    rng = np.random.default_rng(0)
    meshes = [mesh.moved(design.origin) for mesh in design.meshes]
    standing = [
        _as_built(element.name, mesh, rng)
        for element, mesh in zip(design.elements, meshes, strict=True)
        if not element.name.startswith(NOT_BUILT)
    ]
    survey = simulate_survey(meshes, standing, rng, 5, 3, Scanner(step=0.5, noise=0.005))
    write_cloud(example.scan, survey.points)
    write_file(example.stations, "".join(f"{x:.3f} {y:.3f} {z:.3f}\n" for x, y, z in survey.stations))
    record_files(folder, files)
    return example
