"""The elements of one or several IFC files, as meshes in metres."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ifcopenshell.geom
import ifcopenshell.util.element
import ifcopenshell.util.unit
import numpy as np

from ....common.console import progress, track, warn
from ....common.errors import EdgesmithError
from ..geometry.meshes import Mesh
from ..geometry.poses import apply
from ..schedule.ifc_tasks import tasks_of
from ..schedule.tasks import Task
from .elements import Element
from .georeference import MapConversion, into_frame_of, read_map_conversion
from .ifc_files import open_ifc

NOT_PHYSICAL = (
    "IfcFeatureElementSubtraction",
    "IfcSurfaceFeature",
    "IfcVirtualElement",
    "IfcGeotechnicalElement",
)
NOT_PHYSICAL_TYPES = {"PROVISIONFORVOID", "PROVISIONFORSPACE", "TERRAIN", "SOIL_BORING_POINT"}
NEVER_BUILT = ("IfcSpace", "IfcSpatialZone", "IfcAnnotation", "IfcGrid", "IfcPort", "IfcStructuralItem")
NOT_SOLID = {"Axis", "FootPrint", "Annotation", "Box", "Clearance", "Profile", "Reference", "Lighting", "CoG"}
HELD_BY = (
    ("Decomposes", "RelatingObject"),
    ("ProjectsElements", "RelatingElement"),
    ("ContainedInStructure", "RelatingStructure"),
    ("Nests", "RelatingObject"),
)


@dataclass(frozen=True)
class Design:
    """Meshes are relative to `origin`, since a design may lie at survey coordinates."""

    elements: list[Element]
    origin: np.ndarray
    map_conversion: MapConversion | None
    tasks: list[Task]
    without_geometry: int
    repeated: int

    @property
    def meshes(self) -> list[Mesh]:
        return [element.mesh for element in self.elements if element.mesh]


def read_design(paths: Sequence[Path], properties: bool = False, schedule: bool = True) -> Design:
    """Properties are slow to read, so they are read only on request."""
    tasks: list[Task] = []
    elements: dict[str, Element] = {}
    map_conversion = None
    without_geometry = repeated = 0
    for path in paths:
        with progress(f"Reading {path.name}"):
            model = open_ifc(path)
        own_conversion = read_map_conversion(model, path.name)
        to_first = into_frame_of(map_conversion, own_conversion)
        map_conversion = map_conversion or own_conversion
        tasks += tasks_of(model) if schedule else []
        found, shapeless = _elements(model, path, properties, is_only_file=len(paths) == 1)
        without_geometry += shapeless
        for element in found:
            if element.mesh and to_first is not None:
                element = replace(
                    element, mesh=Mesh(apply(to_first, element.mesh.vertices), element.mesh.faces)
                )
            repeated += element.guid in elements
            elements.setdefault(element.guid, element)
    meshes = [element.mesh for element in elements.values() if element.mesh]
    failed = [element for element in elements.values() if not element.mesh]
    if not meshes:
        reason = f": all {len(failed)} elements failed to mesh" if failed else ""
        raise EdgesmithError(
            f"There is no geometry in {', '.join(map(str, paths))}{reason}.",
            "Export the design again with its 3D bodies.",
        )
    if failed:
        names = ", ".join(f"{element.name} ({element.guid})" for element in failed[:3])
        warn(f"{len(failed)} of {len(elements)} elements failed to mesh and are called unseen: {names}.")
    if repeated:
        warn(f"{repeated} elements repeat a GUID; the first of each is used.")
    origin = np.median([mesh.vertices[0] for mesh in meshes], axis=0).round()
    centred = [
        replace(element, mesh=element.mesh.moved(-origin) if element.mesh else None)
        for element in elements.values()
    ]
    return Design(centred, origin, map_conversion, tasks, without_geometry, repeated)


def _elements(model: Any, path: Path, properties: bool, is_only_file: bool) -> tuple[list[Element], int]:
    """The file's elements, and how many more it has that never had a body."""
    members = defaultdict(list)
    for entity in model.by_type("IfcElement"):
        if _is_physical(entity) and not _is_grouping(entity):
            members[_whole(entity).id()].append(entity)
    bodies = [entity for group in members.values() for entity in group if _has_body(entity)]
    if not bodies:
        bodies = _other_bodies(model, is_only_file)
        members |= {entity.id(): [entity] for entity in bodies}
    meshes = dict(track(_meshes(model, bodies), f"Meshing {path.name}", len(bodies)))
    elements, broken_parts = [], 0
    for number, group in sorted(members.items()):
        solids = [entity for entity in group if _has_body(entity)]
        pieces = [meshes[entity.id()] for entity in solids if entity.id() in meshes]
        broken_parts += len(solids) - len(pieces) if pieces else 0
        if solids:
            mesh = Mesh.joined(pieces) if pieces else None
            elements.append(_describe(model.by_id(number), group, mesh, path, properties))
    if broken_parts:
        warn(f"{broken_parts} parts in {path.name} failed to mesh; their elements are judged by the rest.")
    return elements, len(members) - len(elements)


def _other_bodies(model: Any, is_only_file: bool) -> list[Any]:
    """Civil designs may hang their shapes on sites. One such shape beside other files is the terrain."""
    others = [
        entity
        for entity in model.by_type("IfcProduct")
        if not any(entity.is_a(kind) for kind in ("IfcElement", *NEVER_BUILT)) and _has_body(entity)
    ]
    return others if is_only_file or len(others) > 1 else []


def _is_physical(entity: Any) -> bool:
    """Whether it is something to build, and not a hole, a reserved space or the land."""
    if entity.is_a("IfcBuildingElementProxy") or entity.is_a("IfcGeographicElement"):
        kind = ifcopenshell.util.element.get_predefined_type(entity) or ""
        return kind.upper() not in NOT_PHYSICAL_TYPES
    return not any(entity.is_a(kind) for kind in NOT_PHYSICAL)


def _is_grouping(entity: Any) -> bool:
    """An assembly of no stated kind only groups elements that are built one by one; a truss is one piece."""
    return (
        entity.is_a("IfcElementAssembly")
        and all(
            getattr(one, "PredefinedType", None) in (None, "NOTDEFINED")
            for one in (entity, ifcopenshell.util.element.get_type(entity))
        )
        and entity.AssemblyPlace != "FACTORY"
        and not _has_body(entity)
    )


def _holders(entity: Any) -> list[Any]:
    """What an entity is part of or contained in, innermost first."""
    chain = [entity]
    while True:
        parents = [getattr(link, end) for links, end in HELD_BY for link in getattr(chain[-1], links, ())]
        if not parents or parents[0] is None or parents[0] in chain:
            return chain[1:]
        chain.append(parents[0])


def _whole(entity: Any) -> Any:
    wholes = [holder for holder in _holders(entity) if holder.is_a("IfcElement") and not _is_grouping(holder)]
    return wholes[-1] if wholes else entity


def _solids(entity: Any) -> list[Any]:
    """Its body, or else whichever representations may be solid."""
    shapes = (entity.Representation and entity.Representation.Representations) or ()
    bodies = [shape for shape in shapes if shape.RepresentationIdentifier == "Body"]
    return bodies or [shape for shape in shapes if shape.RepresentationIdentifier not in NOT_SOLID]


def _has_body(entity: Any) -> bool:
    return bool(_solids(entity))


def _meshes(model: Any, entities: list[Any]) -> Iterator[tuple[int, Mesh]]:
    if not entities:
        return
    for entity in entities:  # the mesher would as soon take the clearance around a door as the door
        if len(solids := _solids(entity)) < len(entity.Representation.Representations):
            entity.Representation.Representations = solids
    settings = ifcopenshell.geom.settings()
    settings.set("use-world-coords", True)
    # The mesher overlooks the unit of a file that also holds a project library, so the scale is applied here.
    settings.set("convert-back-units", True)
    settings.set("mesher-linear-deflection", 0.005)
    scale = ifcopenshell.util.unit.calculate_unit_scale(model)
    shapes: Any = ifcopenshell.geom.iterator(settings, model, os.cpu_count() or 1, include=entities)
    for shape in shapes:
        vertices = np.frombuffer(shape.geometry.verts_buffer, np.float64).reshape(-1, 3) * scale
        faces = np.frombuffer(shape.geometry.faces_buffer, np.int32).reshape(-1, 3)
        mesh = Mesh(vertices, faces)
        if np.isfinite(vertices).all() and mesh.area > 0:
            yield shape.id, Mesh(vertices, faces[mesh.face_areas > 0])


def _describe(entity: Any, group: list[Any], mesh: Mesh | None, path: Path, properties: bool) -> Element:
    holders = _holders(entity)
    storeys = [
        holder.Name or ""
        for member in (entity, *group[:2])
        for holder in _holders(member)
        if holder.is_a("IfcBuildingStorey")
    ]
    kinds, declaration = [], entity.declaration
    while declaration:
        kinds.append(declaration.name())
        declaration = declaration.supertype()
    element_type = ifcopenshell.util.element.get_type(entity)
    return Element(
        guid=entity.GlobalId,
        name=entity.Name or "",
        kinds=tuple(kinds),
        type_name=(element_type.Name if element_type else entity.ObjectType) or "",
        storey=storeys[0] if storeys else "",
        file=path.name,
        mesh=mesh,
        parts=tuple(member.GlobalId for member in group if member != entity),
        groups=tuple(holder.GlobalId for holder in holders),
        properties=_properties([*group, entity]) if properties else {},
    )


def _properties(entities: list[Any]) -> dict[str, str]:
    """An element has the properties of its parts too; the later entity wins."""
    return {
        f"{set_name}.{name}": str(value)
        for entity in entities
        for set_name, values in ifcopenshell.util.element.get_psets(entity).items()
        for name, value in values.items()
        if name != "id" and value is not None
    }
