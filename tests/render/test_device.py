"""What OpenGL allows a driver to do, and llvmpipe never does."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import MagicMock

import moderngl
import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.choices import Api
from edgesmith.edge_render.device import COMPUTE_HEADERS, DRAWING_HEADERS, open_device, shader_text
from edgesmith.edge_render.extraction import extract_surfaces
from edgesmith.edge_render.layers import Layer
from edgesmith.edge_render.render import render_volume
from edgesmith.edge_render.scene import Scene
from edgesmith.edge_render.surfaces import SurfaceRenderer
from edgesmith.edge_render.volume import Volume
from PIL import Image
from support.programs import need_program
from support.volumes import ball


def flag_errors(device, monkeypatch, names):
    errors = iter(names)
    monkeypatch.setattr(type(device.context), "error", property(lambda _: next(errors, "GL_NO_ERROR")))
    return errors


def test_choosing_a_device(device):
    assert open_device(device.info.renderer[:6].upper()) is device


@pytest.mark.parametrize(
    ("wall_ms", "counted_ns", "expected_ms"),
    [(9, 7_000_000, 7), (9, 0, 9), (6000, 2**32 - 1, 6000), (1500, 5, 1500)],
)
def test_a_timer_may_have_30_bits_or_none(device, monkeypatch, wall_ms, counted_ns, expected_ms):
    monkeypatch.setattr(device, "info", replace(device.info, software=False))
    assert 0 < device.time_ms(lambda: None) < 4000
    monkeypatch.setattr(device, "_timer", MagicMock(elapsed=counted_ns))
    monkeypatch.setattr("time.perf_counter_ns", iter([0, wall_ms * 10**6]).__next__)
    assert device.time_ms(lambda: None) == expected_ms


@pytest.mark.parametrize("name", ["classify", "count", "vertices", "triangles", "order_rows", "order_cells"])
@pytest.mark.parametrize("api", Api)
def test_compute_shaders_are_standard_glsl(name, api):
    need_program("glslangValidator")
    blocks = "" if name.startswith("order") else "#define SAMPLER usampler3D\n" + shader_text("blocks.glsl")
    source = COMPUTE_HEADERS[api] + shader_text("compute.glsl") + blocks + shader_text(f"{name}.comp")
    checked = subprocess.run(
        ["glslangValidator", "--stdin", "-S", "comp"], input=source, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    ("vertices", "fragments"), [("cover", "edges"), ("cover", "fill"), ("surface", "surface")]
)
def test_drawing_shaders_are_standard_glsl_es(tmp_path, vertices, fragments):
    need_program("glslangValidator")
    for name in (f"{vertices}.vert", f"{fragments}.frag"):
        (tmp_path / name).write_text(DRAWING_HEADERS[Api.es] + "#define CUT 1\n" + shader_text(name))
    checked = subprocess.run(["glslangValidator", "-l", *tmp_path.iterdir()], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_shader_that_the_driver_refuses(device):
    with pytest.raises(EdgesmithError, match=r"cannot compile the shader 'surface'.*too old"):
        device.program("surface", "#error too old\n")


@pytest.mark.parametrize("levels", [(), (60,)])
@pytest.mark.parametrize(
    ("error", "cause"), [("GL_OUT_OF_MEMORY", "out of memory"), ("GL_CONTEXT_LOST", "lost")]
)
def test_a_flagged_error_never_passes_as_a_picture(
    device, volume_file, tmp_path, monkeypatch, levels, error, cause
):
    """Whenever the driver reports it, and behind another error too. No buffer stays on the device."""
    buffers, create = [], device.context.buffer
    monkeypatch.setattr(
        device.context, "buffer", lambda *a, **k: buffers.append(create(*a, **k)) or buffers[-1]
    )
    for clean_checks in range(20):
        errors = flag_errors(device, monkeypatch, ["GL_NO_ERROR"] * clean_checks + ["GL_INVALID_ENUM", error])
        try:
            render_volume(Scene(volume_file, levels), tmp_path / "a.png", size=(8, 8))
        except EdgesmithError as refusal:
            assert cause in refusal.cause and "--grid" in refusal.remedy
        else:
            break
    assert clean_checks > 3 and next(errors) in ("GL_NO_ERROR", "GL_INVALID_ENUM")
    assert all(isinstance(buffer.mglo, moderngl.InvalidObject) for buffer in buffers)


@pytest.mark.usefixtures("device")
def test_other_threads_and_sizes_draw_the_same(volume_file):
    def picture(sizes):
        scene = Scene(volume_file)
        with scene.renderer(open_device(), scene.load()) as renderer:
            return [renderer.picture(Camera(), size) for size in sizes][-1]

    here = picture([(9, 7), (31, 17)])
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(picture, [(31, 17)]).result(), here)


def specks():
    """Each is closed by 6 vertices, which take more room than its 8 triangles."""
    voxels = np.zeros((12, 12, 12), np.uint8)
    voxels[::2, ::2, ::2] = 9
    return voxels


def wall():
    """Many short rows, and almost no triangles."""
    voxels = np.zeros((40, 40, 2), np.uint8)
    voxels[5, 5] = 9
    return voxels


@pytest.mark.parametrize("voxels", [specks(), wall(), ball().voxels])
@pytest.mark.usefixtures("compute_device")
def test_no_shader_gets_a_buffer_over_the_limit(device, monkeypatch, voxels):
    sizes, bind = [], moderngl.Buffer.bind_to_storage_buffer
    monkeypatch.setattr(
        moderngl.Buffer,
        "bind_to_storage_buffer",
        lambda buffer, at: sizes.append(buffer.size) or bind(buffer, at),
    )
    scene = device, Volume.from_array(voxels), [Layer(4, (1, 1, 1), 1)]
    with SurfaceRenderer(*scene) as renderer:
        renderer.frame_ms(Camera(), (8, 8))
    monkeypatch.setattr(device, "max_buffer_bytes", max(sizes) - 1)
    with pytest.raises(EdgesmithError, match="needs a buffer"):
        SurfaceRenderer(*scene)


@pytest.mark.usefixtures("compute_device")
def test_work_beyond_one_row_of_groups(device, monkeypatch):
    (whole,) = extract_surfaces(device, ball(), [5])
    monkeypatch.setattr("edgesmith.edge_render.device.MAX_GROUPS", 3)
    (folded,) = extract_surfaces(device, ball(), [5])
    np.testing.assert_array_equal(folded.points[folded.faces], whole.points[whole.faces])


def test_normals_beside_a_no_data_value(either_device):
    voxels = ball().voxels.copy()
    voxels[voxels < 4] = -3e38
    (mesh,) = extract_surfaces(either_device, Volume.from_array(voxels), [5])
    np.testing.assert_allclose(np.linalg.norm(mesh.normals, axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("levels", [(), (60, 120)])
@pytest.mark.usefixtures("mesa")
def test_a_second_driver_with_opengl_33_draws_the_same(
    edgesmith, device, volume_file, tmp_path, monkeypatch, levels
):
    """softpipe interprets shaders, and shares neither sampler nor rasteriser with llvmpipe."""
    options = ["--size", "40", *(["--iso", *levels] if levels else [])]
    softpipe = os.environ | {"LIBGL_ALWAYS_SOFTWARE": "1", "GALLIUM_DRIVER": "softpipe"}
    done = edgesmith(
        "render", volume_file, "-o", tmp_path / "a.png", *options, "--device", "softpipe", env=softpipe
    )
    assert "3.3 (Core" in done.stdout and "software rendering" in done.stdout
    monkeypatch.setattr(device, "has_compute", False)
    render_volume(Scene(volume_file, levels), tmp_path / "b.png", size=(40, 40))
    theirs, ours = (np.asarray(Image.open(tmp_path / name), int) for name in ("a.png", "b.png"))
    assert ours.max() > 100 and np.abs(theirs - ours).mean() < 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="these variables steer Mesa")
def test_no_opengl_is_explained(edgesmith, volume_file, tmp_path):
    none = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json"), "DISPLAY": ""}
    refused = edgesmith("render", volume_file, "-o", tmp_path / "b.png", env=none, status=1)
    assert "apt install libegl1" in refused.stderr
