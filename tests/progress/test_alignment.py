from dataclasses import replace

import numpy as np
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds.files import write_cloud
from edgesmith.site_scan.progress.alignment.aligner import Aligner
from edgesmith.site_scan.progress.alignment.contest import Contest
from edgesmith.site_scan.progress.alignment.placing import align
from edgesmith.site_scan.progress.alignment.preparing import prepare
from edgesmith.site_scan.progress.alignment.several import align_all
from edgesmith.site_scan.progress.design.georeference import MapConversion
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.geometry.meshes import Mesh, lengths
from edgesmith.site_scan.progress.geometry.poses import apply, pose
from edgesmith.site_scan.progress.simulation.authoring import Piece, author_ifc
from edgesmith.site_scan.progress.simulation.surveys import simulate_survey
from edgesmith.site_scan.progress.survey.pose_files import read_stations, read_transform
from edgesmith.site_scan.progress.survey.scans import read_scan
from edgesmith.site_scan.scenes.scanner import Scanner, simulate_scan
from scipy.spatial.transform import Rotation


def survey_of(design, removed=()):
    meshes = [mesh.moved(design.origin) for mesh in design.meshes]
    standing = [mesh for number, mesh in enumerate(meshes) if number not in removed]
    return simulate_survey(meshes, standing, np.random.default_rng(2), 3, 1, Scanner(step=1.0))


@pytest.fixture(scope="module")
def survey(house):
    return survey_of(house, range(2, len(house.meshes), 3))


@pytest.fixture
def scan_of(tmp_path):
    def scan(points, crs=None):
        path = tmp_path / ("scan.las" if crs else "scan.ply")
        write_cloud(path, points, crs=crs)
        return read_scan(path, None)

    return scan


@pytest.fixture
def design_of(tmp_path):
    def design(pieces):
        (tmp_path / "design.ifc").write_text(author_ifc(pieces).to_string(), encoding="utf-8")
        return read_design([tmp_path / "design.ifc"])

    return design


def error(found, truth, design):
    corners = Mesh.joined(design.meshes).vertices + design.origin
    return lengths(apply(found @ np.linalg.inv(truth), corners) - corners).max()


def room(storey, z):
    """An L in plan, which no turn maps onto itself."""
    plans = [(0, 7, 0, 0.2), (0, 0.2, 0, 5), (0, 3, 4.8, 5), (2.8, 3, 3, 5), (3, 7, 3, 3.2), (6.8, 7, 0, 3)]
    walls = [Piece("IfcWall", f"{storey} {plan}", storey, (*plan, z, z + 2.8)) for plan in plans]
    return [*walls, Piece("IfcSlab", f"{storey} slab", storey, (0, 7, 0, 5, z - 0.2, z))]


@pytest.mark.parametrize(("units", "metres"), [("mm", 0.001), ("ft", 0.3048)])
def test_heading_offset_and_unit_are_found(house, survey, scan_of, units, metres):
    shift = np.array([650_000, 5_400_000, 300])
    found = align(scan_of((survey.points + shift) / metres), house)
    assert (found.method, found.units) == ("search", units)
    assert (
        error(found.transform, survey.transform @ pose(shift=-shift) @ np.diag([metres] * 3 + [1]), house)
        < 0.01
    )
    assert 0.004 < found.residual < 0.012


def test_a_symmetric_building_needs_a_guess(design_of, scan_of):
    plans = [(0, 8, 0, 0.2), (0, 8, 4.8, 5), (0, 0.2, 0.2, 4.8), (7.8, 8, 0.2, 4.8)]
    design = design_of([Piece("IfcWall", str(plan), "Ground", (*plan, 0, 3)) for plan in plans])
    survey = survey_of(design)
    scan = scan_of(survey.points)
    with pytest.raises(EdgesmithError, match=r"ambiguous.*180 degrees.*--guess"):
        align(scan, design)
    guess = (pose(0.15, np.array([1, -0.8, 0.3])) @ survey.transform).round(2)
    assert error(align(scan, design, guess).transform, survey.transform, design) < 0.01


def test_identical_storeys_need_a_guess(design_of, scan_of, rng):
    design = design_of([piece for level in range(4) for piece in room(f"Level {level}", 3 * level)])
    whole = Mesh.joined(design.meshes).moved(design.origin)
    points = simulate_scan(
        whole.vertices[whole.faces], np.array([[1.5, 1.7, 4.5]]), Scanner(step=1.0), rng
    ).points
    with pytest.raises(EdgesmithError, match=r"ambiguous.*[36].00 m (higher|lower)"):
        align(scan_of(points + 20), design)
    assert error(align(scan_of(points), design, pose(shift=np.ones(3))).transform, np.eye(4), design) < 0.01


def test_a_scan_of_something_else_is_refused(house, scan_of, rng):
    dome = rng.normal(size=(20_000, 3))
    with pytest.raises(EdgesmithError, match="alignment is poor"):
        align(scan_of(4 * dome / lengths(dome)[:, None]), house)


def test_an_exact_transform_is_never_refined(house, survey, scan_of):
    given = pose(shift=np.array([0.02, 0, 0])) @ survey.transform
    found = align(scan_of(survey.points), house, exact=given)
    assert found.method == "exact"
    assert (found.transform == given).all()


def test_the_map_conversion_places_a_scan_that_has_a_coordinate_system(house, survey, scan_of):
    to_map = pose(0.7, np.array([600_000, 5_700_000, 40]))
    surveyed = pose(shift=np.array([0.04, -0.03, 0.05])) @ to_map
    scan = scan_of(apply(surveyed @ survey.transform, survey.points), pyproj.CRS(25831).to_wkt())
    found = align(scan, replace(house, map_conversion=MapConversion(to_map, "EPSG:25831")))
    assert found.method == "map"
    assert error(found.transform, np.linalg.inv(surveyed), house) < 0.01


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n", "3 rows of 4"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n5 6 7 1\n", "not 0 0 0 1"),
        ("1,0,0,n/a\n0,1,0,0\n0,0,1,0\n0,0,0,1\n", "lacks a number"),
        ("-1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "mirrors"),
    ],
)
def test_a_bad_transform_is_refused(tmp_path, text, cause):
    (tmp_path / "guess.txt").write_text(text, encoding="utf-8")
    with pytest.raises(EdgesmithError, match=cause):
        read_transform(tmp_path / "guess.txt")


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3\n",
        "# x y z\n1.5 2 3\n",
        "S1;1,5;2;3\n",
        "Z,Y,X,name\n3,2,1.5,S1\n",
        "id x y z\n7 1.5 2 3\n",
        "Station,X (m),Y (m),Z (m),Remark\nS1,1.5,2,3,by the gate\n",
    ],
)
def test_stations_as_surveyors_list_them(tmp_path, text):
    (tmp_path / "stations.txt").write_text(text, encoding="utf-8")
    assert read_stations(tmp_path / "stations.txt").tolist() == [[1.5, 2, 3]]


def test_a_tilted_placement_of_a_long_site_is_no_rival_of_the_true_one(design_of, rng):
    places = [0, 17, 41, 70]
    pieces = [
        replace(piece, name=f"{piece.name} {x}", box=tuple(np.add(piece.box, (x, x, 0, 0, 0, 0)).tolist()))
        for x in places
        for piece in [*room("Ground", 0), Piece("IfcRoof", "Roof", "Ground", (0, 7, 0, 5, 2.8, 3))]
    ]
    design = design_of(pieces)
    whole = Mesh.joined(design.meshes).moved(design.origin)
    scan = prepare(whole.sample(40_000)[0] + rng.normal(0, 0.005, (40_000, 3)), 80)
    tilted = np.eye(4)
    tilted[:3, :3] = Rotation.from_euler("y", -0.2 / 70).as_matrix()  # by a slab's thickness at the far end
    aligner = Aligner(whole)
    best, rivals = aligner.climb(Contest(aligner.index, scan), tilted)
    assert error(best, np.eye(4), design) < 0.02
    assert not rivals


def test_an_exact_transform_that_misses_a_building_which_fits_is_refused(house, survey, scan_of):
    with pytest.raises(EdgesmithError, match="does with another"):
        align(scan_of(survey.points), house, exact=pose(shift=np.array([0, 0, 2.8])) @ survey.transform)


def test_an_exact_transform_stands_if_nothing_is_built_or_all_is_a_little_off(house, survey, scan_of):
    empty = survey_of(house, range(len(house.meshes)))
    assert align(scan_of(empty.points), house, exact=empty.transform).method == "exact"
    given = pose(shift=np.array([0.08, 0.06, 0])) @ survey.transform
    assert (align(scan_of(survey.points), house, exact=given).transform == given).all()


def test_the_foot_of_a_wall_is_not_thinned_with_the_ground(rng):
    ground = rng.uniform([-15, -15, 0], [15, 15, 0.002], (200_000, 3))
    wall = rng.uniform([0, 0, 0.05], [10, 0.002, 2], (20_000, 3))
    ground[:, 2] += 0.05 * np.sin(ground[:, 0])  # uneven, so that the lowest 15 cm are at ground level
    heights = prepare(np.vstack([ground, wall]), 10).points[:, 2]
    assert np.sum((heights > 0.1) & (heights < 0.16)) > 0.5 * np.sum((heights > 1) & (heights < 1.06))


def test_a_scan_in_the_coordinates_of_the_design_stays_there(house, survey, scan_of):
    points = apply(survey.transform, survey.points)
    found = align(scan_of(points + np.array([0.06, 0, 0])), house)
    assert found.method == "as scanned"
    np.testing.assert_allclose(found.transform, np.eye(4), atol=1e-9)
    slid = align(scan_of(points + np.array([1.5, 0, 0])), house)
    assert error(slid.transform, pose(shift=np.array([-1.5, 0, 0])), house) < 0.01


def test_a_scan_that_is_not_level_is_stood_upright(house, survey, scan_of):
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("xy", [6, -4], degrees=True).as_matrix()
    found = align(scan_of(apply(tilt, survey.points)), house)
    assert error(found.transform @ tilt, survey.transform, house) < 0.01


def test_a_file_in_a_frame_of_its_own_is_aligned_alone(house, survey, tmp_path):
    move = pose(1.0, np.array([3.0, -2, 0.5]))
    parts = [survey.points[::2], apply(move, survey.points[1::2])]
    for number, points in enumerate(parts):
        write_cloud(tmp_path / f"{number}.ply", points)
    found = align_all([read_scan(tmp_path / f"{number}.ply", None) for number in range(2)], house, None, None)
    assert error(found[0].transform, survey.transform, house) < 0.01
    assert error(found[1].transform @ move, survey.transform, house) < 0.01
