import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.extraction import extract_surfaces
from edgesmith.edge_render.layers import Layer, make_layers
from edgesmith.edge_render.surfaces import SurfaceRenderer
from edgesmith.edge_render.volume import Volume
from skimage.measure import marching_cubes
from skimage.metrics import structural_similarity
from support.depth_peeling import peeled_picture
from support.mesh_measures import area_and_volume, is_watertight
from support.volumes import ball, blobs


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("grid", [None, 90])
def test_a_sphere_in_a_stretched_grid(either_device, mirror, grid):
    volume = ball((24, 40, 70), (0.5 * mirror, 1, 1.5))
    (mesh,) = extract_surfaces(either_device, volume.resampled(grid), [5])
    area, enclosed = area_and_volume(mesh.world_points, mesh.world_faces)
    assert area == pytest.approx(4 * np.pi * 15**2, rel=0.01)
    assert enclosed == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.01)
    outward = mesh.world_points - volume.bounding_sphere[0]
    np.testing.assert_allclose(np.linalg.norm(outward, axis=1), 15, atol=0.1)
    assert ((outward / 15 * mesh.normals).sum(axis=1) > 0.98).all()


@pytest.mark.parametrize("width", [2, 29, 30, 31, 60, 61])
@pytest.mark.parametrize("kind", ["u1", "i2", "u2", "f4"])
@pytest.mark.usefixtures("compute_device")
def test_noise_is_watertight(device, width, kind):
    """Noise has every case, touches every border, and has voxels equal to the level."""
    voxels = np.random.default_rng(width).integers(0, 4, (12, 11, width)).astype(kind)
    (mesh,) = extract_surfaces(device, Volume.from_array(voxels), [2])
    assert is_watertight(mesh.points, mesh.faces)
    assert len(np.unique(mesh.faces)) == len(mesh.points)
    np.testing.assert_allclose(np.linalg.norm(mesh.normals, axis=1), 1, atol=1e-4)


def test_area_and_volume_match_scikit_image(device):
    voxels = blobs()
    (mesh,) = extract_surfaces(device, Volume.from_array(voxels), [40.5])
    expected = np.abs(area_and_volume(*marching_cubes(np.pad(voxels, 1), 40.5)[:2]))
    np.testing.assert_allclose(area_and_volume(mesh.points, mesh.faces), expected, rtol=0.005)


def test_nested_shells_blend_in_order(either_device):
    layers = [Layer(12, (0, 0, 1), 0.6), Layer(4, (1, 0, 0), 0.4)]
    with SurfaceRenderer(either_device, ball(), layers) as renderer:
        picture = renderer.picture(Camera(orthographic=True), (139, 139))
    red, blue = np.array([1, 0.15, 0.15]), np.array([0.15, 0.15, 1])  # lit from straight ahead
    expected = 0.4 * red + 0.6 * (0.6 * blue + 0.4 * (0.6 * blue + 0.4 * 0.4 * red))
    np.testing.assert_allclose(picture[69, 69], expected * 255, atol=6)
    pixels_a_voxel = 139 / (40 * 3**0.5)
    assert picture.any(axis=2).sum() == pytest.approx(np.pi * (16 * pixels_a_voxel) ** 2, rel=0.02)


@pytest.mark.parametrize(
    "camera", [Camera(0, 0, 1.5), Camera(130, -40), Camera(275, 90, 2), Camera(220, 35, orthographic=True)]
)
def test_order_matches_depth_peeling(either_device, camera):
    volume = Volume.from_array(blobs(), np.diag([1, -1, 1.4, 1]))
    layers = make_layers(volume, [40, 48, 120], ["red", "lime", "blue"], [0.5])
    with SurfaceRenderer(either_device, volume, layers) as renderer:
        picture, exact = renderer.picture(camera, (160, 128)), peeled_picture(renderer, camera, (160, 128))
    assert structural_similarity(picture, exact, channel_axis=2) > 0.99
    assert np.abs(picture.astype(int) - exact).mean() < 0.5


def test_levels():
    volume = Volume.from_array(np.append(np.zeros(899), np.arange(101) + 100).reshape(10, 10, 10))
    assert [layer.level for layer in make_layers(volume, ["50%", "q0.9", "200"])] == [150, 190, 200]
    for level in (0, 201, -3, "inf"):
        with pytest.raises(EdgesmithError, match="range, 0 to 200"):
            make_layers(volume, [level])
    with pytest.raises(EdgesmithError, match="2 colours for 3 levels"):
        make_layers(volume, [1, 2, 3], ["red", "blue"])


def test_a_level_that_the_grid_smooths_away(either_device):
    with SurfaceRenderer(either_device, ball(), [Layer(19, (1, 1, 1), 1)], grid=4) as renderer:
        assert renderer.triangles == 0
        assert not renderer.picture(Camera(), (16, 16)).any()


@pytest.mark.parametrize(("limit", "value"), [("max_volume_side", 32), ("max_buffer_bytes", 40_000)])
@pytest.mark.usefixtures("compute_device")
def test_the_suggested_grid_fits(device, monkeypatch, limit, value):
    monkeypatch.setattr(device, limit, value)
    layers = [Layer(4, (1, 1, 1), 1)]
    with pytest.raises(EdgesmithError, match=r"--grid \d+ or less") as refusal:
        SurfaceRenderer(device, ball(), layers)
    with SurfaceRenderer(device, ball(), layers, grid=int(refusal.value.remedy.split()[2])) as renderer:
        assert renderer.triangles > 0
