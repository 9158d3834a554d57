"""From scans, a design and a schedule to what is built, missing and late."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.console import progress, track, warn
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite
from .alignment.several import align_all
from .design.elements import Element
from .design.reading import read_design
from .evidence.judging import judge
from .evidence.labelling import labels_of
from .evidence.verdicts import Verdict
from .geometry.ground import find_ground, width_of
from .geometry.meshes import Mesh, lengths
from .geometry.poses import pose
from .geometry.solids import solid_of
from .geometry.surfels import fit_surfels
from .previous import Earlier, last_seen, read_earlier, result_file
from .quantities import Quantity, Work, by_type, counted, quantity_of
from .report.outputs import OUTPUT_FILES, write_outputs
from .results import ElementResult, Progress
from .schedule.dates import DateOrder
from .schedule.planning import make_plan, read_mapping
from .schedule.reading import read_schedule
from .survey.merging import merge
from .survey.pose_files import read_stations, read_transform
from .survey.scans import read_scan

File = str | Path
# These arrive whole, so they are never partial.
ONE_PIECE = {
    "IfcWindow",
    "IfcDoor",
    "IfcPlate",
    "IfcFurnishingElement",
    "IfcGeographicElement",
    "IfcDistributionElement",
}


def check_progress(
    scan: File | Sequence[File],
    designs: File | Sequence[File],
    *,
    schedule: File | None = None,
    mapping: File | None = None,
    date: datetime.date | None = None,
    date_order: DateOrder | None = None,
    stations: File | None = None,
    guess: File | None = None,
    transform: File | None = None,
    units: str | None = None,
    tolerance: float = 0.05,
    previous: File | Sequence[File] | None = None,
    model: File | None = "zoo:pointnet",
    output: File | None = None,
    force: bool = False,
) -> Progress:
    """Compare one day's scans with the design. `output` is a folder for the report, tables and cloud."""
    scan_files, design_files = _paths(scan), _paths(designs)
    earlier_files = [result_file(path) for path in _paths(previous)]
    if not scan_files or not design_files:
        raise EdgesmithError("A scan and a design are both needed.", "Give at least one file of each.")
    if guess and transform:
        raise EdgesmithError("Both --guess and --transform are given.", "Give one: rough, or exact.")
    if not 0 < tolerance < 1:
        raise EdgesmithError(f"A tolerance of {tolerance:g} m is not usable.", "Give metres, such as 0.02.")
    if output:
        inputs = [*scan_files, *design_files, *earlier_files, schedule, mapping, stations, guess, transform]
        _check_output(Path(output), inputs, force)

    # The small files come first, so that a mistake in one shows at once.
    date = date or datetime.date.today()
    rough, exact = (read_transform(Path(path)) if path else None for path in (guess, transform))
    positions = read_stations(Path(stations)) if stations else None
    tasks = read_schedule(Path(schedule), date_order) if schedule else []
    rules = read_mapping(Path(mapping)) if mapping else []
    has_properties = any(item.selector.property for item in (*tasks, *rules))
    design = read_design(design_files, properties=has_properties, schedule=not schedule)
    plan = make_plan(tasks or design.tasks, rules, design.elements, schedule)
    earlier = read_earlier(earlier_files, {element.guid for element in design.elements}, date)

    scans = [read_scan(path, units) for path in scan_files]
    with progress("Aligning"):
        alignments = align_all(scans, design, rough, exact)
    whole = Mesh.joined(design.meshes)
    to_local = [pose(shift=-design.origin) @ alignment.transform for alignment in alignments]
    survey = merge(scans, to_local, whole.bounds, positions)

    meshed = [element for element in design.elements if element.mesh]
    solids = [solid_of(mesh) for mesh in track(design.meshes, "Preparing elements", len(meshed))]
    with progress("Comparing"):
        surfels = fit_surfels(survey.points)
        ground = find_ground(surfels, width_of(whole.sample(20_000)[0]))
    labels = labels_of(survey.points, model)
    one_piece = {number for number, element in enumerate(meshed) if ONE_PIECE & set(element.kinds)}
    judgement = judge(solids, surfels, ground, labels, survey.stations, survey.returns, one_piece)
    if not len(judgement.viewpoints):
        warn("The scan does not show where the scanner stood, so nothing is called missing. Give --stations.")

    verdicts = {element.guid: verdict for element, verdict in zip(meshed, judgement.verdicts, strict=True)}
    volumes = {element.guid: solid.volume for element, solid in zip(meshed, solids, strict=True)}
    works = [
        Work(element.guid, element.kinds[0], volumes.get(element.guid, 0.0), plan.due.get(element.guid))
        for element in design.elements
    ]
    before, unmeshed = last_seen(earlier), Verdict("unseen", note="failed to mesh")
    rows = [
        _row(element, work, verdicts.get(work.guid, unmeshed), before.get(work.guid), date, tolerance)
        for element, work in zip(design.elements, works, strict=True)
    ]
    complete = {row.guid: row.complete for row in rows}
    temporary = labels.temporary & (judgement.owners < 0)
    result = Progress(
        date=date,
        elements=rows,
        transform=alignments[0].transform,
        alignment=alignments[0].method,
        residual=round(max(alignment.residual for alignment in alignments), 5),
        units=alignments[0].units,
        tolerance=tolerance,
        stations=judgement.viewpoints + design.origin,
        stations_inferred=survey.stations is None,
        points={
            "read": sum(one.count for one in scans),
            "invalid": sum(one.invalid for one in scans),
            "compared": len(surfels),
            "on_design": int(np.sum(judgement.owners >= 0)),
            "temporary": int(temporary.sum()),
        },
        left_out={
            "failed_to_mesh": len(design.elements) - len(meshed),
            "without_geometry": design.without_geometry,
            "repeated_guids": design.repeated,
        },
        unmatched_tasks=[task.name for task in plan.unmatched_tasks],
        scan=", ".join(path.name for path in scan_files),
        transforms=[alignment.transform for alignment in alignments],
        quantities=by_type(counted(works), complete, date),
        history=_history(counted(works), earlier, complete, date),
    )
    if output:
        with progress("Writing the report"):
            write_outputs(Path(output), result, design, works, survey.points, judgement, temporary)
    return result


def _paths(files: File | Sequence[File] | None) -> list[Path]:
    files = [files] if isinstance(files, str | Path) else files or []
    return list(dict.fromkeys(map(Path, files)))


def _check_output(folder: Path, inputs: Sequence[File | None], force: bool) -> None:
    if folder.is_file() or folder.suffix.lower() in (".html", ".csv", ".json"):
        raise EdgesmithError(f"{folder} is not a folder.", f"Name a folder for {', '.join(OUTPUT_FILES)}.")
    for name, is_ours in OUTPUT_FILES.items():
        refuse_overwrite(folder / name, inputs)
        protect_users_file(folder / name, force, is_ours)


def _history(
    works: list[Work], earlier: list[Earlier], complete: dict[str, float | None], today: datetime.date
) -> dict[datetime.date, Quantity]:
    """Every date is set against today's schedule."""
    history = {
        day: replace(quantity_of(works, {}, day), actual=actual, unseen=unseen)
        for one in earlier
        for day, (actual, unseen) in one.history.items()
    }
    for count, one in enumerate(earlier, 1):
        if one.date:
            history[one.date] = quantity_of(works, last_seen(earlier[:count]), one.date)
    history[today] = quantity_of(works, complete, today)
    return dict(sorted(history.items()))


def _row(
    element: Element,
    work: Work,
    verdict: Verdict,
    before: float | None,
    date: datetime.date,
    tolerance: float,
) -> ElementResult:
    is_behind = verdict.status in ("missing", "partial")
    if before and verdict.status == "unseen":
        status = "built" if before == 1 else "partial"
        verdict = Verdict(status, before, seen=verdict.seen, note="seen earlier")
    elif before == 1 and is_behind:
        verdict = replace(verdict, note="; ".join(filter(None, (verdict.note, "was built earlier"))))
    due = work.task.finish if work.task else None
    days_late = max(0, (date - due).days) if due and is_behind else 0
    found = verdict.deviation
    deviation = round(float(lengths(found.vector)), 3) if found else None
    return ElementResult(
        guid=element.guid,
        name=element.name,
        type=element.kinds[0],
        storey=element.storey,
        file=element.file,
        status=verdict.status,
        late=days_late > 0,
        days_late=days_late,
        task=work.task.name if work.task else None,
        due=due,
        coverage=_rounded(verdict.coverage),
        seen=round(verdict.seen, 3),
        offset=_rounded(found.offset if found else None),
        within_tolerance=None if deviation is None else deviation <= tolerance,
        note=verdict.note,
        parts=element.parts,
        complete=_rounded(verdict.complete),
        deviation=deviation,
        direction=tuple((found.vector / lengths(found.vector)).round(2) + 0.0)
        if found and deviation
        else None,
        plumb=_rounded(found.plumb if found else None),
        volume=round(work.volume, 4),
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
