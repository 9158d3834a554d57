"""Frames are really drawn, but a formula stands in for the clock wherever a time is asserted."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.live_source import LiveSource
from edgesmith.edge_render.perf.sizing import size_workload
from edgesmith.edge_render.perf.stage import Quality, Stage
from edgesmith.edge_render.scene import Scene
from PIL import Image
from support.volumes import blobs

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "frame-rate.md"


def modelled_ms(_, quality, azimuth, elevation):
    detail = quality.layers * (quality.grid / 20) ** 2 if quality.layers else 2 / quality.step
    return 1 + min(quality.size) ** 2 / 1000 * detail * (1 + 0.3 * np.sin(np.radians(elevation)))


@pytest.fixture(scope="module", params=[(), (40, 120)])
def predictor(request, tmp_path_factory, any_device):
    folder = tmp_path_factory.mktemp("live")
    np.save(folder / "v.npy", blobs())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stage, "frame_ms", modelled_ms)
        learn(LiveSource(Scene(folder / "v.npy", request.param), (160, 120)), folder / "p", budget=60)
    return folder / "p"


@pytest.mark.parametrize("slowdown", [1, 1.5])
def test_holds_the_rate_and_uses_the_time(predictor, monkeypatch, slowdown):
    monkeypatch.setattr(Stage, "frame_ms", lambda *setting: slowdown * modelled_ms(*setting))
    sizing = size_workload(predictor, 30, seconds=0.001)
    assert sizing.holds and not sizing.highest_quality
    assert 0 < sizing.uncertainties[0] < sizing.predictions[0] < 1000 / 30
    assert 0.7 < slowdown * modelled_ms(None, Quality(**sizing.settings), 0, 90) / (1000 / 30) < 0.95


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
    assert modelled_ms(None, Quality(**sizing.settings), 0, 90) < 1000 / 30


def test_the_guide(edgesmith, device, tmp_path):
    """Its commands on a small volume, with the real clock and a frame rate that any machine holds."""
    import nibabel

    nibabel.save(nibabel.Nifti1Image(blobs(), np.eye(4)), tmp_path / "engine.nii.gz")
    smaller = {"learn": ["--size", "64x64", "--budget", "10"], "size": ["--fps", "0.5", "--seconds", "0.01"]}
    commands = [
        shlex.split(line) for line in re.findall(r"^\$ edgesmith (.*)", GUIDE.read_text("utf-8"), re.M)
    ]
    assert len(commands) >= 4
    for command in commands:
        extra = smaller.get(command[1], ["--size", "64x64"])
        result = json.loads(edgesmith(*command, *extra, "--json", cwd=tmp_path).stdout)
        if command[1] == "size":
            assert result["holds"]
            edgesmith(*shlex.split(result["command"])[1:], cwd=tmp_path)
            with Image.open(tmp_path / "frame.png") as frame:
                assert frame.size == (result["settings"]["width"], result["settings"]["height"])
