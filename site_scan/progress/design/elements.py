"""A building element: what is built, tracked and scheduled as one."""

from dataclasses import dataclass, field

from ..geometry.meshes import Mesh


@dataclass(frozen=True)
class Element:
    guid: str
    name: str
    kinds: tuple[str, ...]  # its IFC class, then that class's ancestors
    type_name: str
    storey: str
    file: str
    mesh: Mesh | None  # None if it failed to mesh
    parts: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # the assemblies, storey and building that hold it
    properties: dict[str, str] = field(default_factory=dict)  # "Set.Name": value
