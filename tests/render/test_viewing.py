"""Maximum intensity, the clipping plane, window and level, panning, signed maps and sparse rays."""

import numpy as np
import pytest
import trimesh
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.render import render_volume
from edgesmith.edge_render.scene import Scene
from edgesmith.edge_render.volume import Volume
from PIL import Image
from scipy.ndimage import gaussian_filter
from support.volumes import ball, blobs, radii


def picture(device, volume, camera, size=(64, 64), **look):
    with Scene("unused", **look).renderer(device, volume) as renderer:
        return renderer.picture(camera, size).astype(int)


def test_maximum_intensity_through_a_window(device):
    voxels = blobs((32, 32, 32))
    voxel_for_pixel = Camera(0, 90, zoom=3**0.5, orthographic=True)
    seen = picture(
        device, Volume.from_array(voxels), voxel_for_pixel, (32, 32), mip=True, window=200, level=120
    )
    expected = np.clip((voxels.max(axis=0)[::-1] - 20.0) / 200, 0, 1) * 255
    assert np.abs(seen[..., 0] - expected).mean() < 2 and expected.max() == 255


def test_a_table_is_stretched_over_the_window(tmp_path):
    (tmp_path / "t.csv").write_text("value,colour,opacity\n0,red,0\n1,red,0.2\n4,blue,1\n")
    transfer = Scene("unused", transfer=str(tmp_path / "t.csv"), window=400, level=40).transfer_function(
        ball()
    )
    assert transfer.values.tolist() == [-160, -60, 240]


@pytest.mark.parametrize("look", [{}, {"mip": True}, {"levels": (5,)}])
def test_a_plane_cuts_away_one_side(device, look):
    volume = Volume.from_array(ball().voxels.clip(0), np.diag([-1, 1, 1, 1]))
    whole = picture(device, volume, Camera(0, 0, orthographic=True), **look)
    cut = picture(device, volume, Camera(0, 0, orthographic=True, clip=(1, 0, 0, 0.75)), **look)
    edge = 32 + round(10 * 64 / (40 * 3**0.5))  # three quarters of the way along the world's x
    assert whole[:, edge + 1 :].any() and not cut[:, edge + 1 :].any()
    assert np.abs(cut - whole)[:, : edge - 1].max() <= 1


def test_a_plane_removes_the_near_or_the_far_part(device):
    voxels = np.zeros((16, 16, 16), np.uint8)
    voxels[:, :4], voxels[:, -4:] = 255, 100
    grey = {"mip": True, "window": 255, "level": 127.5}
    seen = [
        picture(device, Volume.from_array(voxels), Camera(0, 0, clip=(0, y, 0, 0.5)), **grey) for y in (-1, 1)
    ]
    assert [item[32, 32, 0] for item in seen] == pytest.approx([100, 255], abs=1)


def test_panning_shifts_the_picture(device):
    volume = Volume.from_array(blobs())
    still, panned = (picture(device, volume, Camera(pan=pan), (96, 64)) for pan in ((0, 0), (0.25, 0.125)))
    assert np.abs(panned[4:, :-8] - still[:-4, 8:]).max() <= 1


def orbital():
    return (np.arange(40) - 19.5) * np.exp(-(radii((40, 40, 40)) ** 2) / 60)


@pytest.mark.parametrize("look", [{}, {"transfer": "xray"}, {"levels": (-1, 1)}])
def test_a_signed_map_shows_its_lobes_and_no_box(device, look):
    seen = picture(device, Volume.from_array(orbital()), Camera(0, 0), **look)
    left, right = seen[32, 26], seen[32, 37]
    assert not seen[16:20, 16:20].any() and left.any() and right.any()
    assert look.get("transfer") or (left[2] > left[0] and right[0] > right[2])


def test_a_negative_lobe_is_exported_the_right_way_out(device, tmp_path):
    np.save(tmp_path / "v.npy", orbital())
    render_volume(Scene(tmp_path / "v.npy", (-1,)), tmp_path / "a.png", size=(8, 8), mesh=tmp_path / "a.stl")
    assert 0 < trimesh.load(tmp_path / "a.stl").volume < 40**3 / 10


def test_a_scan_with_negative_values_is_no_signed_map():
    noise = np.random.default_rng(0).normal(size=(40, 40, 40))
    chest = np.where(radii((40, 40, 40)) < 22, 30, -1000) + 20 * noise + 4.0 * blobs((40, 40, 40))
    mri = blobs((40, 40, 40)) + 2 * noise
    assert not Volume.from_array(chest).signed_reach and not Volume.from_array(mri).signed_reach
    assert Volume.from_array(gaussian_filter(noise, 2)).signed_reach


@pytest.mark.parametrize("size", [(200, 200), (203, 197)])
def test_sparse_rays_lose_almost_nothing(device, monkeypatch, size):
    voxels = blobs()
    voxels[3, 3, 3] = 255  # the least that must not be missed
    arguments = device, Volume.from_array(voxels), Camera(), size
    sparse = picture(*arguments, background="navy")
    monkeypatch.setattr("edgesmith.edge_render.raycast.SPARSE_FROM", 1000)
    errors = np.abs(sparse - picture(*arguments, background="navy"))
    assert 0 < errors.mean() < 0.2 and errors.max() < 16


def test_the_options(edgesmith, device, volume_file, tmp_path):
    options = ["--mip", "--window", "100", "--level", "80", "--pan", "-0.2,0.1", "--clip", "-Y:30%"]
    edgesmith("render", volume_file, "-o", tmp_path / "a.png", "--size", "64", *options)
    camera = Camera(pan=(-0.2, 0.1), clip=(0, -1, 0, 0.3))
    expected = picture(device, Volume.from_array(blobs()), camera, mip=True, window=100, level=80)
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), expected)
