"""`import edgesmith` is quick, typed and takes strings, and the paths of earlier manuals still hold."""

import inspect
import pkgutil
import subprocess
import sys

import edgesmith
import pytest

DOCUMENTED_IN_0_2 = """
    common.data.open_data common.errors.EdgesmithError common.preprocessing.Preprocessing
    convert.conversion.convert_model convert.graph.interpreter.Interpreter convert.loading.load_graph
    edge_render.camera.Camera edge_render.device.open_device edge_render.perf.learner.learn
    edge_render.perf.live_source.LiveSource edge_render.perf.opening.open_timings
    edge_render.perf.predict.predict_table edge_render.perf.sizing.size_workload
    edge_render.render.render_volume edge_render.scene.Scene edge_render.viewer.view_volume
    firmware_gen.compiler.compile_model firmware_gen.eiq.header.write_headers
    firmware_gen.image.build_model.build_model firmware_gen.inspection.inspect_model
    host_tools.board.Board host_tools.demo.tour.run_demo host_tools.estimate.estimate_latency
    host_tools.estimate_network.estimate_network_ms host_tools.flash.flash.flash_drive
    host_tools.flash.flash.flash_probe host_tools.flash.flash.flash_serial
    host_tools.flash.flash.run_from_ram host_tools.monitor.watch.monitor
    host_tools.monitor.watch.read_inferences host_tools.ports.list_ports
    host_tools.profile.measure.profile_and_compare host_tools.profile.measure.profile_model
    host_tools.validate.validate host_tools.virtual.server.serve_board
    host_tools.virtual.server.virtual_port models.pointnet.networks.build_pointnet
    models.pointnet.settings.Settings models.rcnx.network.build_network models.rcnx.train.train_classifier
    models.storage.load_model models.storage.save_model models.training.loop.fit
    models.training.task.Recipe models.tuning.search.tune site_scan.clouds.files.read_cloud
    site_scan.clouds.files.write_cloud site_scan.progress.tracking.check_progress
    site_scan.scenes.generator.generate_scenes site_scan.segmentation.labelling.label_points
    site_scan.segmentation.segment.segment_scan site_scan.segmentation.train.train_pointnet
"""


def python(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", **options)


def test_importing_it_loads_no_stage():
    loaded = python("import sys, edgesmith; print(*sys.modules)", check=True).stdout.split()
    assert not {"numpy", "typer", "edgesmith.common"} & set(loaded)


@pytest.mark.parametrize("path", DOCUMENTED_IN_0_2.split())
def test_a_path_of_an_earlier_manual_is_the_real_home(path):
    module, name = path.rsplit(".", 1)
    found = pkgutil.resolve_name(f"edgesmith.{module}:{name}")
    assert f"{found.__module__}.{found.__name__}" == f"edgesmith.{path}"


def test_every_path_may_be_a_string():
    functions = [getattr(edgesmith, name) for name in edgesmith.__all__ if name.islower()]
    annotations = {
        (function.__name__, name): str(parameter.annotation)
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
    }
    assert [key for key, text in annotations.items() if "Path" in text and "str" not in text] == []


def test_strings_reach_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edgesmith.run_demo(output="demo")
    edgesmith.write_headers("demo/demo.tflite", "eiq", image="demo/pictures/star/0.png")
    edgesmith.profile_and_compare("demo/demo.tflite", html="p.html", output="p.json")
    (tmp_path / "log.txt").write_text("Inference time: 3 ms\nDetected: cat (90%)\n", encoding="utf-8")
    assert edgesmith.monitor(log="log.txt", record="log.csv").count == 1
    assert edgesmith.validate("demo/demo.tflite", "demo/pictures").accuracy == 1
    assert all((tmp_path / name).exists() for name in ("eiq/labels.h", "p.html", "p.json", "log.csv"))


def test_a_missing_extra_is_named():
    done = python("import sys, edgesmith; sys.modules['scipy'] = None; edgesmith.check_progress")
    assert "EdgesmithError: This needs the 'scan' extra" in done.stderr
