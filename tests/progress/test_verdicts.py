import numpy as np
import pytest
import trimesh
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.evidence.verdicts import judge
from edgesmith.site_scan.progress.geometry.ground import find_ground
from edgesmith.site_scan.progress.geometry.meshes import Mesh, lengths
from edgesmith.site_scan.progress.geometry.poses import apply
from edgesmith.site_scan.progress.geometry.surfels import fit_surfels, thin
from edgesmith.site_scan.progress.simulation.surveys import simulate_survey
from edgesmith.site_scan.scenes.scaffolds import scaffold_along
from edgesmith.site_scan.scenes.scanner import Scanner, simulate_scan

STATIONS = np.array([[3, -5, 1.6], [-3, -4, 1.6]])
GROUND = (-8, 14, -9, 10, -0.3, 0)
# The scanner stands south of the front wall.
ELEMENTS = {
    "front": (0, 6, 0, 0.2, 0, 3),
    "side": (0, 0.2, 0.2, 4, 0, 3),
    "behind": (2, 5, 2, 2.1, 0, 2.5),
    "floor": (0, 6, 0, 4, 3, 3.2),
    "upper": (0, 6, 0, 0.2, 3.2, 5.5),
    "paving": (0, 5, -3, -1.5, 0, 0.1),
    "buried": (0, 6, -1, 0.5, -0.9, -0.4),
    "post": (8, 8.3, -1, -0.7, 0, 2.5),
}


def box(sides):
    shape = trimesh.creation.box(bounds=np.reshape(sides, (3, 2)).T)
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


def findings(standing, stations=STATIONS, labelled=False, thinned=False, design=ELEMENTS, highest=90):
    rng = np.random.default_rng(3)
    site = Mesh.joined([box(sides) for sides in [GROUND, *standing]])
    scaffold = scaffold_along(rng, (0, 0, 0), (6, 0, 0), 4).triangles
    triangles = np.concatenate([site.vertices[site.faces], scaffold])
    points = simulate_scan(triangles, STATIONS, Scanner(step=0.7, highest=highest), rng).points
    points = points[thin(points, 0.12)] if thinned else points
    scan = fit_surfels(points[thin(points, 0.04)])
    meshes = [box(sides) for sides in design.values()]
    returns = rng.permutation(points)
    found = judge(meshes, scan, find_ground(scan, 10), np.full(len(scan), labelled), stations, returns)
    return dict(zip(design, found.verdicts, strict=True)), found.viewpoints


def statuses(verdicts):
    return {name: verdict.status for name, verdict in verdicts.items()}


STANDING = [ELEMENTS[name] for name in ("front", "side", "behind", "upper", "buried")]
EXPECTED = {
    **dict.fromkeys(("front", "side", "upper"), "built"),
    **dict.fromkeys(("floor", "paving", "post"), "missing"),
    **dict.fromkeys(("behind", "buried"), "unseen"),
}


def test_walls_on_its_edge_and_ground_below_do_not_make_a_floor():
    verdicts, _ = findings(STANDING)
    assert statuses(verdicts) == EXPECTED
    assert verdicts["front"].coverage > 0.9
    assert verdicts["front"].offset < 0.005


def test_the_stations_are_recovered_from_the_density():
    verdicts, viewpoints = findings(STANDING, stations=None)
    assert statuses(verdicts) == EXPECTED
    assert lengths(STATIONS[:, None] - viewpoints).min(axis=1).max() < 0.4


def test_what_is_hidden_stays_unseen_in_a_thinned_scan_without_stations():
    found = statuses(findings(STANDING, stations=None, thinned=True)[0])
    assert [found[name] for name in ("front", "post", "behind", "buried")] == [
        "built",
        "missing",
        "unseen",
        "unseen",
    ]


def test_a_network_that_calls_everything_temporary_changes_nothing():
    assert statuses(findings(STANDING, labelled=True)[0]) == EXPECTED


def test_what_is_above_the_field_of_view_is_unseen():
    found = statuses(findings([ELEMENTS["front"], ELEMENTS["upper"]], highest=5)[0])
    assert (found["front"], found["upper"]) == ("built", "unseen")


def test_a_container_hides_a_post():
    assert findings([*STANDING, (5.5, 7.5, -4, -0.5, 0, 3)])[0]["post"].status == "unseen"


@pytest.mark.parametrize("shift", [0.02, -0.07, 0.13])
def test_a_wall_beside_its_place_is_built_with_its_offset(shift):
    verdict = findings([(0, 6, shift, 0.2 + shift, 0, 3), ELEMENTS["side"]])[0]["front"]
    assert verdict.status == "built"
    assert verdict.offset == pytest.approx(abs(shift), abs=0.008)


@pytest.mark.parametrize("stations", [STATIONS, None])
def test_a_wall_that_is_barely_begun_is_missing_with_its_coverage(stations):
    verdict = findings([(0, 6, 0, 0.2, 0, 0.9), ELEMENTS["side"], ELEMENTS["upper"]], stations)[0]["front"]
    assert verdict.status == "missing"
    assert verdict.coverage == pytest.approx(0.3, abs=0.12)


def test_an_element_drawn_twice_is_built_twice():
    verdicts, _ = findings(STANDING, design=ELEMENTS | {"copy": ELEMENTS["front"]})
    assert (verdicts["front"].status, verdicts["copy"].status) == ("built", "built")


def test_a_wall_seen_only_where_a_missing_one_should_touch_it_is_built():
    wings = {"left": (-3, 2, 2, 2.2, 0, 3), "right": (2.4, 8, 2, 2.2, 0, 3), "over": (2, 2.4, 2, 2.2, 2.5, 3)}
    design = wings | {"spur": (2, 2.4, -1.5, 2, 0, 2.5), "inner": (2, 2.4, 2, 6, 0, 2.5)}
    verdicts, _ = findings([*wings.values(), design["inner"]], design=design)
    assert (verdicts["spur"].status, verdicts["inner"].status) == ("missing", "built")


def test_one_guessed_viewpoint_cannot_make_a_hidden_element_missing(real_data):
    design = read_design([real_data / "bim/TallBuilding.ifc"])
    meshes, rng = design.meshes, np.random.default_rng(0)
    removed = set(rng.permutation(len(meshes))[:18].tolist())
    survey = simulate_survey(
        [mesh.moved(design.origin) for mesh in meshes], removed, rng, 2, 0, Scanner(step=0.5)
    )
    points = apply(survey.transform, survey.points) - design.origin
    scan = fit_surfels(points[thin(points, 0.08)])
    found = judge(
        meshes, scan, find_ground(scan, 12), np.zeros(len(scan), bool), None, scan.shuffled().points
    )
    missing = {number for number, verdict in enumerate(found.verdicts) if verdict.status == "missing"}
    assert len(missing) > 3
    assert missing <= removed
