"""Write a design made of boxes as IFC, for the example and the tests."""

import uuid
from dataclasses import dataclass
from typing import Any, Literal

import ifcopenshell.api
import ifcopenshell.guid
import numpy as np

from ..geometry.poses import pose

Box = tuple[float, float, float, float, float, float]  # x0, x1, y0, y1, z0, z1 in metres


@dataclass(frozen=True)
class Piece:
    kind: str
    name: str
    storey: str
    box: Box
    openings: tuple[Box, ...] = ()


def guid_of(name: str) -> str:
    return ifcopenshell.guid.compress(uuid.uuid5(uuid.NAMESPACE_OID, name).hex)


def author_ifc(pieces: list[Piece], schema: Literal["IFC4", "IFC4X3"] = "IFC4") -> Any:
    """A model in millimetres. A name always gives the same GUID."""
    model = ifcopenshell.file(schema=schema)

    def run(command: str, **arguments: Any) -> Any:
        return ifcopenshell.api.run(command, model, **arguments)

    def create(kind: str, name: str, parent: Any = None) -> Any:
        entity = run("root.create_entity", ifc_class=kind, name=name)
        entity.GlobalId = guid_of(name)
        if parent:
            run("aggregate.assign_object", products=[entity], relating_object=parent)
        return entity

    project = create("IfcProject", "Example")
    run("unit.assign_unit")
    space = run("context.add_context", context_type="Model")
    body = run("context.add_context", context_type="Model", context_identifier="Body", parent=space)
    building = create("IfcBuilding", "Building", create("IfcSite", "Site", project))
    storey_names = dict.fromkeys(piece.storey for piece in pieces)
    storeys = {name: create("IfcBuildingStorey", name, building) for name in storey_names}

    def solid(kind: str, name: str, box: Box) -> Any:
        entity = create(kind, name)
        length, thickness, height = (float(side) for side in np.subtract(box[1::2], box[::2]))
        shape = run(
            "geometry.add_wall_representation",
            context=body,
            length=length,
            thickness=thickness,
            height=height,
        )
        run("geometry.assign_representation", product=entity, representation=shape)
        run("geometry.edit_object_placement", product=entity, matrix=pose(shift=np.array(box[::2])))
        return entity

    for piece in pieces:
        element = solid(piece.kind, piece.name, piece.box)
        run("spatial.assign_container", products=[element], relating_structure=storeys[piece.storey])
        for number, box in enumerate(piece.openings):
            opening = solid("IfcOpeningElement", f"{piece.name}, opening {number + 1}", box)
            run("feature.add_feature", feature=opening, element=element)
    return model
