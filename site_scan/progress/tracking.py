"""From a scan, a design and a schedule to what is built, missing and late."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...common.console import note, progress, warn
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite
from ..segmentation.labelling import label_points
from .alignment.placing import align
from .design.elements import Element
from .design.reading import Design, read_design
from .evidence.verdicts import Verdict, judge
from .geometry.ground import find_ground, width_of
from .geometry.meshes import Mesh, lengths
from .geometry.poses import apply, pose
from .geometry.surfels import NEIGHBOURS, fit_surfels, nearest, thin, tree_of
from .report.outputs import OUTPUT_FILES, write_outputs
from .results import ElementResult, Progress, read_previous, result_file
from .schedule.dates import DateOrder
from .schedule.planning import Plan, Rule, join, read_mapping
from .schedule.reading import read_schedule
from .schedule.tasks import Task
from .survey.pose_files import read_stations, read_transform
from .survey.scans import Scan, read_scan

LABEL_VOXEL = 0.08
MIN_CONFIDENCE = 0.6
MAX_STATION_DISTANCE = 300.0


def check_progress(
    scan: Path,
    designs: Sequence[Path],
    *,
    schedule: Path | None = None,
    mapping: Path | None = None,
    date: datetime.date | None = None,
    date_order: DateOrder | None = None,
    stations: Path | None = None,
    guess: Path | None = None,
    transform: Path | None = None,
    units: str | None = None,
    tolerance: float = 0.05,
    previous: Path | None = None,
    model: str | Path | None = "zoo:pointnet",
    output: Path | None = None,
    force: bool = False,
) -> Progress:
    """Compare a scan with the design. `output` is a folder for the report, the tables and the cloud."""
    if guess and transform:
        raise EdgesmithError("Both --guess and --transform are given.", "Give one: rough, or exact.")
    if not 0 < tolerance < 1:
        raise EdgesmithError(f"A tolerance of {tolerance:g} m is not usable.", "Give metres, such as 0.02.")
    previous = result_file(previous) if previous else None
    if output:
        _check_output(
            output, [scan, *designs, schedule, mapping, stations, guess, transform, previous], force
        )

    # The small files come first, so that a mistake in one shows at once.
    date = date or datetime.date.today()
    rough, exact = (read_transform(path) if path else None for path in (guess, transform))
    positions = read_stations(stations) if stations else None
    tasks = read_schedule(schedule, date_order) if schedule else []
    rules = read_mapping(mapping) if mapping else []
    design = read_design(
        designs, properties=any(item.selector.property for item in (*tasks, *rules)), schedule=not schedule
    )
    plan = _plan(tasks or design.tasks, rules, design, schedule)
    was_built = _built_before(previous, design, date) if previous else set()

    cloud = read_scan(scan, units)
    with progress("Aligning"):
        alignment = align(cloud, design, rough, exact)
    to_local = pose(shift=-design.origin) @ alignment.transform
    whole = Mesh.joined(design.meshes)
    points = cloud.thinned(to_local, whole.bounds)
    if len(points) < NEIGHBOURS:
        raise EdgesmithError(f"{scan} has only {len(points)} points near the design.", "Use a denser scan.")
    positions = _local_stations(cloud, positions, to_local, points)
    with progress("Comparing"):
        surfels = fit_surfels(points)
        ground = find_ground(surfels, width_of(whole.sample(20_000)[0]))
    temporary = _temporary(points, model) if model else np.zeros(len(points), bool)
    findings = judge(
        design.meshes, surfels, ground, temporary, positions, apply(to_local, cloud.random_points())
    )
    if not len(findings.viewpoints):
        warn("The scan does not show where the scanner stood, so nothing is called missing. Give --stations.")

    verdicts = iter(findings.verdicts)
    temporary &= findings.owners < 0
    result = Progress(
        date=date,
        elements=[
            _element_result(
                element, next(verdicts) if element.mesh else None, plan, was_built, date, tolerance
            )
            for element in design.elements
        ],
        transform=alignment.transform,
        alignment=alignment.method,
        residual=round(alignment.residual, 5),
        units=alignment.units,
        tolerance=tolerance,
        stations=findings.viewpoints + design.origin,
        stations_inferred=positions is None,
        points={
            "read": cloud.count,
            "invalid": cloud.invalid,
            "compared": len(points),
            "on_design": int(np.sum(findings.owners >= 0)),
            "temporary": int(temporary.sum()),
        },
        left_out={
            "failed_to_mesh": len(design.elements) - len(design.meshes),
            "without_geometry": design.without_geometry,
            "repeated_guids": design.repeated,
        },
        unmatched_tasks=[task.name for task in plan.unmatched_tasks],
        scan=scan.name,
    )
    if output:
        with progress("Writing the report"):
            write_outputs(output, result, design, points, findings.owners, temporary)
    return result


def _check_output(folder: Path, inputs: list[Path | None], force: bool) -> None:
    if folder.is_file() or folder.suffix.lower() in (".html", ".csv", ".json"):
        raise EdgesmithError(f"{folder} is not a folder.", f"Name a folder for {', '.join(OUTPUT_FILES)}.")
    for name, is_ours in OUTPUT_FILES.items():
        refuse_overwrite(folder / name, inputs)
        protect_users_file(folder / name, force, is_ours)


def _plan(tasks: list[Task], rules: list[Rule], design: Design, schedule: Path | None) -> Plan:
    if rules and not tasks:
        raise EdgesmithError("There is a --mapping, but the design holds no schedule.", "Give --schedule.")
    plan = join(tasks, rules, design.elements)
    if schedule and not plan.due:
        storeys = ", ".join(sorted({element.storey for element in design.elements} - {""})) or "none"
        types = ", ".join(sorted({element.kinds[0] for element in design.elements}))
        raise EdgesmithError(
            f"None of the {len(tasks)} tasks in {schedule} matches an element, so nothing could be late.",
            "Give --mapping: a CSV with a column task, and any of storey, type, element and property.\n"
            f"Storeys: {storeys}\nTypes: {types}",
        )
    if plan.unmatched_tasks:
        names = ", ".join(repr(task.name) for task in plan.unmatched_tasks[:3])
        more = ", ..." * (len(plan.unmatched_tasks) > 3)
        warn(f"{len(plan.unmatched_tasks)} of {len(tasks)} tasks match no element: {names}{more}")
    return plan


def _built_before(path: Path, design: Design, date: datetime.date) -> set[str]:
    statuses, day = read_previous(path)
    if day and day > date:
        raise EdgesmithError(f"{path} is from {day}, which is after {date}.", "Check --date and --previous.")
    unknown = statuses.keys() - {element.guid for element in design.elements}
    if len(unknown) == len(statuses):
        raise EdgesmithError(f"{path} has none of this design's elements.", "Give this building's result.")
    if unknown:
        note(f"{len(unknown)} elements of {path.name} are no longer in the design.")
    return {guid for guid, status in statuses.items() if status == "built"}


def _local_stations(
    scan: Scan, given: np.ndarray | None, to_local: np.ndarray, points: np.ndarray
) -> np.ndarray | None:
    if given is None:
        stored = scan.stations()
        return None if stored is None else apply(to_local, stored)
    stations = apply(to_local, given)
    bounds = np.quantile(points, [0.001, 0.999], axis=0)
    if lengths(stations - stations.clip(*bounds)).min() > MAX_STATION_DISTANCE:
        raise EdgesmithError(
            f"No station is within {MAX_STATION_DISTANCE:g} m of the scan.",
            f"Give --stations in the coordinates and unit of {scan.path.name}.",
        )
    return stations


def _temporary(points: np.ndarray, model: str | Path) -> np.ndarray:
    """Scaffolds, machines and stores, by the network's labels."""
    few = points[thin(points, LABEL_VOXEL)]
    labels = label_points(few, model)
    return (labels.temporary & (labels.confidence > MIN_CONFIDENCE))[nearest(tree_of(few), points, np.inf)[1]]


def _element_result(
    element: Element,
    verdict: Verdict | None,
    plan: Plan,
    was_built: set[str],
    date: datetime.date,
    tolerance: float,
) -> ElementResult:
    remark = "" if verdict else "failed to mesh"
    verdict = verdict or Verdict("unseen", None, 0.0, None)
    status = verdict.status
    if element.guid in was_built and status == "unseen":
        status, remark = "built", "seen earlier"
    elif element.guid in was_built and status == "missing":
        remark = "was built earlier"
    task = plan.due.get(element.guid)
    due = task.finish if task else None
    days_late = max(0, (date - due).days) if due and status == "missing" else 0
    return ElementResult(
        guid=element.guid,
        name=element.name,
        type=element.kinds[0],
        storey=element.storey,
        file=element.file,
        status=status,
        late=days_late > 0,
        days_late=days_late,
        task=task.name if task else None,
        due=due,
        coverage=None if verdict.coverage is None else round(verdict.coverage, 3),
        seen=round(verdict.seen, 3),
        offset=None if verdict.offset is None else round(verdict.offset, 3),
        within_tolerance=None if verdict.offset is None else verdict.offset <= tolerance,
        note=remark,
        parts=element.parts,
    )
