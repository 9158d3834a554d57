import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds.feet import FOOT, sign_of_feet
from edgesmith.site_scan.clouds.files import read_cloud, write_cloud
from edgesmith.site_scan.progress.example import house
from edgesmith.site_scan.progress.simulation.authoring import author_ifc
from edgesmith.site_scan.progress.tracking import check_progress
from edgesmith.site_scan.scenes.kinds import KINDS
from edgesmith.site_scan.scenes.scanner import Scanner, sample_surface, simulate_scan
from edgesmith.site_scan.scenes.shapes import BUILDING, Builder
from edgesmith.site_scan.scenes.site import lay_out
from edgesmith.site_scan.scenes.survey import Sampling, survey
from edgesmith.site_scan.segmentation.segment import segment_scan
from edgesmith.site_scan.segmentation.train import train_pointnet


def scene(kind, sampling):
    rng = np.random.default_rng(123_456)
    return survey(lay_out(rng, {}, kind=KINDS[kind]), sampling, 50_000, rng)["points"].astype(float)


def storeys(count):
    parts = Builder(BUILDING)
    for floor in 2.7 * np.arange(count):
        parts.box(0, 12, 0, 9, floor, floor + 2.7)
    return sample_surface(parts.shape(), 60_000, np.random.default_rng(0)).points


def level_ground(place):
    return np.random.default_rng(0).uniform(0, (60, 60, 0.05), (3000, 3)) + place


@pytest.mark.parametrize(
    "use",
    [
        read_cloud,
        lambda scan: segment_scan(scan, scan.with_name("out.ply")),
        lambda scan: train_pointnet(scan, scan.with_name("out.keras")),
    ],
)
def test_whatever_needs_metres_refuses_a_room_in_feet(use, tmp_path):
    points = storeys(1) / FOOT
    write_cloud(tmp_path / "feet.ply", points, {"label": np.arange(len(points), dtype=np.uint8) % 2})
    with pytest.raises(EdgesmithError, match=r"looks like feet.*ceilings would be 8\.9 m.*--units"):
        use(tmp_path / "feet.ply")
    assert [path.name for path in tmp_path.iterdir()] == ["feet.ply"]


def test_progress_with_a_transform_refuses_a_room_in_feet(tmp_path):
    author_ifc(house()).write(tmp_path / "design.ifc")
    write_cloud(tmp_path / "feet.ply", storeys(1) / FOOT)
    np.savetxt(tmp_path / "transform.txt", np.eye(4))
    with pytest.raises(EdgesmithError, match="looks like feet"):
        check_progress(tmp_path / "feet.ply", [tmp_path / "design.ifc"], transform=tmp_path / "transform.txt")


@pytest.mark.parametrize(
    ("kind", "sampling"),
    [("site", Sampling.STATIONS), ("building", Sampling.STATIONS), ("town", Sampling.AIRCRAFT)],
)
def test_generated_scenes_are_doubted_only_in_feet(kind, sampling):
    points = scene(kind, sampling)
    assert sign_of_feet(points) is None
    assert sign_of_feet(points / FOOT)


def test_a_tall_building_is_known_for_metres_by_its_storeys():
    assert sign_of_feet(storeys(10)) is None
    assert sign_of_feet(storeys(10) / FOOT)


def test_bare_ground_is_known_for_feet_by_the_scanner_s_height():
    ground = Builder(BUILDING)
    ground.sheet((-40, -40, -1.6), (40, -40, -1.6), (40, 40, -1.6), (-40, 40, -1.6))
    scan = simulate_scan(ground.shape().triangles, np.zeros((1, 3)), Scanner(1), np.random.default_rng(0))
    assert sign_of_feet(scan.points) is None
    assert "scanner would stand 5.3 m" in sign_of_feet(scan.points / FOOT)


@pytest.mark.parametrize(
    ("place", "sign"),
    [
        ((3_120_000, 13_840_000, 50), "beyond the pole"),  # Houston, in Texas's state plane
        ((1_640_000, 1_454_000, 7_100), "above the sea"),  # New Mexico's
        ((512_700, 5_403_700, 350), None),  # UTM
        ((32_512_700, 5_403_700, 350), None),  # with the zone in front
        ((5_403_700, 32_512_700, 350), None),  # and the northing first
        ((15_550_000, 4_250_000, 40), None),  # Tokyo, in Web Mercator
    ],
)
def test_bare_ground_is_known_for_feet_by_its_map_grid(place, sign):
    found = sign_of_feet(level_ground(place))
    assert sign in found if sign else found is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("steps", [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 1, 0)])
def test_points_in_a_line_give_no_sign(steps):
    assert sign_of_feet(np.arange(300.0)[:, None] * steps + 400) is None


def test_real_scans_need_a_unit_in_feet_and_none_in_metres(real_data):
    scans = [*(real_data / "pointclouds").glob("*.la[sz]"), *(real_data / "pointclouds").glob("*.p[cl][dy]")]
    scans.append(real_data / "pointclouds" / "multisensor_lidar.xyz")
    missed = {path.name for path in scans if not sign_of_feet(read_cloud(path).points / FOOT)}
    assert len(scans) >= 19
    assert missed <= {"matcher-test-scene-1.ply"}  # a camera's view of a table, whose z does not point up
