import json

import laspy
import numpy as np
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds import source
from edgesmith.site_scan.clouds.files import open_cloud, read_cloud, write_cloud
from edgesmith.site_scan.pictures import draw_cloud
from edgesmith.site_scan.scenes.facades import wall
from edgesmith.site_scan.scenes.formwork import deck, shutters
from edgesmith.site_scan.scenes.scanner import Scanner, simulate_scan
from edgesmith.site_scan.scenes.shapes import (
    BUILDING,
    CLASSES,
    CLUTTER,
    FORMWORK,
    GROUND,
    SCAFFOLD,
    Builder,
    Shape,
)
from edgesmith.site_scan.scenes.site import lay_out
from edgesmith.site_scan.scenes.survey import Sampling, survey
from edgesmith.site_scan.segmentation import labelling
from edgesmith.site_scan.segmentation.labelling import label_points
from edgesmith.site_scan.segmentation.segment import NO_CLASS, segment_scan
from PIL import Image

SURVEY = np.array([770_400.0, 6_277_200.0, 120.0])


@pytest.fixture(scope="module")
def site():
    rng = np.random.default_rng(123_456)
    scene = survey(lay_out(rng, {}), Sampling.STATIONS, 80_000, rng)
    return scene["points"] + SURVEY, scene["labels"]


@pytest.fixture(scope="module")
def whole(site):
    return label_points(site[0])


def test_the_shipped_model_labels_an_unseen_site(site, whole):
    assert tuple(whole.names) == CLASSES
    assert np.mean(whole.classes == site[1]) > 0.93
    assert np.mean(whole.temporary == (site[1] >= SCAFFOLD)) > 0.96
    assert (
        whole.confidence[whole.classes == site[1]].mean() > whole.confidence[whole.classes != site[1]].mean()
    )


def test_survey_coordinates_change_nothing(site, whole):
    assert np.mean(label_points(site[0] - SURVEY).classes == whole.classes) > 0.999


def test_chunks_order_and_tiles_leave_no_seams(site, whole, monkeypatch):
    monkeypatch.setattr(labelling, "CHUNK_POINTS", 9_000)
    monkeypatch.setattr(labelling, "MERGE_RECORDS", 20_000)
    monkeypatch.setattr(labelling, "TILE_VOXELS", 25_000)
    order = np.random.default_rng(0).permutation(len(site[0]))
    assert np.mean(label_points(site[0][order], workers=1).classes == whole.classes[order]) > 0.998


def test_a_cluster_gives_the_same_labels(site, whole, tmp_path):
    from distributed import LocalCluster

    write_cloud(tmp_path / "in.ply", site[0])
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        segment_scan(tmp_path / "in.ply", tmp_path / "out.ply", scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(read_cloud(tmp_path / "out.ply").fields["predicted_class"], whole.classes)


@pytest.mark.parametrize(("version", "point_format"), [("1.2", 3), ("1.4", 7)])
def test_las_keeps_every_byte_of_its_points(site, tmp_path, edgesmith, version, point_format):
    points, rng = site[0][::8], np.random.default_rng(0)
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.offsets, header.scales = SURVEY, np.full(3, 0.001)
    header.add_crs(pyproj.CRS(2154))
    header.add_extra_dim(
        laspy.ExtraBytesParams("amplitude", "i2", scales=np.array([0.1]), offsets=np.zeros(1))
    )
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = points.T
    scan.classification, scan.gps_time, scan.amplitude = rng.integers(0, 30, (3, len(points)))
    scan.write(tmp_path / "in.laz")

    report = json.loads(
        edgesmith("segment", tmp_path / "in.laz", "-o", tmp_path / "out.laz", "--json").stdout
    )
    segment_scan(tmp_path / "out.laz", tmp_path / "again.las")
    for name in ("out.laz", "again.las"):
        result = laspy.read(tmp_path / name)
        for dimension in scan.points.array.dtype.names:
            np.testing.assert_array_equal(result.points.array[dimension], scan.points.array[dimension])
        assert result.header.parse_crs().to_epsg() == 2154
        np.testing.assert_array_equal(result.predicted_class, label_points(scan.xyz).classes)
    assert sum(report["classes"].values()) == report["points"] == len(points)
    assert (tmp_path / "out.png").exists()


def test_nan_points_keep_their_places_and_are_counted(site, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_POINTS", 1000)
    points = site[0][::10].copy()
    points[:1500] = points[3000] = np.nan
    write_cloud(tmp_path / "in.pcd", points, {"intensity": np.arange(len(points), dtype=np.float32)})
    report = segment_scan(tmp_path / "in.pcd", tmp_path / "out.ply", units="m")
    chunks = list(open_cloud(tmp_path / "out.ply").chunks())
    classes = np.concatenate([chunk.fields["predicted_class"] for chunk in chunks])
    np.testing.assert_array_equal(np.concatenate([chunk.xyz for chunk in chunks]), points)
    np.testing.assert_array_equal(classes == NO_CLASS, np.isnan(points[:, 0]))
    assert report.invalid == 1501


def test_feet_are_labelled_like_metres_and_stay_feet(site, whole, tmp_path):
    write_cloud(tmp_path / "feet.ply", site[0] / 0.3048)
    segment_scan(tmp_path / "feet.ply", tmp_path / "out.pcd", units="ft")
    result = read_cloud(tmp_path / "out.pcd", "m")
    np.testing.assert_array_equal(result.points, site[0] / 0.3048)
    assert np.mean(result.fields["predicted_class"] == whole.classes) > 0.999


@pytest.mark.parametrize(
    "points",
    [
        [[1, 2, 3]],
        [[1, 2, 3]] * 50,
        [[0, 0, z] for z in range(30)],
        [[0, 0, 0], [9e10, -9e10, 9e10], [0, 0, 9e10]],
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_clouds_are_labelled(tmp_path, points):
    write_cloud(tmp_path / "in.xyz", np.array(points))
    assert sum(segment_scan(tmp_path / "in.xyz", tmp_path / "out.csv", units="m").classes.values()) == len(
        points
    )


def test_refusals_leave_the_files_alone(tmp_path):
    scan, earlier = tmp_path / "scan.xyz", tmp_path / "earlier.ply"
    scan.write_text("1 2 3\n4 5 6\n7 eight 9\n", encoding="utf-8")
    earlier.write_bytes(b"earlier")
    for output, model, cause in [
        (scan, "zoo:pointnet", "is an input"),
        (tmp_path / "out.e57", "zoo:pointnet", "can write"),
        (earlier, "zoo:pointnet", "line 3"),
    ]:
        with pytest.raises(EdgesmithError, match=cause):
            segment_scan(scan, output, model)
    scan.write_text("1 2 3\n4 5 6\n", encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"not a \.keras file"):
        segment_scan(scan, earlier, scan)
    assert earlier.read_bytes() == b"earlier"
    assert set(tmp_path.iterdir()) == {scan, earlier}


def test_a_real_town_is_not_taken_for_a_site(real_data):
    cloud = read_cloud(real_data / "pointclouds" / "ahn_2397_9705.laz")
    assert label_points(cloud.points).temporary[cloud.fields["classification"] == 6].mean() < 0.05
    pole = label_points(read_cloud(real_data / "pointclouds" / "lamppost.pcd").points)
    assert np.mean(pole.classes == CLUTTER) > 0.9


def test_formwork_is_told_from_the_building_that_it_stands_in():
    rng = np.random.default_rng(7)
    walls = [
        wall(rng, 8, 0.25, 2.8).placed(corner, turn) for corner, turn in (((0, 0, 0), 0), ((0, 0, 0), 1.57))
    ]
    works = [shutters(rng, 8, 0.25, 2.8).placed((0, 7.75, 0)), deck(rng, 4, 7, 2.8).placed((0.2, 0.4, 0))]
    ground = Builder(GROUND)
    ground.sheet((-9, -9, 0), (17, -9, 0), (17, 17, 0), (-9, 17, 0))
    whole = Shape.join([*walls, *works, ground.shape()])
    stations = np.array([(6, 4, 1.6), (2.3, 3.3, 1.6), (4, 13, 1.6), (-5, -5, 1.6)])
    scan = simulate_scan(whole.triangles, stations, Scanner(step=0.6, noise=0.004, outliers=0), rng)
    truth, is_formwork = whole.labels[scan.triangle], label_points(scan.points).classes == FORMWORK
    assert is_formwork[truth == FORMWORK].mean() > 0.8
    assert is_formwork[truth == BUILDING].mean() < 0.15


def test_far_strays_do_not_shrink_the_picture(site, tmp_path):
    strays = SURVEY + np.random.default_rng(0).normal(0, 900, (2500, 3))
    covered = []
    for points in (site[0], np.concatenate([site[0], strays])):
        draw_cloud(tmp_path / "a.png", points, np.zeros(len(points), np.uint8), CLASSES)
        covered.append(np.mean(np.array(Image.open(tmp_path / "a.png").convert("L")) < 250))
    assert covered[1] > 0.8 * covered[0] > 0.1


def test_withheld_points_are_copied_but_not_labelled(site, tmp_path):
    write_cloud(tmp_path / "in.las", site[0][:2000], {"withheld": np.arange(2000) % 4 == 0})
    report = segment_scan(tmp_path / "in.las", tmp_path / "out.las", units="m")
    result = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(result.predicted_class == NO_CLASS, np.arange(2000) % 4 == 0)
    assert (report.invalid, np.sum(result.withheld)) == (500, 500)
