import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.extraction import extract_surfaces
from edgesmith.edge_render.mesh import mesh_bytes
from edgesmith.edge_render.render import render_volume
from edgesmith.edge_render.scene import Scene
from PIL import Image
from support.programs import need_program
from support.volumes import ball

pytestmark = pytest.mark.usefixtures("device")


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


def test_a_ply_holds_what_the_library_would_write(device, monkeypatch):
    monkeypatch.setattr("edgesmith.edge_render.mesh.PLY_BATCH", 1000)
    meshes = extract_surfaces(device, ball(spacing=(-1, 1, 2)), [4, 999, 12])
    rgba = [(1, 0, 0, 0.2), (0, 1, 0, 1), (0, 0.4, 1, 1)]
    ours = trimesh.load(io.BytesIO(mesh_bytes(meshes, rgba, "ply")), "ply", process=False)
    theirs = trimesh.load_mesh(io.BytesIO(mesh_bytes(meshes, rgba, "glb")), "glb", process=False)
    np.testing.assert_array_equal(ours.triangles, theirs.triangles)
    np.testing.assert_array_equal(ours.visual.vertex_colors, theirs.visual.vertex_colors)
    np.testing.assert_allclose(
        ours.vertex_normals, np.concatenate([mesh.normals for mesh in meshes]), atol=1e-6
    )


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
    canvas.event_generate("<Shift-B1-Motion>", x=41, y=60)
    canvas.event_generate("<B3-Motion>", x=341, y=60)
    window.focus_force()
    window.update()
    for key in ("c", "comma", "m"):
        window.event_generate(f"<Key-{key}>")
    window.update()
    print(window.title(), window.tk.call("image", "width", canvas.itemcget(1, "image")))

viewer.tkinter.Tk.mainloop = orbit
viewer.view_volume(Scene(Path(sys.argv[1])), size=(64, 48))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the window opens in Xvfb")
def test_the_window_orbits(edgesmith, volume_file):
    pytest.importorskip("tkinter")
    need_program("xvfb-run")
    done = subprocess.run(
        ["xvfb-run", "-a", sys.executable, "-c", ORBIT, volume_file], capture_output=True, text=True
    )
    assert done.stdout.startswith("--azimuth 20 --elevation 40 --zoom 1.15"), done.stderr
    assert re.search(r"--pan -0.22,0.00 --clip 0.26,-0.72,0.64:0.48 --window 4\d\d.* --mip \|", done.stdout)
    assert done.stdout.split()[-1] == "64"
    assert "--turntable" in edgesmith("view", volume_file, env=os.environ | {"DISPLAY": ""}, status=1).stderr


def test_a_mesh_that_the_grid_smooths_away_is_refused(volume_file, tmp_path):
    with pytest.raises(EdgesmithError, match="finer --grid"):
        render_volume(Scene(volume_file, (255,)), tmp_path / "a.png", grid=5, mesh=tmp_path / "a.ply")


def test_an_export_replaces_only_its_own_files(volume_file, tmp_path):
    def export(**options):
        render_volume(
            Scene(str(volume_file)), str(tmp_path / "a.png"), size=(8, 8), shader=str(tmp_path), **options
        )

    for name in ("voxels.bin", "raycast.frag"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(EdgesmithError, match=f"{name}.*--force"):
            export()
        assert (tmp_path / name).read_text() == "mine"
        export(force=True)
        export()
