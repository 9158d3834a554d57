"""The commands against the virtual board, through a port as with a real one."""

import json
from dataclasses import replace

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen.application.sources import application
from edgesmith.firmware_gen.image.build import build_firmware
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.host_tools.board import Board, Timeouts
from edgesmith.host_tools.demo import SAMPLES
from edgesmith.host_tools.monitor.watch import monitor, read_inferences
from edgesmith.host_tools.profile.compare import pair_layers
from edgesmith.host_tools.profile.measure import profile_and_compare, profile_model
from edgesmith.host_tools.profile.page import profile_page
from edgesmith.host_tools.profile.record import read_profile
from edgesmith.host_tools.validate import validate
from edgesmith.host_tools.virtual.server import serve_board, virtual_port
from edgesmith.tasks.options import TaskOptions
from support.graphs import GraphBuilder
from support.small_models import classifier, saved

FIRST_LAYOUT = {
    "version": 1,
    "model": "old",
    "board": "b",
    "clock_mhz": 600,
    "estimated": False,
    "cycles": 60,
    "ms": 0.0001,
    "macs": 10,
    "ram_bytes": 400,
    "flash_bytes": 900,
    "layers": [
        {
            "name": "conv2",
            "kind": "CONV_2D",
            "shape": [1, 2],
            "macs": 10,
            "cycles": 60,
            "ms": 0.0001,
            "cycles_per_mac": 6.0,
            "weight_bytes": 10,
            "ram_bytes": 8,
        }
    ],
    "memory": {"SRAM_DTC": 500},
    "region_sizes": {"SRAM_DTC": 1000},
    "placement": [{"region": "SRAM_DTC", "content": "data", "size": 500}],
    "buffers": [{"name": "x", "kind": "tensor", "offset": 0, "size": 8, "first_layer": 0, "last_layer": 0}],
}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    firmware = tmp_path_factory.mktemp("firmware") / "demo.bin"
    build_model("zoo:demo", firmware, image=SAMPLES / "triangle" / "1.png")
    with serve_board(firmware) as (name, _):
        yield name


def test_demo_needs_no_tensorflow_and_no_system_compiler(edgesmith, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError", encoding="utf-8")
    bare = {"PATH": "", "HOME": str(tmp_path.home()), "PYTHONPATH": str(tmp_path)}
    lines = edgesmith("demo", "-o", tmp_path / "dé mo", env=bare).stdout.splitlines()
    assert any(line.startswith("     Detected: star (") for line in lines)
    answers = [line.split() for line in lines if ".png" in line]
    assert len(answers) == 8 and all(name.startswith(label) for name, label in answers)
    assert (tmp_path / "dé mo" / "demo.elf").exists()


def test_monitor_reads_our_firmware_and_calls_its_times_estimates(edgesmith, port):
    found = json.loads(edgesmith("monitor", "--port", port, "--count", 2, "--json").stdout)
    assert [inference["label"] for inference in found["inferences"]] == ["triangle"] * 2
    assert found["estimated"] and found["inferences"][0]["ms"] > 0


def test_a_long_run_is_timed_as_the_sum_of_its_layers(port, monkeypatch, tmp_path):
    monkeypatch.setattr("edgesmith.firmware_gen.application.server.LONG_RUN_CYCLES", 0)
    with virtual_port(build_model("zoo:demo", tmp_path / "long.bin").binary) as long_run:
        (summed,) = read_inferences(long_run, count=1)
    (whole,) = read_inferences(port, count=1)
    assert summed.ms == pytest.approx(whole.ms, rel=0.05)


def test_validate_on_a_board(port):
    result = validate("zoo:demo", SAMPLES, port, limit=4)
    assert (result.samples, result.mismatches, result.accuracy, result.ran_on) == (
        4,
        0,
        1,
        "the virtual board",
    )


def test_tools_refuse_a_board_with_another_model(port, tmp_path):
    other = saved(classifier((1, 32, 32, 3), classes=4), tmp_path / "other.tflite")
    for job in (lambda: profile_model(other, port), lambda: validate(other, SAMPLES, port)):
        with pytest.raises(EdgesmithError, match=r"holds demo .* not other"):
            job()


def test_profile_reports_saves_and_sets_the_exit_status(edgesmith, port, tmp_path):
    kept, page = tmp_path / "demo.json", tmp_path / "demo.html"
    done = edgesmith(
        "profile", "zoo:demo", "--port", port, "-o", kept, "--html", page, "--max-ms", 50, "--json"
    )
    found = json.loads(done.stdout)
    assert [layer["name"] for layer in found["layers"]][:3] == ["conv1", "conv2", "conv3"]
    assert sum(layer["cycles"] for layer in found["layers"]) == found["cycles"] > found["macs"] / 2
    assert found["estimated"] and found["ms"] == pytest.approx(found["cycles"] / 600e3)
    assert found["memory"]["SRAM_DTC"] > found["working_ram_bytes"]
    assert found["ms"] == pytest.approx(next(read_inferences(port)).ms, rel=0.1)
    assert "estimated on the virtual board" in page.read_text(encoding="utf-8")

    over = edgesmith("profile", kept, "--max-ms", 0.001, "--max-ram", "1K", status=1)
    assert "over --max-ms" in over.stderr and "over --max-ram 1,024" in over.stderr and "conv2" in over.stdout
    (tmp_path / "old.json").write_text(json.dumps(FIRST_LAYOUT), encoding="utf-8")
    pairs = pair_layers(*profile_and_compare(kept, tmp_path / "old.json"))
    assert [first.name for first, second in pairs if second] == ["conv2"]
    assert "(estimated)" in edgesmith("profile", kept, "--compare", tmp_path / "old.json").stdout


def test_saved_profiles_are_checked_and_their_names_stay_text(tmp_path):
    path = tmp_path / "profile.json"
    for change, message in (({"version": 2}, "newer"), ({"cycles": "9"}, "not a profile")):
        path.write_text(json.dumps(FIRST_LAYOUT | change), encoding="utf-8")
        with pytest.raises(EdgesmithError, match=message):
            read_profile(path)
    path.write_text(json.dumps(FIRST_LAYOUT).replace("conv2", "<script>"), encoding="utf-8")
    profile = replace(read_profile(path), model="<script>")
    page = profile_page(profile, profile)
    assert "<script" not in page and "http" not in page and "measured by the cycle counter" in page
    with pytest.raises(EdgesmithError, match="is an input"):
        profile_and_compare(path, output=path)


def test_a_board_in_the_wrong_boot_mode_is_named():
    with serve_board(downloader=True) as (name, _), pytest.raises(EdgesmithError, match=r"downloader.*0010"):
        Board(name, timeouts=Timeouts(connect=0.3))


def test_a_fault_is_traced_to_its_function(tmp_path):
    source = """
        __attribute__((noinline)) void divide_cake(void) { __builtin_trap(); }
        int main(void) { divide_cake(); return 0; }
    """
    firmware = build_firmware(classifier(), lambda _: {"main.c": source}, profile=False)
    firmware.write(tmp_path / "fw.bin")
    with virtual_port(firmware.binary) as port, pytest.raises(EdgesmithError, match=r"\(divide_cake\+0x"):
        monitor(port, count=1, elf=tmp_path / "fw.elf")


def ending_in(kind):
    build = GraphBuilder(3)
    logits = build.dense(build.input((1, 20)), 1 if kind == "LOGISTIC" else 6)
    if kind == "LOGISTIC":
        build.op(kind, [logits], build.tensor((1, 1), scale=1 / 256, zero_point=-128))
    elif kind == "ARG_MAX":
        build.op(kind, [logits, build.integers(1)], build.tensor((1,), "int32"), output_type="INT32")
    return build.graph(), logits


@pytest.mark.parametrize("kind", ["LOGISTIC", "ARG_MAX", "FULLY_CONNECTED"])
def test_the_firmware_reads_sigmoids_class_numbers_and_logits(tmp_path, kind):
    graph, logits = ending_in(kind)
    graph.metadata = TaskOptions("classify").to_metadata()
    x = np.random.default_rng(0).integers(-128, 128, (1, 20), np.int8)
    np.save(tmp_path / "x.npy", x)
    real = logits.scale * (Interpreter(graph).tensors([x])[logits].ravel().astype(float) - logits.zero_point)
    odds = np.exp([0, *real] if kind == "LOGISTIC" else real)
    with virtual_port(build_firmware(graph, application(graph, tmp_path / "x.npy")).binary) as port:
        (found,) = read_inferences(port, count=1)
    assert found.label == str(odds.argmax())
    assert found.score == pytest.approx(1 if kind == "ARG_MAX" else odds.max() / odds.sum(), abs=0.015)
