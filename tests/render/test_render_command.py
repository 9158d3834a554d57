import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.device import TIMER_WRAP_NS, open_device, shader_text
from edgesmith.edge_render.render import render_volume
from edgesmith.edge_render.scene import Scene
from PIL import Image


def test_surfaces_with_a_mesh(edgesmith, volume_file, tmp_path):
    arguments = ["--iso", "40", "90%", "--colour", "red", "#00ff00", "--opacity", "0.3,1", "--size", "80x60"]
    done = edgesmith(
        "render", volume_file, *arguments, "-o", tmp_path / "a.png", "--mesh", tmp_path / "a.ply", "--json"
    )
    result = json.loads(done.stdout)
    mesh = trimesh.load(tmp_path / "a.ply")
    assert result["triangles"] == len(mesh.faces)
    assert mesh.is_watertight and mesh.volume > 0
    assert result["frame_ms"] > 0 and set(result["stages_ms"]) == {"order", "draw"}
    assert result["device"]["renderer"] and result["device"]["driver"]
    picture = np.asarray(Image.open(tmp_path / "a.png"))
    assert picture.shape == (60, 80, 3) and (picture.max(axis=(0, 1)) > (100, 100, 0)).all()


@pytest.mark.parametrize("kind", ["obj", "stl", "glb"])
def test_mesh_formats(volume_file, tmp_path, kind):
    result = render_volume(
        Scene(volume_file, (60,)), tmp_path / "a.png", size=(8, 8), mesh=tmp_path / f"a.{kind}"
    )
    assert len(trimesh.load(tmp_path / f"a.{kind}", force="mesh").faces) == result.triangles


@pytest.mark.parametrize("name", ["turn.gif", "turn.png", "turn.webp"])
def test_turntable(volume_file, tmp_path, name):
    render_volume(Scene(volume_file), tmp_path / name, size=(32, 32), turntable=5)
    with Image.open(tmp_path / name) as animation:
        assert animation.n_frames == 5


@pytest.mark.skipif(sys.platform != "linux", reason="these variables steer Mesa")
def test_opengl_33_is_enough_and_none_is_explained(edgesmith, volume_file, tmp_path):
    old = os.environ | {"MESA_GL_VERSION_OVERRIDE": "3.3", "MESA_GLSL_VERSION_OVERRIDE": "330"}
    for extra in ([], ["--iso", "60"]):
        done = edgesmith("render", volume_file, "-o", tmp_path / "a.png", "--size", "32", *extra, env=old)
        assert "3.3 (Core" in done.stdout and "software rendering" in done.stdout
    none = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json"), "DISPLAY": ""}
    assert (
        "apt install libegl1"
        in edgesmith("render", volume_file, "-o", tmp_path / "b.png", env=none, status=1).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (10**6, 5)}, "pixels a side"),
        ({"grid": 5000}, "Use --grid"),
        ({"step": 0}, "step of 0"),
        ({"device": "Voodoo"}, "Choose from: 0: "),
        ({"turntable": 10**7}, "2 to 2048 frames"),
        ({"mesh": "a.ply"}, "Add --iso"),
    ],
)
def test_refusals_keep_the_earlier_picture(volume_file, tmp_path, options, message):
    (tmp_path / "a.png").write_text("earlier")
    with pytest.raises(EdgesmithError, match=message):
        render_volume(Scene(volume_file), tmp_path / "a.png", **options)
    assert (tmp_path / "a.png").read_text() == "earlier"


def test_choosing_a_device(device):
    assert open_device(device.info.renderer[:6].upper()) is device


def test_timer_queries_and_their_wrap(device, monkeypatch):
    monkeypatch.setattr(device, "info", replace(device.info, software=False))
    assert 0 <= device.time_ms(lambda: None) < 4000
    clock = iter([0, TIMER_WRAP_NS * 3 // 2])
    monkeypatch.setattr("time.perf_counter_ns", lambda: next(clock))
    assert device.time_ms(lambda: None) >= TIMER_WRAP_NS / 1e6


@pytest.mark.parametrize("name", ["classify", "count", "vertices", "triangles", "order_rows", "order_cells"])
def test_compute_shaders_are_standard_glsl(name):
    blocks = "" if name.startswith("order") else "#define SAMPLER usampler3D\n" + shader_text("blocks.glsl")
    source = "#version 430\n" + shader_text("compute.glsl") + blocks + shader_text(f"{name}.comp")
    checked = subprocess.run(
        ["glslangValidator", "--stdin", "-S", "comp"], input=source, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


ORBIT = """
import sys
from pathlib import Path
from edgesmith.edge_render import viewer
from edgesmith.edge_render.scene import Scene

def orbit(window):
    window.update()
    canvas = window.winfo_children()[0]
    canvas.event_generate("<Button-1>", x=10, y=10)
    canvas.event_generate("<B1-Motion>", x=35, y=60)
    canvas.event_generate("<Button-4>")
    window.update()
    print(window.title(), window.tk.call("image", "width", canvas.itemcget(1, "image")))

viewer.tkinter.Tk.mainloop = orbit
viewer.view_volume(Scene(Path(sys.argv[1])), size=(64, 48))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the window opens in Xvfb")
def test_the_window_orbits(edgesmith, volume_file):
    pytest.importorskip("tkinter")
    done = subprocess.run(
        ["xvfb-run", "-a", sys.executable, "-c", ORBIT, volume_file], capture_output=True, text=True
    )
    assert done.stdout.startswith("--azimuth 20 --elevation 40 --zoom 1.15"), done.stderr
    assert done.stdout.split()[-1] == "64"
    assert "--turntable" in edgesmith("view", volume_file, env=os.environ | {"DISPLAY": ""}, status=1).stderr


@pytest.mark.parametrize("levels", [(), (60,)])
def test_a_lack_of_memory_never_passes_as_a_picture(device, volume_file, tmp_path, monkeypatch, levels):
    """Whenever the driver reports it, and behind another error too."""
    for clean_checks in range(20):
        errors = iter(["GL_NO_ERROR"] * clean_checks + ["GL_INVALID_ENUM", "GL_OUT_OF_MEMORY"])
        reported = property(lambda _, errors=errors: next(errors, "GL_NO_ERROR"))
        monkeypatch.setattr(type(device.context), "error", reported)
        try:
            render_volume(Scene(volume_file, levels), tmp_path / "a.png", size=(8, 8))
        except EdgesmithError as error:
            assert "out of memory" in error.cause and "--grid" in error.remedy
        else:
            break
    assert clean_checks > 3 and next(errors) in ("GL_NO_ERROR", "GL_INVALID_ENUM")


def test_a_mesh_that_the_grid_smooths_away_is_refused(volume_file, tmp_path):
    with pytest.raises(EdgesmithError, match="finer --grid"):
        render_volume(Scene(volume_file, (255,)), tmp_path / "a.png", grid=5, mesh=tmp_path / "a.ply")
