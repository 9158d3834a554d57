"""The work that a frame is expected to be, against geometry and against the renderers themselves."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from edgesmith.edge_render import revision
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.perf.live_source import LiveSource
from edgesmith.edge_render.perf.profiles import profile_of
from edgesmith.edge_render.perf.space import GENERATORS, as_rows
from edgesmith.edge_render.perf.work import fit_trend, work_of
from edgesmith.edge_render.scene import Scene
from edgesmith.edge_render.volume import Volume
from support.volumes import ball, blobs

FRAME = {
    "width": 90.0,
    "height": 60.0,
    "azimuth": 40.0,
    "elevation": 25.0,
    "zoom": 1.0,
    "pan x": 0.0,
    "pan y": 0.0,
}


def work(scene, volume, **changes):
    grid = max(volume.size)
    rows = as_rows([FRAME | {"grid": float(grid)} | changes])
    return {
        name: column[0] for name, column in work_of(profile_of(scene, volume, [grid]), rows, True).items()
    }


def test_samples_are_the_volume_over_a_pixel_and_a_step():
    haze = Volume.from_array(np.random.default_rng(0).random((30, 40, 50)))
    found = work(Scene(transfer="xray"), haze, step=0.5)
    assert found["samples"] == pytest.approx(haze.voxels.size * found["magnified"] ** 2 / 0.5, rel=0.05)
    assert found["magnified"] == pytest.approx(Camera().pixels_a_voxel(haze, (90, 60)))


def test_a_sphere_covers_its_disc_twice_and_half_of_that_at_the_edge():
    whole = work(Scene(levels=(5,)), ball(), layers=1.0)
    assert whole["fragments"] == pytest.approx(2 * np.pi * (15 * whole["magnified"]) ** 2, rel=0.05)
    half = work(Scene(levels=(5,)), ball(), layers=1.0, **{"pan y": 1.0})
    assert half["fragments"] / whole["fragments"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("scene", [Scene(levels=(40.5, 120.5)), Scene()])
def test_triangles_and_memory_need_no_device(device, scene):
    volume = Volume.from_array(blobs())
    (rung,) = profile_of(scene, volume, [30])
    with scene.renderer(device, volume, 30) as renderer:
        assert sum(getattr(rung, "triangles", [])) == pytest.approx(renderer.triangles, rel=0.05)
        assert 0.95 < rung.memory_bytes / renderer.allocations.bytes < 1.9  # a GPU also holds the order


def test_the_trend_shrugs_off_frames_that_were_held_up():
    random = np.random.default_rng(0)
    counts = {"frames": np.ones(80), "samples": np.exp(random.uniform(8, 16, 80)), "idle": random.random(80)}
    times = (0.5 + 3e-6 * counts["samples"]) * np.where(np.arange(80) % 10, 1, 4)
    np.testing.assert_allclose(fit_trend(list(counts), counts, times).costs[:2], [0.5, 3e-6], rtol=0.08)


def test_offsets_are_zero_on_a_tile_edge_and_greatest_in_its_middle():
    offsets = GENERATORS["tile_offsets"][0](np.array([128.0, 64, 144]), np.array([64.0, 64, 100]))
    np.testing.assert_allclose(offsets, [[0, 0.5, 0.08], [0.5, 0.5, 0.14], [0, 0.5, 0.08]])


@pytest.mark.parametrize(("name", "tiled"), [("llvmpipe (LLVM 15)", True), ("V3D 4.2", False)])
def test_only_llvmpipe_has_those_tiles(device, volume_file, monkeypatch, name, tiled):
    monkeypatch.setattr(device, "info", replace(device.info, renderer=name))
    assert bool(LiveSource(Scene(volume_file), (64, 64)).model_space.generated) == tiled


def test_changed_shaders_get_a_new_revision():
    """If the change can alter a frame's time, raise RENDERER_REVISION. Then note the new checksum here."""
    shaders = sorted(Path(revision.__file__).with_name("shaders").iterdir())
    checksum = zlib.crc32("".join(path.read_text(encoding="utf-8") for path in shaders).encode())
    assert (revision.RENDERER_REVISION, checksum) == (2, 3998400608)
