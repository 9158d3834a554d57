import itertools
import json

import h5py
import numpy as np
import pytest
import trimesh
from edgesmith.common.errors import EdgesmithError
from edgesmith.models.pointnet.grid import slice_order
from edgesmith.site_scan.scenes.dataset import list_scenes, read_scene
from edgesmith.site_scan.scenes.generator import generate_scenes
from edgesmith.site_scan.scenes.meshes import load_meshes, read_triangles
from edgesmith.site_scan.scenes.scaffolds import scaffold_along
from edgesmith.site_scan.scenes.scanner import (
    OUTLIER,
    Scanner,
    sample_surface,
    simulate_flight,
    simulate_scan,
)
from edgesmith.site_scan.scenes.shapes import CLASSES, Builder, Shape
from edgesmith.site_scan.scenes.site import lay_out
from shapely import Polygon


def wall(x, half):
    parts = Builder(1)
    parts.sheet((x, -half, -half), (x, half, -half), (x, half, half), (x, -half, half))
    return parts.shape()


def save_box(path, extents):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(extents).export(path)


def test_the_file_is_the_same_on_any_number_of_workers(tmp_path, edgesmith):
    done = edgesmith(
        "scenes", "-o", tmp_path / "two.h5", "--slices", 120, "--seed", 3, "--workers", 2, "--json"
    )
    report = generate_scenes(tmp_path / "one.h5", 120, seed=3, workers=1)
    assert report.scenes > 1
    assert (tmp_path / "one.h5").read_bytes() == (tmp_path / "two.h5").read_bytes()
    assert json.loads(done.stdout)["slices"] == 120
    assert sum(report.classes.values()) == 120 * 2500
    assert report.picture.stat().st_size > 10_000


def test_layout_of_the_file(tmp_path):
    path = tmp_path / "sites.h5"
    generate_scenes(path, 7, slice_points=500, sampling="surface")
    with h5py.File(path, "a") as file:
        assert (file.attrs["format"], file.attrs["version"]) == ("edgesmith.scenes", 1)
        assert {name: (array.shape, array.dtype.name) for name, array in file["scenes/000000"].items()} == {
            "points": ((7, 500, 3), "float32"),
            "labels": ((7, 500), "uint8"),
            "colours": ((7, 500, 3), "uint8"),
            "stations": ((0, 3), "float64"),
        }
        assert tuple(file.attrs["classes"]) == CLASSES
        file.attrs["version"] = 2
    with pytest.raises(EdgesmithError, match="newer"):
        list_scenes(path)


def test_slices_use_every_point_once_and_do_not_overlap():
    points = np.random.default_rng(0).uniform(0, 50, (7 * 300, 3))
    order = slice_order(points, 300)
    assert sorted(order) == list(range(len(points)))
    assert np.ptp(points[order].reshape(7, 300, 3)[..., :2], axis=1).prod(axis=1).sum() < 50 * 50


@pytest.mark.parametrize("seed", range(4))
def test_elements_do_not_overlap(seed):
    site = lay_out(np.random.default_rng(seed), {})
    hulls = [Polygon(element.triangles.reshape(-1, 3)[:, :2]).convex_hull for element in site.elements]
    assert len(hulls) > 15
    assert not any(a.intersects(b) for a, b in itertools.combinations(hulls, 2))


@pytest.mark.parametrize(
    ("kind", "sampling", "classes"),
    [("town", "aircraft", {"ground", "building", "clutter"}), ("building", "stations", {"building"})],
)
def test_other_kinds_of_scene(tmp_path, kind, sampling, classes):
    report = generate_scenes(str(tmp_path / "a.h5"), 8, kind=kind, sampling=sampling)
    assert classes <= set(report.classes) and not {"excavator", "concrete_pump"} & set(report.classes)


def test_an_aircraft_sees_roofs_at_its_density_and_hardly_any_walls():
    parts = Builder(1)
    parts.box(-30, 30, -30, 30, -1, 0)
    parts.box(-5, 5, -5, 5, 0, 10)
    points = simulate_flight(parts.shape().triangles, 40, 10, np.random.default_rng(0)).points
    assert np.abs(points[:, :2]).max() < 20
    assert np.sum(points[:, 2] > 9.8) == pytest.approx(1000, rel=0.1)
    assert 0 < np.sum((points[:, 2] > 0.2) & (points[:, 2] < 9.8)) < 800


def test_a_scaffold_stands_off_its_wall():
    low, high = scaffold_along(np.random.default_rng(0), (0, 5, 1), (10, 5, 1), 6, gap=0.3).bounds()
    np.testing.assert_allclose([low[0], high[0], high[1], low[2]], [0, 10, 4.7, 1], atol=0.06)


def test_surface_sampling_follows_area():
    samples = sample_surface(Shape.join([wall(1, 1), wall(2, 3)]), 20_000, np.random.default_rng(0))
    assert np.mean(samples.points[:, 0] == 1) == pytest.approx(0.1, abs=0.01)
    assert samples.points[samples.triangle >= 2, 1].std() == pytest.approx(6 / 12**0.5, rel=0.02)


def test_the_scanner_hides_thins_and_blurs():
    walls = Shape.join([wall(5, 1), wall(10, 1.8), wall(-10, 1)]).placed((7e5, 6e6, 0))
    scanner = Scanner(step=0.3, lowest=-15, highest=15, noise=0.01, outliers=0.02)
    scan = simulate_scan(walls.triangles, np.array([[7e5, 6e6, 0]]), scanner, np.random.default_rng(0))
    near, hidden, far = (scan.points[scan.triangle // 2 == index] for index in range(3))
    assert len(hidden) == 0
    assert len(near) / len(far) == pytest.approx(4, rel=0.1)
    assert near[:, 0].std() == pytest.approx(0.01, rel=0.1)
    assert np.mean(scan.triangle == OUTLIER) == pytest.approx(0.02, abs=0.006)


@pytest.mark.parametrize("suffix", [".stl", ".ply", ".obj", ".dae", ".glb"])
def test_units_and_up_axis_of_meshes(tmp_path, suffix):
    save_box(tmp_path / f"box{suffix}", (1000, 3000, 2000))
    triangles = read_triangles(tmp_path / f"box{suffix}", "mm", "y")
    np.testing.assert_allclose(np.ptp(triangles.reshape(-1, 3), axis=0), (1, 2, 3))


def test_collada_states_its_unit(real_data):
    low, high = Shape.of(read_triangles(real_data / "meshes" / "jersey_barrier.dae"), 0).bounds()
    np.testing.assert_allclose(high - low, (4.06, 0.81, 1.14), atol=0.01)


def test_own_classes_and_composite_elements(tmp_path):
    save_box(tmp_path / "meshes" / "Site Hut" / "small" / "body.stl", (3, 2, 2))
    save_box(tmp_path / "meshes" / "Site Hut" / "small" / "Roof.obj", (4, 3, 0.2))
    path = tmp_path / "sites.h5"
    report = generate_scenes(path, 4, meshes=tmp_path / "meshes", procedural=False, sampling="surface")
    assert set(report.classes) == {"ground", "roof", "site_hut"}
    classes, (scene,) = list_scenes(path)
    assert read_scene(path, scene)["labels"].max() == classes.index("site_hut")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no triangles with any area"),
        ("v 0 0 0\nv 1 0 nan\nv 0 1 0\nf 1 2 3\n", "no triangles with any area"),
        ("v 0 0 0\nv 6000 0 0\nv 0 2400 0\nf 1 2 3\n", "--units"),
        ("not a mesh", "bad.obj"),
    ],
)
def test_bad_meshes(tmp_path, text, cause):
    (tmp_path / "container").mkdir()
    (tmp_path / "container" / "bad.obj").write_text(text, encoding="utf-8")
    with pytest.raises(EdgesmithError, match=cause):
        load_meshes(tmp_path, CLASSES)
