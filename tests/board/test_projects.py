"""The server in a user's own project, and the Arduino and Zephyr packages."""

import os
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_model
from edgesmith.firmware_gen.elf import sections
from edgesmith.firmware_gen.toolchain import Workspace
from edgesmith.host_tools.board import Board, Timeouts
from edgesmith.host_tools.monitor.watch import monitor
from edgesmith.host_tools.profile.measure import profile_and_compare
from support.firmware import dense_graph
from support.programs import need_program

# Just enough of Arduino for the example sketch, on this machine, with its serial port at stdin and stdout.
ARDUINO = """
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
static struct {
    void begin(long) {}
    int read()
    {
        pollfd input = {0, POLLIN, 0};
        uint8_t byte;
        return poll(&input, 1, 1) > 0 && ::read(0, &byte, 1) == 1 ? byte : -1;
    }
    void write(uint8_t byte) { if (::write(1, &byte, 1) != 1) _exit(1); }
} Serial;
static uint32_t micros()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000000 + now.tv_nsec / 1000);
}
#include "examples/Serve/Serve.ino"
int main() { setup(); for (;;) loop(); }
"""


@pytest.fixture(scope="module")
def sketch(tmp_path_factory):
    if sys.platform == "win32":
        pytest.skip("needs a pty")
    need_program("g++")
    folder = tmp_path_factory.mktemp("library")
    compile_model("zoo:demo", folder, name="net", arduino=True, cpu="cortex-m4")
    (folder / "arduino.cpp").write_text(ARDUINO, encoding="utf-8")
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-Isrc"]
    sources = [str(path) for path in folder.glob("src/*.c")]
    subprocess.run(["gcc", *flags, "-std=c99", "-pedantic", "-c", *sources], cwd=folder, check=True)
    objects = [str(path) for path in folder.glob("*.o")]
    subprocess.run(["g++", *flags, "arduino.cpp", *objects, "-o", "sketch"], cwd=folder, check=True)
    return folder / "sketch"


class UsbBoard:
    """A sketch behind a port that is gone while the board resets."""

    def __init__(self, sketch, link):
        self.sketch, self.link = sketch, link
        self.plug()

    def plug(self):
        import tty

        board_end, self.host_end = os.openpty()
        tty.setraw(self.host_end)
        self.process = subprocess.Popen([self.sketch], stdin=board_end, stdout=board_end)
        os.close(board_end)
        self.link.symlink_to(os.ttyname(self.host_end))

    def unplug(self):
        if self.process.poll() is None:
            self.link.unlink()
            self.process.kill()
            self.process.wait()
            os.close(self.host_end)


@pytest.fixture
def board(sketch, tmp_path):
    plugged = UsbBoard(sketch, tmp_path / "ttyACM0")
    yield plugged
    plugged.unplug()


def test_monitor_and_profile_reach_a_project_on_any_chip(board, tmp_path):
    summary = monitor(str(board.link), count=2)
    assert summary.count == 2 and not summary.estimated
    profile, _ = profile_and_compare("zoo:demo", port=str(board.link), html=tmp_path / "page.html")
    assert (profile.clock_mhz, profile.estimated, profile.layers[0].name) == (1, False, "conv1")
    assert profile.cycles == sum(layer.cycles for layer in profile.layers) > 0 and profile.macs > 100_000


def test_a_port_that_vanishes_at_reset(board):
    graph = load_graph("zoo:demo")
    x = np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)
    (expected,) = Interpreter(graph).run([x])
    with Board(str(board.link), graph, timeouts=Timeouts(reopen=2)) as device:
        assert np.array_equal(device.infer(x), expected)
        board.unplug()
        threading.Timer(0.4, board.plug).start()
        assert np.array_equal(device.infer(x), expected)
        board.unplug()
        with pytest.raises(EdgesmithError, match="was lost"):
            device.infer(x)


def section_bytes(folder):
    """By the first part of each section's name."""
    sources = {path.name: path.read_text(encoding="utf-8") for path in (folder / "src").iterdir()}
    (folder / "build").mkdir()
    sizes = Counter()
    for part in (part for path in Workspace(folder / "build").compile(sources) for part in sections(path)):
        sizes[part.name.split(".")[1]] += part.size
    return sizes


def test_weights_that_outgrow_a_teensys_dtcm(tmp_path):
    """Its linker copies .rodata to DTCM and .text to ITCM, and the two share 512 KiB."""
    graph = dense_graph(2048, 300)
    (tmp_path / "big.tflite").write_bytes(write_tflite(graph))
    model = compile_model(tmp_path / "big.tflite", tmp_path, arduino=True)
    sizes = section_bytes(tmp_path)
    assert sizes["progmem"] > 2048 * 300 and sizes["rodata"] < 4096
    assert sizes["text"] + sizes["bss"] < 400 << 10 and sizes["dmabuffers"] <= 256 << 10
    assert model.placement.summary()["SRAM_ITC"]["code"] > 0
    with pytest.raises(EdgesmithError, match="any of dtcm, ocram"):
        compile_model("zoo:demo", tmp_path, arduino=True, place={"itcm": 1024})


def test_a_zephyr_module_is_linked_into_its_tcm(tmp_path):
    model = compile_model("zoo:demo", tmp_path, zephyr=True)
    sizes, placed = section_bytes(tmp_path), model.placement.summary()
    assert sizes["itcm"] == pytest.approx(placed["SRAM_ITC"]["code"], rel=0.02)
    assert sizes["dtcm_noinit"] == pytest.approx(sum(placed["SRAM_DTC"].values()), rel=0.02)
    listed = model.files["CMakeLists.txt"]
    assert all(file in listed for file in model.files if file.startswith("src/") and not file.endswith(".h"))


def test_an_example_that_was_edited_is_kept(tmp_path):
    compile_model("zoo:demo", tmp_path, zephyr=True)
    (tmp_path / "other.tflite").write_bytes(write_tflite(dense_graph()))
    assert "sample/prj.conf" in compile_model(tmp_path / "other.tflite", tmp_path, zephyr=True).files
    main = tmp_path / "sample/src/main.c"
    main.write_text(edited := main.read_text(encoding="utf-8") + "/* mine */", encoding="utf-8")
    compile_model("zoo:demo", tmp_path, zephyr=True)
    assert main.read_text(encoding="utf-8") == edited
    (tmp_path / "CMakeLists.txt").write_text("project(mine)", encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"CMakeLists\.txt.*--force"):
        compile_model("zoo:demo", tmp_path, zephyr=True)


def test_one_example_serves_with_and_without_an_external_arena(tmp_path):
    """It would be kept as edited, and then run the model on no memory."""
    for project, example in (("arduino", "examples/Serve/Serve.ino"), ("zephyr", "sample/src/main.c")):
        plain = compile_model("zoo:demo", tmp_path / project, cpu="cortex-m4", **{project: True})
        external = compile_model(
            "zoo:demo", tmp_path / project, cpu="cortex-m4", external_arena=True, **{project: True}
        )
        assert external.files[example] == plain.files[example]
        assert "MODEL_HAS_EXTERNAL_ARENA" in external.files[example]
        assert ["MODEL_HAS_EXTERNAL_ARENA" in it.files["src/model.h"] for it in (plain, external)] == [0, 1]
    assert "name: edgesmith_model" in plain.files["zephyr/module.yml"]  # --name cmsis must not replace Arm's


def test_a_teensys_library_does_not_build_for_another_board(tmp_path):
    compile_model("zoo:demo", tmp_path, arduino=True)
    arguments = ["-DARDUINO=10819", "-c", "src/model_board.c", "-o", "board.o"]
    Workspace(tmp_path).run(["-D__IMXRT1062__", *arguments])
    with pytest.raises(EdgesmithError, match="placed for a Teensy 4"):
        Workspace(tmp_path).run(arguments)
