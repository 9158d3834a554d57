"""Write a result: the HTML report, the tables and the coloured cloud."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import ImageColor

from ....common.files import Recogniser, staged
from ....common.html_report import is_our_page, render_page
from ...clouds.files import write_cloud
from ..alignment.search import facing_histogram
from ..design.reading import Design
from ..geometry.meshes import Mesh
from ..results import RESULT_FILE, ElementResult, Progress
from .pictures import Camera, as_png, draw_elements, draw_points

# Each with the way to know an earlier one of ours.
OUTPUT_FILES: dict[str, Recogniser] = {
    "report.html": is_our_page,
    "elements.csv": lambda content: content.startswith("guid,name,type,storey,status,".encode("utf-8-sig")),
    RESULT_FILE: lambda content: content.startswith(b'{\n "version": ') and b'"counts": {' in content,
    "coloured.laz": lambda content: content[58:67] == b"edgesmith",  # the generating software, in its header
}
COLOURS = {
    "built": "#4fae8b",
    "out of tolerance": "#8465b5",
    "late": "#d6453d",
    "missing": "#f0b84c",
    "unseen": "#c3cad3",
    "temporary": "#4a8fd9",
    "other": "#c9c2b6",
}
ELEMENT_LOOKS = ("built", "out of tolerance", "late", "missing", "unseen")
POINT_LOOKS = ("other", "built", "out of tolerance", "temporary")
MAX_STOREY_PICTURES = 16


def write_outputs(
    folder: Path,
    result: Progress,
    design: Design,
    points: np.ndarray,
    owners: np.ndarray,
    temporary: np.ndarray,
) -> None:
    """`points` are in the design's local frame, and `owners` index its meshes."""
    rows = [row for row, element in zip(result.elements, design.elements, strict=True) if element.mesh]
    by_owner = [
        POINT_LOOKS.index("out of tolerance" if row.within_tolerance is False else "built") for row in rows
    ]
    looks = np.array([*by_owner, POINT_LOOKS.index("other")], np.uint8)[owners]
    looks[temporary] = POINT_LOOKS.index("temporary")
    colours = _rgb(POINT_LOOKS)[looks]
    with ExitStack() as stack:
        report, table, values, cloud = (stack.enter_context(staged(folder / name)) for name in OUTPUT_FILES)
        report.write_bytes(_report(result, rows, design.meshes, points, colours).encode())
        table.write_bytes(result.as_csv().encode("utf-8-sig"))  # Excel needs the mark to read accents
        values.write_bytes(json.dumps(result.as_json(), indent=1).encode())
        fields = dict(zip(("red", "green", "blue"), colours.T, strict=True)) | {"status": looks}
        write_cloud(cloud, points + design.origin, fields, legend=POINT_LOOKS)


def _rgb(looks: tuple[str, ...] | list[str]) -> np.ndarray:
    return np.array([ImageColor.getrgb(COLOURS[look]) for look in looks], np.uint8)


def _look_of(row: ElementResult) -> str:
    if row.late:
        return "late"
    return "out of tolerance" if row.within_tolerance is False else row.status


def _report(
    result: Progress, rows: list[ElementResult], meshes: list[Mesh], points: np.ndarray, colours: np.ndarray
) -> str:
    whole = Mesh.joined(meshes)
    walls = np.radians(facing_histogram(whole.normals[whole.sample(5000)[1]]).argmax() / 2 % 90)
    sides = {"From the front": walls + np.radians(35), "From the back": walls + np.radians(215)}

    def draw(numbers: list[int], azimuth: float, elevation: float = 28) -> bytes:
        chosen = [meshes[number] for number in numbers]
        camera = Camera(Mesh.joined(chosen).vertices, azimuth, np.radians(elevation))
        return as_png(draw_elements(camera, chosen, _rgb([_look_of(rows[number]) for number in numbers])))

    storeys: dict[str, list[int]] = {}
    for number in sorted(range(len(rows)), key=lambda number: meshes[number].bounds[0, 2]):
        storeys.setdefault(rows[number].storey or "No storey", []).append(number)
    pictured = list(storeys.items())[:MAX_STOREY_PICTURES] if len(storeys) > 1 else []
    surroundings = np.vstack([whole.vertices + np.array([x, y, 0]) for x in (-2, 2) for y in (-2, 2)])
    return render_page(
        f"Progress on {result.date}",
        Path(__file__).with_name("report.html.in").read_text(encoding="utf-8"),
        result=result,
        files=list(dict.fromkeys(row.file for row in rows)),
        overviews=[(side, draw(list(range(len(rows))), azimuth)) for side, azimuth in sides.items()],
        storeys=[(name, draw(numbers, sides["From the front"], 50)) for name, numbers in pictured],
        scans=[
            (side, as_png(draw_points(Camera(surroundings, azimuth), points, colours)))
            for side, azimuth in sides.items()
        ],
        late=sorted((row for row in result.elements if row.late), key=lambda row: -row.days_late),
        displaced=[row for row in result.elements if row.within_tolerance is False],
        tasks=result.tasks,
        colours=COLOURS,
        look_of=_look_of,
        element_looks=ELEMENT_LOOKS,
        point_looks=POINT_LOOKS,
    )
