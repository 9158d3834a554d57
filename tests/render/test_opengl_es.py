"""The same pictures where there is only OpenGL ES."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.device import open_device
from edgesmith.edge_render.scene import Scene
from PIL import Image
from skimage.metrics import structural_similarity

ONLY_ES = {"MESA_GL_VERSION_OVERRIDE": "2.1"}


def picture(device, scene, camera=None):
    with scene.renderer(device, scene.load()) as renderer:
        return renderer.picture(camera or Camera(), (96, 80))


@pytest.mark.parametrize("look", [{"shade": True}, {"mip": True}, {"levels": (40, 120)}])
def test_es_draws_what_opengl_draws(device, es_device, volume_file, monkeypatch, look):
    monkeypatch.setattr(es_device, "info", replace(es_device.info, software=False))
    scene, camera = Scene(volume_file, **look), Camera(zoom=2.5, clip=(0, 0, 1, 0.7))
    expected = picture(device, scene, camera)
    assert expected.max() > 100 and "OpenGL ES" in es_device.info.driver
    assert structural_similarity(picture(es_device, scene, camera), expected, channel_axis=2) > 0.995


@pytest.mark.parametrize(("version", "levels"), [("3.0", ()), ("3.0", (40.5, 120.5)), ("3.1", (40.5, 120.5))])
def test_a_board_with_only_es_needs_no_option(
    edgesmith, device, mesa, volume_file, tmp_path, version, levels
):
    board = os.environ | ONLY_ES | {"MESA_GLES_VERSION_OVERRIDE": version, "DISPLAY": ""}
    options = ["-o", tmp_path / "a.png", "--size", "96x80", "--json", *(["--iso", *levels] if levels else [])]
    result = json.loads(edgesmith("render", volume_file, *options, env=board).stdout)
    assert result["device"]["driver"].startswith(f"OpenGL ES {version}")
    expected = picture(device, Scene(volume_file, levels))
    assert structural_similarity(np.asarray(Image.open(tmp_path / "a.png")), expected, channel_axis=2) > 0.99
    if not levels:
        refused = edgesmith("render", volume_file, *options, "--api", "gl", env=board, status=1)
        assert "No OpenGL 3.3 device" in refused.stderr and "Leave out --api" in refused.stderr


def test_a_gpu_with_only_es_comes_before_llvmpipe(mesa, es_device, monkeypatch):
    assert open_device().api == "gl"
    monkeypatch.setattr(es_device, "info", replace(es_device.info, software=False))
    assert open_device() is es_device
