"""Write a result: the HTML report, the tables, the BCF issues and the coloured cloud."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ....common.files import Recogniser, is_marked, staged
from ....common.html_report import is_our_page
from ...clouds.files import write_cloud
from ..design.reading import Design
from ..evidence.judging import Judgement
from ..quantities import Work
from ..results import RESULT_FILE, ElementResult, Progress
from .bcf import as_bcf
from .colours import POINT_LOOKS, rgb
from .page import report_page

# Each with the way to know an earlier one of ours.
OUTPUT_FILES: dict[str, Recogniser] = {
    "report.html": is_our_page,
    "elements.csv": lambda content: content.startswith("guid,name,type,storey,status,".encode("utf-8-sig")),
    RESULT_FILE: lambda content: content.startswith(b'{\n "version": ') and b'"counts": {' in content,
    "issues.bcf": is_marked,
    "coloured.laz": lambda content: content[58:67] == b"edgesmith",  # the generating software, in its header
}


def write_outputs(
    folder: Path,
    result: Progress,
    design: Design,
    works: list[Work],
    points: np.ndarray,
    judgement: Judgement,
    temporary: np.ndarray,
) -> None:
    """`points` are in the design's local frame, and the judgement's owners index its meshes."""
    rows = [row for row, element in zip(result.elements, design.elements, strict=True) if element.mesh]
    by_owner = [POINT_LOOKS.index(look) for look in (*map(_point_look, rows), "other")]
    looks = np.array(by_owner, np.uint8)[judgement.owners]
    looks[temporary] = POINT_LOOKS.index("temporary")
    colours = rgb(POINT_LOOKS)[looks]
    bounds = {row.guid: mesh.bounds + design.origin for row, mesh in zip(rows, design.meshes, strict=True)}
    with ExitStack() as stack:
        page, table, values, issues, cloud = (
            stack.enter_context(staged(folder / name)) for name in OUTPUT_FILES
        )
        page.write_bytes(report_page(result, rows, design.meshes, works, points, colours, judgement).encode())
        table.write_bytes(result.as_csv().encode("utf-8-sig"))  # Excel needs the mark to read accents
        values.write_bytes(json.dumps(result.as_json(), indent=1).encode())
        issues.write_bytes(as_bcf(result, bounds))
        fields = dict(zip(("red", "green", "blue"), colours.T, strict=True))
        fields |= {"status": looks, "deviation": judgement.gaps}
        write_cloud(cloud, points + design.origin, fields, legend=POINT_LOOKS)


def _point_look(row: ElementResult) -> str:
    if row.within_tolerance is False:
        return "out of tolerance"
    return "partial" if row.status == "partial" else "built"
