"""Accuracy and speed of `edgesmith progress` on simulated scans of real IFC buildings.

    python benchmarks/progress.py BIM_FOLDER [--seeds 3] [--first-seed 100] [--only NAME ...]

Each scan has a third of the elements removed, scaffolds on two sides, 1 cm of noise, and a random heading and
offset. Scans take turns: stations given, stations withheld, and stations withheld with the scan thinned.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from edgesmith.site_scan.clouds.files import write_cloud
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.geometry.meshes import Mesh, MeshIndex, dot, lengths
from edgesmith.site_scan.progress.geometry.poses import apply, pose
from edgesmith.site_scan.progress.geometry.surfels import thin
from edgesmith.site_scan.progress.simulation.surveys import Survey, simulate_survey
from edgesmith.site_scan.scenes.scanner import Scanner

BUILDINGS = {
    "house": "simple_house_4d.ifc",
    "tower": "TallBuilding.ifc",
    "apartments": "schependomlaan_*.ifc",
    "walls": "schependomlaan_XELLA-Begane_grond.ifc",
    "slabs": "schependomlaan_GEELEN*.ifc",
    "stairs": "schependomlaan_MULTICOM*.ifc",
    "beams": "bsi_beam_standard_case.ifc",
    "room": "bsi_construction_scheduling_task.ifc",
}
MODES = ("given", "withheld", "thinned")
VISIBLE_POINTS, VISIBLE_SHARE = 30, 0.03


def visibility(meshes: list[Mesh], survey: Survey, scanner: Scanner) -> tuple[np.ndarray, np.ndarray]:
    """For each element, were it there: the share of its surface in view, and the points it would give."""
    corners = survey.triangles.reshape(-1, 3)
    site = MeshIndex(Mesh(corners, np.arange(len(corners)).reshape(-1, 3)))
    stations = apply(survey.transform, survey.stations)[:, None]
    shares, counts = [], []
    for mesh in meshes:
        points, face = mesh.sample(1000)
        offsets = points - stations
        distance = lengths(offsets)
        seen = MeshIndex(mesh).clear(stations, points, 0.001) & site.clear(stations, points, 0.001)
        seen &= offsets[..., 2] > np.sin(np.radians(scanner.lowest)) * distance
        rays = distance / lengths(offsets[..., :2]).clip(min=0.1) / np.radians(scanner.step) ** 2
        density = rays * np.abs(dot(offsets, mesh.normals[face])) / distance**3
        shares.append(seen.any(axis=0).mean())
        counts.append(np.sum(density * seen) * mesh.area / len(points))
    return np.array(shares), np.array(counts)


def run_command(arguments: list[str | Path]) -> tuple[subprocess.CompletedProcess[str], float, float]:
    before, start = os.times(), time.perf_counter()
    command = [sys.executable, "-m", "edgesmith.cli", "progress", "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return done, time.perf_counter() - start, cpu


def trial(files: list[Path], seed: int, mode: str, options: argparse.Namespace, folder: Path) -> Counter[str]:
    design = read_design(files)
    meshes = [mesh.moved(design.origin) for mesh in design.meshes]
    rng = np.random.default_rng(seed)
    removed = set(rng.permutation(len(meshes))[: round(len(meshes) / 3)].tolist())
    scanner = Scanner(step=options.step)
    survey = simulate_survey(meshes, removed, rng, scanner=scanner)
    points = survey.points[thin(survey.points, 0.05)] if mode == "thinned" else survey.points
    write_cloud(folder / "scan.las", points)
    np.savetxt(folder / "stations.txt", survey.stations)
    arguments = [folder / "scan.las", *files, "--model", options.model, "-o", folder / "report"]
    arguments += ["--stations", folder / "stations.txt"] if mode == "given" else []

    tally = Counter(scans=1)
    done, wall, cpu = run_command(arguments)
    remark = ""
    if done.returncode and "--guess" in done.stderr:
        remark = f" after asking for a guess ({done.stderr.split('error: ')[-1].splitlines()[0]})"
        centre = Mesh.joined(meshes).bounds.mean(axis=0)
        error = pose(np.radians(8), centre + np.array([0.8, -0.6, 0.3])) @ pose(shift=-centre)
        np.savetxt(folder / "guess.txt", error @ survey.transform)
        done, wall, cpu = run_command([*arguments, "--guess", folder / "guess.txt"])
        tally["asked"] += 1
    if done.returncode:
        print(f"  seed {seed}, {mode}: failed: {done.stderr.strip()}")
        return tally + Counter(failed=1)

    result = json.loads(done.stdout)
    vertices = Mesh.joined(meshes).vertices
    misplaced = lengths(
        apply(np.array(result["transform"]) @ np.linalg.inv(survey.transform), vertices) - vertices
    )
    statuses = {element["guid"]: element["status"] for element in result["elements"]}
    shares, counts = visibility(meshes, survey, scanner)
    wrong = []
    for number, element in enumerate(element for element in design.elements if element.mesh):
        truth, called = "missing" if number in removed else "built", statuses[element.guid]
        if shares[number] >= VISIBLE_SHARE and counts[number] >= VISIBLE_POINTS:
            tally[f"{truth} as {called}"] += 1
            wrong += [f"{number} {element.name}: {truth} as {called}"] * (truth != called)
        else:
            tally["hidden"] += 1
            is_wrong = called not in (truth, "unseen")
            tally[f"hidden, wrongly {called}"] += is_wrong
            wrong += [f"{number} {element.name}: hidden, wrongly {called}"] * is_wrong
    print(
        f"  seed {seed}, {mode}: {len(points):,} points, within {1000 * misplaced.max():.1f} mm{remark}, "
        f"{wall:.1f} s ({cpu:.1f} s of CPU). {'; '.join(wrong)}",
        flush=True,
    )
    return tally + Counter({"worst mm": 1000 * float(misplaced.max()), "worst cpu": cpu})


def f1(tally: Counter[str], status: str, other: str) -> float:
    right = tally[f"{status} as {status}"]
    wrong = tally[f"{status} as {other}"] + tally[f"{status} as unseen"] + tally[f"{other} as {status}"]
    return 2 * right / (2 * right + wrong) if right + wrong else float("nan")


def summarise(name: str, tallies: list[Counter[str]]) -> None:
    total = sum(tallies, Counter())
    visible = sum(count for key, count in total.items() if " as " in key)
    print(
        f"| {name} | {total['scans']} | {visible} | {f1(total, 'built', 'missing'):.3f} "
        f"| {f1(total, 'missing', 'built'):.3f} | {total['hidden, wrongly missing']} of {total['hidden']} "
        f"| {max(tally['worst mm'] for tally in tallies):.0f} mm | {total['asked']} | {total['failed']} "
        f"| {max(tally['worst cpu'] for tally in tallies):.0f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=BUILDINGS, default=list(BUILDINGS))
    parser.add_argument("--step", type=float, default=0.4, help="degrees between rays")
    parser.add_argument("--model", default="zoo:pointnet")
    options = parser.parse_args()
    by_building, by_mode = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            print(name)
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                mode = MODES[(seed + list(BUILDINGS).index(name)) % len(MODES)]
                tally = trial(sorted(options.folder.glob(BUILDINGS[name])), seed, mode, options, Path(folder))
                by_building[name].append(tally)
                by_mode[f"stations {mode}"].append(tally)
    print("| | scans | visible | F1 built | F1 missing | hidden as missing | error | asked | failed | CPU |")
    everything = [tally for tallies in by_building.values() for tally in tallies]
    for name, tallies in (by_building | by_mode | {"all": everything}).items():
        summarise(name, tallies)


if __name__ == "__main__":
    main()
