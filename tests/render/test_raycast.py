import subprocess

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.raycast import RayCaster
from edgesmith.edge_render.transfer import TransferFunction, load_transfer
from edgesmith.edge_render.volume import Volume
from support.opengl_es import exported_picture
from support.programs import need_program
from support.volumes import ball, blobs, numpy_ray_cast


@pytest.fixture(autouse=True)
def bytes_stay_bytes(monkeypatch):
    """As they do in volumes of a real size."""
    monkeypatch.setattr("edgesmith.edge_render.ray_field.SMALL_VOXELS", 0)


def white(values, opacities):
    return TransferFunction(np.array(values, float), np.array([(1, 1, 1, opacity) for opacity in opacities]))


@pytest.mark.parametrize(
    ("voxels", "camera", "preset"),
    [
        (blobs(), Camera(), "warm"),
        (blobs().astype(np.int16) * 12 - 1000, Camera(90, 0, orthographic=True), "grey"),
        (255 - blobs() / 2.0, Camera(200, -60, zoom=2), "xray"),
    ],
)
def test_matches_a_plain_ray_caster(device, voxels, camera, preset):
    volume = Volume.from_array(voxels, np.diag([1, -1, 1.5, 1]))
    transfer = load_transfer(preset, volume)
    with RayCaster(device, volume, transfer, step=0.5) as caster:
        picture = caster.picture(camera, (48, 40))
    expected = numpy_ray_cast(volume, transfer, camera, (48, 40))
    assert expected.max() > 100
    errors = np.abs(picture.astype(int) - expected)
    assert errors.mean() < 0.8
    assert np.quantile(errors, 0.99) <= 6


@pytest.mark.parametrize("step", [0.125, 1, 3])
def test_a_ball_absorbs_by_its_thickness_at_any_step(device, step):
    with RayCaster(device, ball(), white([4.9, 5.1], [0, 0.03]), step) as caster:
        picture = caster.picture(Camera(orthographic=True), (69, 69))
    for offset in (0, 9):
        thickness = 2 * np.sqrt(15**2 - offset**2)
        assert picture[34, 34 + offset, 0] == pytest.approx(255 * (1 - 0.97**thickness), abs=4 + 2 * step)
    assert picture[34, 34 + 17, 0] == 0


def test_a_thin_shell_between_samples_shows(device):
    with RayCaster(device, ball(), white([-20, 7.98, 8, 8.02, 20], [0, 0, 0.9, 0, 0]), step=2) as caster:
        picture = caster.picture(Camera(orthographic=True), (69, 69))
    assert picture[28:41, 28:41].min() > 3


def test_leaping_changes_nothing(device, monkeypatch):
    volume = Volume.from_array(blobs((40, 50, 61), seed=3))
    transfer = white([130, 255], [0, 0.8])
    with RayCaster(device, volume, transfer) as caster:
        leaping = caster.picture(Camera(), (96, 96))
    monkeypatch.setattr(
        "edgesmith.edge_render.raycast.block_distances", lambda seen: np.zeros(seen.shape, "u1")
    )
    with RayCaster(device, volume, transfer) as caster:
        assert np.abs(caster.picture(Camera(), (96, 96)).astype(int) - leaping).max() <= 1


def test_the_camera_has_x_to_the_right_and_z_up(device):
    voxels = np.zeros((16, 16, 16), np.uint8)
    voxels[12:, :, 12:] = 255
    with RayCaster(device, Volume.from_array(voxels), white([0, 255], [0, 0.5])) as caster:
        rows, columns = np.nonzero(caster.picture(Camera(0, 0), (32, 32))[..., 0])
    assert rows.max() < 16 < columns.min()


@pytest.mark.parametrize(("kind", "shade"), [("u1", False), ("f4", True)])
def test_the_export_is_glsl_es_and_draws_the_same(device, es_device, tmp_path, kind, shade):
    volume = Volume.from_array(blobs().astype(kind), np.diag([1, 1, 2, 1]))
    with RayCaster(device, volume, load_transfer("warm", volume), 1.5, shade=shade) as caster:
        files, expected = caster.export(Camera(), (64, 48)), caster.picture(Camera(), (64, 48))
    assert np.abs(exported_picture(files).astype(int) - expected).max() <= 2
    need_program("glslangValidator")
    for name in ("raycast.vert", "raycast.frag"):
        assert files[name].startswith("#version 300 es")
        (tmp_path / name).write_text(files[name])
    checked = subprocess.run(["glslangValidator", "-l", *tmp_path.iterdir()], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_transfer_tables(tmp_path):
    path = tmp_path / "bone.csv"
    for text in (
        "value,colour,opacity\n10,black,0\n200,#ff0000,0.5\n",
        "Bone\n\nValue;R;G;B;Alpha\n200;255;0;0;0,5\n10;0;0;0;0\n",
    ):
        path.write_text(text)
        np.testing.assert_allclose(load_transfer(path, ball())(np.array([105])), [[0.5, 0, 0, 0.25]])
    for row, message in (
        ("200,dark red,50", "0 to 1"),
        ("200,rde,1", "line 3: 'rde'"),
        (",red,1", "line 3: 'value'"),
    ):
        path.write_text(f"value,colour,opacity\n10,black,0\n{row}\n")
        with pytest.raises(EdgesmithError, match=message):
            load_transfer(path, ball())


def test_a_heavy_frame_is_the_same_in_bands(device, monkeypatch):
    volume = Volume.from_array(blobs())
    with RayCaster(device, volume, load_transfer("warm", volume)) as caster:
        whole = caster.picture(Camera(), (48, 40))
        monkeypatch.setattr("edgesmith.edge_render.raycast.BAND_SAMPLES", 12_000)
        np.testing.assert_array_equal(caster.picture(Camera(), (48, 40)), whole)


def test_axes_in_different_units_are_refused(device):
    seismic = Volume.from_array(blobs(), np.diag([25, 25, 0.004, 1]))
    with pytest.raises(EdgesmithError, match=r"steps across.*--spacing"):
        RayCaster(device, seismic, load_transfer("warm", seismic))


@pytest.mark.parametrize("padding", [-1000, -2000, -3024, -32768])
def test_presets_leave_air_clear_in_a_padded_scan(padding):
    scan = blobs().astype(np.int16) * 8 - 1000
    scan[:, :6, :6] = padding
    air, bone = load_transfer("warm", Volume.from_array(scan))(np.array([-1000, 900]))[:, 3]
    assert air == 0 and bone > 0.5
