"""The HTML report."""

from pathlib import Path

import numpy as np

from ....common.html_report import render_page
from ..alignment.search import facing_histogram
from ..evidence.judging import Judgement
from ..geometry.meshes import Mesh
from ..quantities import Work, counted
from ..results import ElementResult, Progress
from . import colours
from .curve import curve_of
from .pictures import Camera, as_png, draw_elements, draw_points
from .plans import storey_plans

ELEVATION = np.radians(28)
MARGIN = 2.0  # metres of the scan that are shown around the design


def report_page(
    result: Progress,
    rows: list[ElementResult],
    meshes: list[Mesh],
    works: list[Work],
    points: np.ndarray,
    point_colours: np.ndarray,
    judgement: Judgement,
) -> str:
    """`rows` are those of the elements that have `meshes`."""
    whole = Mesh.joined(meshes)
    walls = np.radians((facing_histogram(whole.normals[whole.sample(5000)[1]]).argmax() / 2 + 45) % 90 - 45)
    sides = {"From the front": walls + np.radians(35), "From the back": walls + np.radians(215)}
    corners = [np.array([x, y, 0]) for x in (-MARGIN, MARGIN) for y in (-MARGIN, MARGIN)]
    surroundings = np.vstack([whole.vertices + corner for corner in corners])
    close = {side: Camera(whole.vertices, azimuth, ELEVATION) for side, azimuth in sides.items()}
    wide = {side: Camera(surroundings, azimuth, ELEVATION) for side, azimuth in sides.items()}
    looks = colours.rgb([colours.look_of(row) for row in rows])
    owned = judgement.owners >= 0
    gaps = colours.gap_colours(judgement.gaps[owned], result.tolerance)
    return render_page(
        f"Progress on {result.date}",
        Path(__file__).with_name("report.html.in").read_text(encoding="utf-8"),
        result=result,
        files=list(dict.fromkeys(row.file for row in rows)),
        overviews={side: as_png(draw_elements(camera, meshes, looks)) for side, camera in close.items()},
        deviations={side: as_png(draw_points(camera, points[owned], gaps)) for side, camera in close.items()},
        scans={side: as_png(draw_points(camera, points, point_colours)) for side, camera in wide.items()},
        plans=storey_plans(rows, meshes, walls),
        curve=curve_of(counted(works), result.history),
        late=sorted((row for row in result.elements if row.late), key=lambda row: -row.days_late),
        displaced=sorted(
            (row for row in result.elements if row.within_tolerance is False),
            key=lambda row: -(row.deviation or 0),
        ),
        tasks=result.tasks,
        colours=colours,
    )
