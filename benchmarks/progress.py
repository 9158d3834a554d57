"""Accuracy of `edgesmith progress` on simulated scans of untidy sites.

    python benchmarks/progress.py BIM_FOLDER [--final] [--seeds 3] [--only NAME ...]

Elements are built, absent, part-built, displaced or shuttered at random, among scaffolds and clutter. Scans
have 3 to 10 mm of noise and a random heading and offset. They take turns: stations given, stations withheld,
and stations withheld with the scan thinned. Work on the method without --final, whose buildings and seeds
are kept for the published figures.
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from edgesmith import EdgesmithError, check_progress
from edgesmith.site_scan.clouds.files import write_cloud
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.evidence.verdicts import COVER_NOTES
from edgesmith.site_scan.progress.geometry.meshes import Mesh, MeshIndex, dot, lengths
from edgesmith.site_scan.progress.geometry.poses import apply, pose
from edgesmith.site_scan.progress.geometry.surfels import thin
from edgesmith.site_scan.progress.results import ElementResult
from edgesmith.site_scan.progress.simulation.authoring import author_ifc
from edgesmith.site_scan.progress.simulation.surveys import Survey, simulate_survey
from edgesmith.site_scan.scenes.scanner import Scanner
from progress_sites import Truth, clutter, frame_building, masonry_building, untidy

# A building is a pattern of files, or is generated anew from each seed.
DEVELOPMENT = {
    "house": "simple_house_4d.ifc",
    "tower": "TallBuilding.ifc",
    "FZK house": "AC20-FZK-Haus.ifc",
    "duplex": "duplex.ifc",
    "frames": frame_building,
    "flats": masonry_building,
}
FINAL = {"apartments": "schependomlaan_*.ifc", "other frames": frame_building}
FINAL_SEED = 6000
MODES = ("given", "withheld", "thinned")
VISIBLE_POINTS, VISIBLE_SHARE = 30, 0.03
STRUCTURE = ("IfcWall", "IfcSlab", "IfcRoof")


def visible(meshes: list[Mesh], truths: list[Truth], survey: Survey, scanner: Scanner) -> list[bool]:
    """For each element, whether enough of it would be in view and would return points, were it there.

    A face that lies flush in another standing element, as a rafter's does in its roof, shows nothing.
    """
    site = MeshIndex(Mesh.of_triangles(survey.triangles))
    stations = apply(survey.transform, survey.stations)[:, None]
    found = []
    for mesh, truth in zip(meshes, truths, strict=True):
        points, face = mesh.sample(500)
        offsets = points - stations
        distance = lengths(offsets)
        seen = MeshIndex(mesh).clear(stations, points, 0.001) & site.clear(stations, points, 0.001)
        seen &= offsets[..., 2] > np.sin(np.radians(scanner.lowest)) * distance
        others = [one.standing for one in truths if one is not truth and one.standing]
        if others := [other for other in others if other.surrounds(points, 0.01).any()]:
            seen &= lengths(MeshIndex(Mesh.joined(others)).closest(points)[0] - points) > 0.002
        rays = distance / lengths(offsets[..., :2]).clip(min=0.1) / np.radians(scanner.step) ** 2
        density = rays * np.abs(dot(offsets, mesh.normals[face])) / distance**3
        count = np.sum(density * seen) * mesh.area / len(points)
        found.append(bool(seen.any(axis=0).mean() >= VISIBLE_SHARE and count >= VISIBLE_POINTS))
    return found


def score(row: ElementResult, truth: Truth, is_visible: bool) -> tuple[Counter[str], str]:
    """What one element adds to the tally, and what was wrong, if anything."""
    tally, wrong = Counter(), row.status not in (truth.status, "unseen")
    if truth.status == "missing":
        tally["absent"] += 1
        tally["absent as built"] += row.status == "built"
        tally["structure as built"] += row.status == "built" and row.type.startswith(STRUCTURE)
    else:
        tally.update({"standing": 1, "standing, in formwork": row.note == COVER_NOTES["shuttered"]})
    if truth.status == "partial":
        tally.update({"part-built": 1, "part-built, called built": row.status == "built"})
    if truth.state == "shuttered":
        tally[f"shuttered: {row.status}"] += 1
    elif is_visible:
        tally[f"{truth.status} as {row.status}"] += 1
        wrong = row.status != truth.status
    else:
        tally.update({"hidden": 1, "hidden, wrong": wrong})
    if row.status == truth.status == "partial":
        is_close = abs((row.complete or 0) - truth.complete) <= 0.1
        tally.update({"partial": 1, "complete within": is_close})
        wrong = not is_close
    if row.status == truth.status == "built":
        is_close = abs((row.deviation or 0) - truth.deviation) <= 0.01
        kind = "displaced" if truth.state == "displaced" else "in place"
        tally.update({kind: 1, f"{kind} within": is_close})
        wrong = not is_close
    account = (
        f"{row.name} ({row.type}{'' if is_visible else ', hidden'}): {truth.state} {truth.detail} "
        f"{truth.complete:.2f} as {row.status} {row.complete} {row.deviation} {row.note}"
    )
    return tally, account if wrong else ""


def trial(
    building: str | Callable, seed: int, mode: str, options: argparse.Namespace, folder: Path
) -> Counter[str]:
    rng = np.random.default_rng(seed)
    if callable(building):
        files = [folder / "generated.ifc"]
        files[0].write_text(author_ifc(building(rng)).to_string(), encoding="utf-8")
    elif not (files := sorted(options.folder.glob(building))):
        raise SystemExit(f"{options.folder} has no {building}")
    design = read_design(files)
    elements = [element for element in design.elements if element.mesh]
    meshes = [mesh.moved(design.origin) for mesh in design.meshes]
    truths = untidy(elements, meshes, rng)
    scanner = Scanner(step=options.step, noise=rng.uniform(0.003, 0.01))
    standing = [truth.standing for truth in truths if truth.standing]
    survey = simulate_survey(meshes, [*standing, clutter(truths, rng)], rng, scanner=scanner)
    write_cloud(
        folder / "scan.las", survey.points[thin(survey.points, 0.05)] if mode == "thinned" else survey.points
    )
    np.savetxt(folder / "stations.txt", survey.stations)
    np.savetxt(folder / "exact.txt", survey.transform)
    given = {"stations": folder / "stations.txt"} if mode == "given" else {}
    placed = {"transform": folder / "exact.txt"} if options.exact else {}

    tally, start = Counter(scans=1), time.process_time()
    try:
        result = check_progress(folder / "scan.las", files, model=options.model, **given, **placed)
    except EdgesmithError as error:
        print(f"  seed {seed} asks for a guess: {error.cause}")
        centre = Mesh.joined(meshes).bounds.mean(axis=0)
        rough = pose(np.radians(8), centre + np.array([0.8, -0.6, 0.3])) @ pose(shift=-centre)
        np.savetxt(folder / "guess.txt", rough @ survey.transform)
        tally["asked"], start = 1, time.process_time()
        result = check_progress(
            folder / "scan.las", files, model=options.model, guess=folder / "guess.txt", **given
        )
    corners = Mesh.joined(meshes).vertices
    misplaced = lengths(apply(result.transform @ np.linalg.inv(survey.transform), corners) - corners).max()
    seconds = time.process_time() - start
    print(f"  seed {seed}, {mode}: aligned within {1000 * misplaced:.1f} mm, {seconds:.1f} CPU s", flush=True)

    rows = {row.guid: row for row in result.elements}
    for element, truth, is_visible in zip(
        elements, truths, visible(meshes, truths, survey, scanner), strict=True
    ):
        counts, account = score(rows[element.guid], truth, is_visible)
        tally += counts
        if account and options.errors:
            print(f"    {account}")
    if options.model != "none":
        np.savetxt(folder / "found.txt", result.transform)
        plain = check_progress(
            folder / "scan.las", files, model=None, transform=folder / "found.txt", **given
        )
        statuses = {row.guid: row.status for row in plain.elements}
        shuttered = [one for one, truth in zip(elements, truths, strict=True) if truth.state == "shuttered"]
        tally.update(f"shuttered, no model: {statuses[element.guid]}" for element in shuttered)
    return tally


def f1(tally: Counter[str], status: str) -> str:
    """A visible element that is called unseen counts as an error."""
    pairs = {tuple(key.split(" as ")): count for key, count in tally.items()}
    truly, called = (
        sum(
            n
            for pair, n in pairs.items()
            if len(pair) == 2 and pair[side] == status and pair[0] in ("built", "partial", "missing")
        )
        for side in (0, 1)
    )
    return f"{2 * tally[f'{status} as {status}'] / max(1, truly + called):.3f} ({truly})"


def summarise(name: str, tally: Counter[str]) -> None:
    def share(part: str, whole: str) -> str:
        return f"{tally[part]} of {tally[whole]}"

    cells = [
        name,
        tally["scans"],
        tally["asked"],
        share("absent as built", "absent"),
        tally["structure as built"],
    ]
    cells += [f1(tally, status) for status in ("built", "missing", "partial")]
    cells += [share("complete within", "partial"), share("displaced within", "displaced")]
    cells += [share("in place within", "in place"), share("hidden, wrong", "hidden")]
    print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--final", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=DEVELOPMENT | FINAL)
    parser.add_argument("--step", type=float, default=0.5, help="degrees between rays")
    parser.add_argument("--model", default="zoo:pointnet")
    parser.add_argument("--exact", action="store_true", help="give the true transform")
    parser.add_argument("--errors", action="store_true", help="list the wrong elements")
    options = parser.parse_args()
    buildings = FINAL if options.final else DEVELOPMENT
    first = options.first_seed + FINAL_SEED * options.final
    by_building, by_mode = defaultdict(Counter), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or buildings:
            print(name, flush=True)
            for seed in range(first, first + options.seeds):
                mode = MODES[seed % len(MODES)]
                tally = trial(buildings[name], seed, mode, options, Path(folder))
                by_building[name] += tally
                by_mode[f"stations {mode}"] += tally
    print(
        "| | scans | asked | absent as built | of those structure | F1 built | F1 missing | F1 partial "
        "| complete within 0.1 | displaced within 10 mm | in place within 10 mm | hidden, wrong |"
    )
    total = sum(by_building.values(), Counter())
    for name, tally in (by_building | by_mode | {"all": total}).items():
        summarise(name, tally)
    for key, count in sorted(total.items()):
        if key.startswith(("shuttered", "standing", "part-built")):
            print(key, count)


if __name__ == "__main__":
    main()
