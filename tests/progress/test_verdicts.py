import numpy as np
import pytest
import trimesh
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.evidence.formwork import Labels
from edgesmith.site_scan.progress.evidence.judging import judge
from edgesmith.site_scan.progress.geometry.ground import find_ground
from edgesmith.site_scan.progress.geometry.meshes import Mesh, MeshIndex, lengths
from edgesmith.site_scan.progress.geometry.poses import apply
from edgesmith.site_scan.progress.geometry.solids import solid_of
from edgesmith.site_scan.progress.geometry.surfels import fit_surfels, thin
from edgesmith.site_scan.progress.simulation import works
from edgesmith.site_scan.progress.simulation.surveys import simulate_survey
from edgesmith.site_scan.scenes.scaffolds import scaffold_along
from edgesmith.site_scan.scenes.scanner import Scanner, simulate_scan

STATIONS = np.array([[3, -5, 1.6], [-3, -4, 1.6]])
ALL_ROUND = np.array([*STATIONS, [3, 1.3, 1.6]])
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


def solid(shape):
    return solid_of(shape if isinstance(shape, Mesh) else box(shape))


def findings(
    standing,
    stations=STATIONS,
    labelled=False,
    thinned=0.0,
    design=ELEMENTS,
    highest=90,
    step=0.7,
    scanned_from=STATIONS,
):
    """`labelled` is whether the network calls every point temporary, or the meshes that it calls formwork."""
    rng = np.random.default_rng(3)
    site = Mesh.joined([one if isinstance(one, Mesh) else box(one) for one in [GROUND, *standing]])
    scaffold = scaffold_along(rng, (0, -0.3, 0), (6, -0.3, 0), 4).triangles
    triangles = np.concatenate([site.vertices[site.faces], scaffold])
    points = simulate_scan(triangles, scanned_from, Scanner(step=step, highest=highest), rng).points
    points = points[thin(points, thinned)] if thinned else points
    scan = fit_surfels(points[thin(points, 0.04)])
    if isinstance(labelled, Mesh):
        marked = lengths(MeshIndex(labelled).closest(scan.points)[0] - scan.points) < 0.03
    else:
        marked = np.full(len(scan), labelled)
    solids, returns = [solid(sides) for sides in design.values()], rng.permutation(points)
    found = judge(solids, scan, find_ground(scan, 10), Labels(marked, marked), stations, returns)
    return dict(zip(design, found.verdicts, strict=True)), found.viewpoints


def all_round(standing, **options):
    """Scanned from behind the front wall too."""
    return findings(standing, ALL_ROUND, scanned_from=ALL_ROUND, **options)[0]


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
    assert verdicts["front"].deviation.offset < 0.005


@pytest.mark.parametrize("stations", [STATIONS, None])
def test_the_shutter_of_the_wall_behind_is_not_a_displaced_wall(stations):
    design = {"front": (0, 6, 0, 0.214, 0, 3), "leaf": (0, 6, 0.256, 0.47, 0, 3), "upper": ELEMENTS["upper"]}
    verdicts, _ = findings([(0, 6, 0.192, 0.53, 0, 3), ELEMENTS["upper"]], stations, design=design)
    assert statuses(verdicts) == {"front": "unseen", "leaf": "unseen", "upper": "built"}


def test_a_stud_of_a_shutter_is_not_the_post_in_its_wall():
    shutters = works.shutters(solid(ELEMENTS["front"]), "timber", np.random.default_rng(0))
    design = {name: ELEMENTS[name] for name in ("front", "upper")} | {"post": (2.82, 2.87, -0.124, 0.2, 0, 3)}
    assert findings([shutters, ELEMENTS["upper"]], design=design)[0]["post"].status == "unseen"


def test_the_stations_are_recovered_from_the_density():
    verdicts, viewpoints = findings(STANDING, stations=None)
    assert statuses(verdicts) == EXPECTED
    assert lengths(STATIONS[:, None] - viewpoints).min(axis=1).max() < 0.5


@pytest.mark.parametrize("step", [0.7, 0.3])  # the finer scan is even all over, once it is thinned
def test_what_is_hidden_stays_unseen_in_a_thinned_scan_without_stations(step):
    found = statuses(findings(STANDING, stations=None, thinned=0.12, step=step)[0])
    assert [found[name] for name in ("front", "post", "behind", "buried")] == [
        "built",
        "missing",
        "unseen",
        "unseen",
    ]


def test_the_stations_are_recovered_from_a_thinned_scan():
    verdicts, viewpoints = findings(STANDING, stations=None, thinned=0.06)
    assert statuses(verdicts) == EXPECTED
    assert lengths(STATIONS[:, None] - viewpoints).min(axis=1).max() < 0.5


def test_a_network_that_calls_everything_temporary_changes_nothing():
    assert statuses(findings(STANDING, labelled=True)[0]) == EXPECTED


def test_what_is_above_the_field_of_view_is_unseen():
    found = findings([ELEMENTS["front"], ELEMENTS["upper"]], highest=5)[0]
    assert (found["front"].note, found["upper"].status) == ("only its foot was seen", "unseen")


def test_a_container_hides_a_post():
    assert findings([*STANDING, (5.5, 7.5, -4, -0.5, 0, 3)])[0]["post"].status == "unseen"


@pytest.mark.parametrize("shift", [0.02, -0.07, 0.13])
def test_a_wall_beside_its_place_is_built_with_its_offset(shift):
    verdict = findings([(0, 6, shift, 0.2 + shift, 0, 3), ELEMENTS["side"]])[0]["front"]
    assert verdict.status == "built"
    assert verdict.deviation.offset == pytest.approx(abs(shift), abs=0.008)


@pytest.mark.parametrize("stations", [STATIONS, None])
def test_a_wall_that_is_begun_is_partial(stations):
    verdict = findings([(0, 6, 0, 0.2, 0, 0.9), ELEMENTS["side"], ELEMENTS["upper"]], stations)[0]["front"]
    assert verdict.status == "partial"
    assert verdict.complete == pytest.approx(0.3, abs=0.07)


def test_a_wall_with_only_the_sky_above_it_is_partial():
    verdict = findings([(0, 6, 0, 0.2, 0, 2.1), ELEMENTS["side"]])[0]["front"]
    assert (verdict.status, verdict.complete) == ("partial", pytest.approx(0.7, abs=0.07))


SCREEN = (-1, 7, -1.6, -1.5, 1.95, 4)  # hides the front wall from 2.1 m up


@pytest.mark.parametrize("height", [2.3, 3])
def test_a_wall_whose_top_is_hidden_is_not_called_built(height):
    verdict = findings([(0, 6, 0, 0.2, 0, height), SCREEN])[0]["front"]
    assert (verdict.status, verdict.note) == ("unseen", "only its foot was seen")


def test_a_wall_goes_on_behind_the_ceiling_that_it_meets():
    design = {
        "front": ELEMENTS["front"],
        "ceiling": (-1, 7, -2, 0, 2.2, 2.25),
        "fascia": (-1, 7, -2.1, -2, 2.2, 4),
    }
    assert findings(list(design.values()), design=design)[0]["front"].status == "built"


def test_a_wall_may_have_stopped_at_a_ceiling_that_is_half_way_up():
    design = {"ceiling": (-1, 7, -2, 0, 2.2, 2.25), "fascia": (-1, 7, -2.1, -2, 2.2, 8)}
    standing = [*design.values(), (0, 6, 0, 0.2, 0, 2.25)]
    assert findings(standing, design=design | {"front": (0, 6, 0, 0.2, 0, 5)})[0]["front"].status != "built"


def test_a_floor_whose_edge_shows_all_along_is_built():
    floor, screen = (0, 6, 0, 4, 3, 3.4), (3, 9, -0.2, -0.1, 0, 2.95)
    station = np.array([[3.0, -5, 1.6]])
    verdicts, _ = findings([floor, screen], station, design={"floor": floor}, step=0.4, scanned_from=station)
    assert verdicts["floor"].status == "built"


def test_a_beam_in_the_face_of_a_begun_wall_does_not_finish_it():
    verdict = findings([(0, 6, 0, 0.2, 0, 1.5), (0, 6, 0, 0.2, 2.8, 3), ELEMENTS["side"]])[0]["front"]
    assert (verdict.status, verdict.complete) == ("partial", pytest.approx(0.5, abs=0.1))


def test_a_floor_whose_far_half_is_hidden_is_not_called_built():
    floor, hoarding = (0, 6, 0, 4, 3, 3.2), (3, 9, -1.6, -1.5, 0, 4)
    station = np.array([[3.0, -5, 1.6]])
    verdicts, _ = findings([(0, 3.5, *floor[2:]), hoarding], station, scanned_from=station)
    assert verdicts["floor"].status == "unseen"


def test_a_wall_moved_back_by_more_than_its_thickness_is_not_missing():
    verdicts, _ = findings([(0, 6, 0.13, 0.23, 0, 3)], design={"front": (0, 6, 0, 0.1, 0, 3)})
    assert verdicts["front"].status != "missing"


@pytest.mark.parametrize("fault", ["shift", "lean"])
def test_a_column_between_two_walls_shows_how_far_it_is_off(fault):
    walls = {"left": (0, 2.8, 0, 0.2, 0, 3), "right": (3.16, 6, 0, 0.2, 0, 3)}
    column = (2.8, 3.16, -0.08, 0.28, 0, 3)
    moved = box(column).vertices
    moved[:, 0] += 0.08 * (moved[:, 2] / 3 if fault == "lean" else 1)
    verdicts, _ = findings(
        [*walls.values(), Mesh(moved, box(column).faces)], design=walls | {"column": column}, step=0.3
    )
    np.testing.assert_allclose(verdicts["column"].deviation.vector, [0.08, 0, 0], atol=0.01)


def test_an_opening_that_the_design_lacks_does_not_make_a_wall_partial():
    wall = [(0, 2, 0, 0.2, 0, 3), (2, 4, 0, 0.2, 2.2, 3), (4, 6, 0, 0.2, 0, 3)]
    assert findings([*wall, ELEMENTS["side"]])[0]["front"].status == "built"


@pytest.mark.parametrize(
    ("fault", "metres", "plumb"), [("lean", 0.09, 0.09), ("twist", 0.08, 0), ("shift", -0.19, 0)]
)
def test_the_deviation_is_the_largest_distance(fault, metres, plumb):
    wall = works.out_of_place(solid(ELEMENTS["front"]), **{fault: metres})
    deviation = all_round([wall, ELEMENTS["side"]])["front"].deviation
    np.testing.assert_allclose(np.abs(deviation.vector), [0, abs(metres), 0], atol=0.008)
    assert deviation.plumb == pytest.approx(plumb, abs=0.008)


def test_a_column_that_is_off_diagonally():
    deviation = findings([*STANDING, (8.05, 8.35, -1.05, -0.75, 0, 2.5)])[0]["post"].deviation
    np.testing.assert_allclose(deviation.vector, [0.05, -0.05, 0], atol=0.01)


@pytest.mark.parametrize("kind", works.SHUTTERS)
def test_a_shuttered_wall_is_not_built(kind, rng):
    formwork = works.shutters(solid(ELEMENTS["front"]), kind, rng)
    assert all_round([formwork, ELEMENTS["side"]])["front"].status in ("missing", "unseen")


def test_the_network_tells_formwork_from_any_other_cover(rng):
    formwork = works.shutters(solid(ELEMENTS["front"]), "timber", rng)
    verdict = findings([formwork, ELEMENTS["side"]], labelled=formwork)[0]["front"]
    assert (verdict.status, verdict.note) == ("missing", "in formwork")


def test_a_leaning_wall_is_not_formwork_whatever_the_network_says():
    wall = box(ELEMENTS["front"])
    wall = Mesh(wall.vertices - np.outer(wall.vertices[:, 2] / 3, [0, 0.07, 0]), wall.faces)
    verdict = findings([wall], labelled=True)[0]["front"]
    assert (verdict.status, verdict.deviation.plumb) == ("built", pytest.approx(0.07, abs=0.01))


def test_a_board_across_an_opening_is_not_its_window():
    frame = [(2, 2.1, 0, 0.2, 1, 2.5), (3.4, 3.5, 0, 0.2, 1, 2.5), (2.1, 3.4, 0.09, 0.11, 1, 2.5)]
    design = {"window": Mesh.joined([box(part) for part in frame])}
    assert findings([(0, 6, 0.05, 0.07, 0, 3)], design=design)[0]["window"].status != "built"
    assert findings(frame, design=design)[0]["window"].status == "built"


@pytest.mark.parametrize("has_joists", [True, False])
def test_a_deck_is_not_a_floor(has_joists, rng):
    deck = works.deck(solid(ELEMENTS["floor"]), 0, rng, has_joists)
    assert all_round([deck, ELEMENTS["front"], ELEMENTS["side"]])["floor"].status in ("missing", "unseen")


def test_a_sheet_right_in_the_soffit_is_not_a_floor():
    assert all_round([(0, 6, 0, 4, 3, 3.01), ELEMENTS["front"]])["floor"].status == "missing"


@pytest.mark.parametrize(("shift", "is_lined"), [(0, False), (-0.05, False), (0, True)])
def test_a_lining_and_its_wall_keep_their_own_points(shift, is_lined):
    lining = (0, 6, -0.1, 0, 0, 3)
    standing = [(0, 6, shift, 0.2 + shift, 0, 3), ELEMENTS["side"], *[lining] * is_lined]
    found = statuses(findings(standing, design=ELEMENTS | {"lining": lining})[0])
    assert (found["lining"] == "built", found["front"] == "built") == (is_lined, not is_lined)


def test_a_sliver_does_not_make_a_roof():
    hut = [(-1, 7, -1.2, -1, 0, 7), (-1.2, -1, -1, 5, 0, 7), (-1, 0.2, -1, 5, 6.9, 7)]
    design = {"front": hut[0], "roof": (-1, 7, -1, 5, 6.95, 7.0 + 0.01)}
    assert findings(hut, design=design)[0]["roof"].status != "built"


def test_faces_that_are_wound_inwards_or_lie_between_parts_do_not_count():
    blocks = Mesh.joined([box((x, x + 1, 0, 0.2, 0, 1)) for x in (0, 1)])
    found = solid_of(Mesh(blocks.vertices, blocks.faces[:, ::-1]))
    assert (found.volume, found.mesh.area) == pytest.approx((0.4, 5.2))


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
    placed = [mesh.moved(design.origin) for mesh in meshes]
    standing = [mesh for number, mesh in enumerate(placed) if number not in removed]
    survey = simulate_survey(placed, standing, rng, 2, 0, Scanner(step=0.5))
    points = apply(survey.transform, survey.points) - design.origin
    scan = fit_surfels(points[thin(points, 0.08)])
    found = judge(
        [solid_of(mesh) for mesh in meshes],
        scan,
        find_ground(scan, 12),
        Labels.none(len(scan)),
        None,
        scan.shuffled().points,
    )
    missing = {number for number, verdict in enumerate(found.verdicts) if verdict.status == "missing"}
    assert len(missing) > 3
    assert missing <= removed
