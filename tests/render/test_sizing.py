"""Frames are really drawn, but a formula stands in for the clock wherever a time is asserted."""

import json
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from edgesmith.cli.main import app
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.perf import checking
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.live_source import LiveSource
from edgesmith.edge_render.perf.predict import predict_table
from edgesmith.edge_render.perf.predictor import load_predictor
from edgesmith.edge_render.perf.sizing import size_workload
from edgesmith.edge_render.perf.stage import Quality, Stage
from edgesmith.edge_render.scene import Scene
from PIL import Image
from support.volumes import blobs
from typer.testing import CliRunner

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "frame-rate.md"


OLD_PREDICTOR = Path(__file__).with_name("frames_version_1.perf")
SCREEN = (160, 120)


def modelled_ms(_, quality, camera):
    """The pixels that a ball covers, times the work behind each."""
    covered = min(0.5 * (camera.zoom * min(quality.size)) ** 2, quality.width * quality.height)
    detail = quality.layers or 2 / quality.step
    if not quality.layers and camera.zoom * min(quality.size) * 40 / quality.grid / 59.5 >= 2.5:
        detail *= 0.6  # sparse rays
    triangles = (quality.layers or 0) * quality.grid**2
    return 1 + triangles / 150 + covered / 1000 * detail * (1 + 0.3 * np.sin(np.radians(camera.elevation)))


def worst_share(sizing):
    cameras = [Camera(0, 90, zoom) for zoom in np.linspace(*sizing.zoom_range, 200)]
    return (
        max(modelled_ms(None, Quality(**sizing.settings), view) for view in cameras) / sizing.frame_budget_ms
    )


@pytest.fixture(scope="module", params=[(), (40, 120)])
def predictor(request, tmp_path_factory, any_device):
    folder = tmp_path_factory.mktemp("live")
    np.save(folder / "v.npy", blobs())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stage, "frame_ms", modelled_ms)
        learn(
            LiveSource(Scene(folder / "v.npy", request.param), SCREEN),
            folder / "p",
            budget=100,
            strategy="passive",
        )
    return folder / "p"


@pytest.mark.parametrize("slowdown", [1, 1.5])
def test_holds_the_rate_at_every_zoom_and_uses_the_time(predictor, monkeypatch, slowdown):
    monkeypatch.setattr(Stage, "frame_ms", lambda *setting: slowdown * modelled_ms(*setting))
    sizing = size_workload(predictor, 30, seconds=0.001)
    assert sizing.holds and not sizing.highest_quality and sizing.zoom_range == [1, 4]
    assert 0 < sizing.uncertainties[0] < sizing.predictions[0] < 1.2 * 1000 / 30
    assert 0.7 < slowdown * worst_share(sizing) < 0.95


def test_settings_that_passed_are_not_checked_again(predictor, monkeypatch):
    """The smallest picture looks best here, and leaves most of the frame time over."""
    checked, run = [], checking.sustained_run
    monkeypatch.setattr(Stage, "frame_ms", modelled_ms)
    monkeypatch.setattr(checking, "_best_looking", lambda stage, _: stage.best.at_width(48, SCREEN))
    monkeypatch.setattr(checking, "sustained_run", lambda *given: checked.append(given[1]) or run(*given))
    assert size_workload(predictor, 10, seconds=0.001).holds and len(checked) == 1


def test_a_stated_range_of_zoom(predictor):
    still, zoomed = (size_workload(predictor, 30, check=False, max_zoom=most) for most in (1, 3))
    assert worst_share(still) < 1 and worst_share(zoomed) < 1 and still.settings != zoomed.settings
    with pytest.raises(EdgesmithError, match=r"learnt for zoom 1 to 4.*--max-zoom 9"):
        size_workload(predictor, 30, max_zoom=9)


def test_noisy_timings_are_refused(predictor, volume_file, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(
        Stage, "frame_ms", lambda *setting: modelled_ms(*setting) * random.choice([1, 1, 1, 4])
    )
    with pytest.raises(EdgesmithError, match="too noisy"):
        size_workload(predictor, 30, seconds=0.001)
    if not load_predictor(predictor).scene.levels:
        monkeypatch.setattr(
            Stage, "frame_ms", lambda *setting: modelled_ms(*setting) * 3 * 4 ** np.sin(setting[1].width)
        )
        learn(LiveSource(Scene(volume_file), SCREEN), tmp_path / "p", budget=30, strategy="passive")
        with pytest.raises(EdgesmithError, match=r"too noisy.*median error is"):
            size_workload(tmp_path / "p", 30, check=False)


def test_a_device_predictor_sizes_a_new_volume_at_a_desk(
    device, edgesmith, volume_file, tmp_path, monkeypatch
):
    def by_triangles(stage, quality, _):
        return 1 + stage.renderer(quality).triangles / 500 + quality.width * quality.height / 2000

    monkeypatch.setattr(Stage, "frame_ms", by_triangles)
    learnt = learn(LiveSource(Scene(levels=(90,)), SCREEN, 40), tmp_path / "p", budget=60, strategy="passive")
    assert learnt.any_volume and learnt.median_error < 0.05
    no_device = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json"), "DISPLAY": ""}
    options = ["--volume", volume_file, "--iso", "30", "--json"]
    result = json.loads(
        edgesmith("perf", "size", tmp_path / "p", "--fps", 30, *options, env=no_device).stdout
    )
    assert result["holds"] is None and "--iso 30" in result["command"]

    scene, quality = Scene(volume_file, (30,)), Quality(**result["settings"])
    stage = Stage(device, scene, scene.load(), Camera(), quality)
    assert 22 < by_triangles(stage, quality, None) < 1000 / 30
    (tmp_path / "ask.csv").write_text("width,height\n120,90\n")
    predicted = predict_table(tmp_path / "p", tmp_path / "ask.csv", volume=scene).predictions
    assert predicted == [pytest.approx(by_triangles(stage, Quality(120, 90, 40, layers=1), None), rel=0.1)]
    stage.close()
    for volume, message in ((None, "--volume"), (Scene(volume_file, mip=True), "without --mip")):
        with pytest.raises(EdgesmithError, match=message):
            size_workload(tmp_path / "p", 30, volume=volume)


def test_carrying_frames_to_a_slower_device(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(Stage, "frame_ms", lambda *setting: 3 * modelled_ms(*setting))
    learn(LiveSource.like(predictor), tmp_path / "p", budget=40, from_=predictor)
    assert 0.35 < 3 * worst_share(size_workload(tmp_path / "p", 10, check=False)) < 1


def test_what_an_earlier_renderer_measured(device, volume_file, tmp_path, monkeypatch):
    (tmp_path / "ask.csv").write_text("width,height,grid,step,azimuth,elevation\n80,50,40,1,30,20\n")
    result = predict_table(OLD_PREDICTOR, tmp_path / "ask.csv")
    assert result.different_renderer and result.predictions == [pytest.approx(20.65, abs=0.01)]
    sizing = size_workload(OLD_PREDICTOR, 30, check=False)
    assert sizing.different_renderer and sizing.zoom_range == [1, 1]

    journal = OLD_PREDICTOR.with_suffix(".perf.measurements.jsonl").read_bytes()
    (tmp_path / "p.measurements.jsonl").write_bytes(journal)
    monkeypatch.setattr(Stage, "frame_ms", modelled_ms)
    assert learn(LiveSource(Scene(volume_file), (96, 64)), tmp_path / "p", budget=10).resumed == 0
    assert (tmp_path / "p.measurements.old1.jsonl").read_bytes() == journal
    assert learn(LiveSource(Scene(volume_file), (96, 64)), tmp_path / "p", budget=11).resumed == 10
    assert not predict_table(tmp_path / "p", tmp_path / "ask.csv").different_renderer
    assert json.loads(np.load(tmp_path / "p")["header"].tobytes())["version"] == 2


def test_extremes_and_memory(predictor, monkeypatch):
    monkeypatch.setattr(Stage, "frame_ms", modelled_ms)
    best = size_workload(predictor, 1, seconds=0.001)
    assert best.highest_quality and (best.settings["width"], best.settings["grid"]) == (160, 40)
    limit = best.memory_bytes - 40_000
    limited = size_workload(predictor, 1, memory_mib=limit / 2**20, seconds=0.001)
    assert 0.8 * limit < limited.memory_bytes <= limit
    with pytest.raises(EdgesmithError, match="lowest settings do not hold 5000"):
        size_workload(predictor, 5000, seconds=0.001)
    with pytest.raises(EdgesmithError, match="lowest settings need"):
        size_workload(predictor, 30, memory_mib=0.001)


def test_another_device_or_volume_is_flagged(predictor, device, monkeypatch, tmp_path):
    np.save(tmp_path / "other.npy", blobs(seed=1))
    assert "--volume" in size_workload(predictor, 30, volume=tmp_path / "other.npy").unchecked_because
    monkeypatch.setattr(device, "info", replace(device.info, driver="newer"))
    sizing = size_workload(predictor, 30)
    assert sizing.holds is None and "different device" in sizing.unchecked_because
    assert worst_share(sizing) < 1


def test_the_guide(device, tmp_path, monkeypatch):
    """Its commands on a small volume."""
    import nibabel

    def edgesmith(*words):
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Stage, "frame_ms", modelled_ms)
    nibabel.save(nibabel.Nifti1Image(blobs(), np.eye(4)), tmp_path / "engine.nii.gz")
    smaller = {
        "learn": ["--size", "64x64", "--budget", "40", "--grid", "24"],
        "size": ["--seconds", "0.001"],
    }
    commands = [
        shlex.split(line) for line in re.findall(r"^\$ edgesmith (.*)", GUIDE.read_text("utf-8"), re.M)
    ]
    assert len(commands) >= 4
    for command in commands:
        extra = smaller.get(command[1], ["--size", "64x64"])
        result = json.loads(edgesmith(*command, *extra, "--json").stdout)
        if command[1] == "size":
            assert result["holds"]
            edgesmith(*shlex.split(result["command"])[1:])
            with Image.open(tmp_path / "frame.png") as frame:
                assert frame.size == (result["settings"]["width"], result["settings"]["height"])
