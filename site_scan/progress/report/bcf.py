"""The late and the out-of-tolerance as BCF 2.1 topics, which BIM tools open beside the model."""

import io
import re
import uuid
import zipfile
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ....common.files import MARK
from ..results import ElementResult, Progress

LOOK = np.array([1, 1, -1]) / np.sqrt(3)
UP = np.array([1, 1, 2]) / np.sqrt(6)
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
VERSION = f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- {MARK}. -->\n<Version VersionId="2.1"/>\n'


def as_bcf(result: Progress, bounds: dict[str, np.ndarray]) -> bytes:
    """`bounds` are each element's, by GUID, in the design's coordinates."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bcf.version", VERSION, zipfile.ZIP_STORED)  # so that the mark can be read
        for row in result.elements:
            for kind, text in _issues(row, result):
                # The same next week, so that a tool updates the topic and does not add another.
                topic = uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {row.guid}")
                view = uuid.uuid5(topic, "viewpoint")
                archive.writestr(f"{topic}/markup.bcf", _xml(_markup(topic, view, kind, text, row, result)))
                archive.writestr(f"{topic}/viewpoint.bcfv", _xml(_viewpoint(view, row, bounds[row.guid])))
    return file.getvalue()


def _issues(row: ElementResult, result: Progress) -> list[tuple[str, str]]:
    issues = []
    if row.late:
        state = f"{row.complete:.0%} complete" if row.status == "partial" else row.note or "missing"
        text = f"On {result.date} it is {state}, {row.days_late} days after '{row.task}' was to finish."
        issues.append(("Late", text))
    if row.within_tolerance is False and row.deviation:
        text = f"It stands up to {1000 * row.deviation:.0f} mm towards {row.towards} of its designed place"
        plumb = f", and is {1000 * row.plumb:.0f} mm out of plumb" if row.plumb else ""
        issues.append(
            ("Out of tolerance", f"{text}{plumb}. The tolerance is {1000 * result.tolerance:g} mm.")
        )
    return issues


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)


def _markup(
    guid: uuid.UUID, view: uuid.UUID, kind: str, text: str, row: ElementResult, result: Progress
) -> Element:
    markup = Element("Markup")
    _add(SubElement(SubElement(markup, "Header"), "File", isExternal="true"), Filename=row.file)
    topic = SubElement(markup, "Topic", Guid=str(guid), TopicType="Issue", TopicStatus="Open")
    _add(topic, Title=f"{kind}: {row.name or row.type}", Labels=kind)
    _add(topic, CreationDate=f"{result.date}T12:00:00Z", CreationAuthor="edgesmith")
    if kind == "Late":
        _add(topic, DueDate=f"{row.due}T12:00:00Z")
    _add(topic, Description=text)
    _add(SubElement(markup, "Viewpoints", Guid=str(view)), Viewpoint="viewpoint.bcfv")
    return markup


def _viewpoint(guid: uuid.UUID, row: ElementResult, bounds: np.ndarray) -> Element:
    info = Element("VisualizationInfo", Guid=str(guid))
    components = SubElement(info, "Components")
    selection = SubElement(components, "Selection")
    for part in (row.guid, *row.parts):
        SubElement(selection, "Component", IfcGuid=part)
    SubElement(components, "Visibility", DefaultVisibility="true")
    eye = bounds.mean(axis=0) - LOOK * (2 + 1.2 * np.linalg.norm(bounds[1] - bounds[0]))
    camera = SubElement(info, "PerspectiveCamera")
    for tag, vector in (("CameraViewPoint", eye), ("CameraDirection", LOOK), ("CameraUpVector", UP)):
        _add(SubElement(camera, tag), **dict(zip("XYZ", vector.round(4), strict=True)))
    _add(camera, FieldOfView=60)
    return info


def _xml(root: Element) -> str:
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + NOT_XML.sub(" ", tostring(root, "unicode"))
