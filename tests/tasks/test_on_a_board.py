"""From the user's file to the UART, and back through the monitor."""

import json
import subprocess

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.files import write_files
from edgesmith.convert.describing import with_task
from edgesmith.firmware_gen.eiq.header import write_headers
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.host_tools.board import Board
from edgesmith.host_tools.monitor.log_parser import LogParser
from edgesmith.host_tools.monitor.watch import monitor, read_inferences
from edgesmith.host_tools.profile.measure import profile_model
from edgesmith.host_tools.run import run_model
from edgesmith.host_tools.validate import validate
from edgesmith.host_tools.virtual.server import serve_board
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.runs import Batch
from edgesmith.tasks.task import Task
from PIL import Image
from support.graphs import GraphBuilder
from support.native_board import FaultyPort, build_native_board
from support.programs import need_program
from support.small_models import noise, saved
from support.task_models import passing_on

RULE = "-" * 40
SIGNAL = (np.random.default_rng(0).integers(0, 256, (20, 2)) / 256).astype(np.float32)
ODD_LABELS = ['a "cat"; 50% */', "müsli (9%)"]


def run_program(folder, program, *arguments):
    need_program(program)
    done = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def logged(tmp_path):
    np.savetxt(tmp_path / "log.csv", SIGNAL, delimiter=",")
    return tmp_path / "log.csv"


def test_a_series_goes_through_the_boards_own_ring_buffer(tmp_path):
    graph = passing_on((1, 6, 2), [(1, 2)], stride=4, names="heat,damp", units="°C,%")
    model, log = saved(graph, tmp_path / "m.tflite"), logged(tmp_path)
    with serve_board(build_model(model, tmp_path / "fw.bin", sample=log).binary) as (port, _):
        printed = list(read_inferences(port, count=5))
        (result,) = run_model(model, log, port).results
        assert validate(model, log, port).mismatches == 0
        with pytest.raises(EdgesmithError, match="options that it was built with"):
            run_model(model, log, port, task=TaskOptions(stride=3))
        steps = profile_model(model, port, sample=log).steps
    expected = SIGNAL[[0, 4, 8, 12]].tolist()
    assert [window["values"] for window in result["windows"]] == expected
    assert np.array([report.result["values"] for report in printed]) == pytest.approx(
        np.array(expected + expected[:1]), rel=1e-5
    )
    assert (printed[0].result["names"], printed[0].result["units"]) == (["heat", "damp"], ["°C", "%"])
    assert [step.name for step in steps] == ["front end", "decoder"]
    assert steps[0].cycles > steps[1].cycles > 0


def test_the_uart_has_boxes_in_the_pixels_of_the_embedded_picture(tmp_path):
    graph = passing_on((1, 32, 32, 3), [(1, 6, 21)], task="detect", fit="letterbox", labels=ODD_LABELS)
    model, picture = saved(graph, tmp_path / "m.tflite"), tmp_path / "tall.png"
    Image.fromarray(noise((32, 20, 3)).repeat(10, axis=0).repeat(10, axis=1)).save(picture)
    with serve_board(build_model(model, tmp_path / "fw.bin", sample=picture).binary) as (port, _):
        (printed,) = read_inferences(port, count=1)
        (on_board,) = run_model(model, picture, port).results
        (decoded_here,) = run_model(model, picture, port, task=TaskOptions(max_boxes=2)).results
    assert on_board == run_model(model, picture).results[0]
    assert decoded_here["boxes"] == on_board["boxes"][:2]
    assert len(on_board["boxes"]) > 3
    for line, box in zip(printed.result["boxes"], on_board["boxes"], strict=True):
        assert (line["label"], line["box"]) == (box["label"], pytest.approx(box["box"], abs=0.51))
        assert 0 <= box["score"] - line["score"] < 0.01


def test_a_stream_survives_a_faulty_line(tmp_path, monkeypatch):
    graph = passing_on((1, 6, 2), [(1, 12)], stride=4, task="anomaly", threshold=0.1)
    firmware = build_native_board(graph, tmp_path, run_program)
    (expected,) = Task.of(graph).input.encode(Batch(signal=SIGNAL))
    finished = 0
    for seed in range(150):
        try:
            with Board(FaultyPort(firmware, monkeypatch, seed, fault_rate=0.03)) as board:
                runs = board.stream(SIGNAL)
        except EdgesmithError:
            continue
        assert [run.outputs[0].tobytes() for run in runs] == [window.tobytes() for window in expected]
        finished += 1
    assert finished > 140


def test_an_eiq_project_gets_the_front_end_and_the_decoder(tmp_path):
    build = GraphBuilder(0)
    x = build.input((1, 2, 2), scale=1 / 64, zero_point=0)
    graph = with_task(
        build.graph(build.op("RELU", [x], build.like(x))), TaskOptions("anomaly", "series", 0.3)
    )
    headers = write_headers(saved(graph, tmp_path / "m.tflite"), tmp_path)
    main = """
        #include <stdio.h>
        #include "model_task.h"
        static void print(const char *text) { fputs(text, stdout); }
        int main(void)
        {
            int8_t input[4], output[4] = {64, 0, 0, 0};
            const float readings[] = {1, -1, 0, -0.5f};
            int is_ready;
            model_result_t result;
            model_use_input(0, input);
            model_use_output(0, output);
            if (model_feed(readings, 2, &is_ready) != 2 || !is_ready || model_decode(&result)) return 1;
            model_keep_input();
            if (model_decode(&result)) model_print_result(&result, print);
            return 0;
        }
    """
    write_files({tmp_path / "main.c": main})
    sources = [path.name for path in headers.files if path.suffix == ".c"]
    run_program(
        tmp_path,
        "gcc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "main.c",
        *sources,
        "-o",
        "main",
    )
    assert subprocess.check_output(tmp_path / "main") == b"Anomaly: 0.3125 (anomalous)"
    write_headers(saved(passing_on((1, 4), [(1, 4)]), tmp_path / "m.tflite"), tmp_path)
    assert [path.name for path in tmp_path.glob("*.c")] == ["main.c"]


def test_numbers_of_any_size_are_printed_to_six_digits(tmp_path):
    build = GraphBuilder(0, "float32")
    values = [0, 1, -0.5, 99999.96, 999999.6, 123456.7, 1e-4, 9.9999e-5, -3.2e-20, 3e38, 1e-44, 0.1]
    graph = build.graph(build.reshape(build.input((1, len(values))), (len(values),)))
    np.save(tmp_path / "x.npy", np.array(values, np.float32))
    firmware = build_model(
        saved(graph, tmp_path / "m.tflite"), tmp_path / "fw.bin", sample=tmp_path / "x.npy"
    )
    with serve_board(firmware.binary, timed=False) as (port, _):
        (printed,) = read_inferences(port, count=1)
    assert (printed.task, printed.result["values"]) == (
        "raw",
        [float(f"{np.float32(x):.6g}") for x in values],
    )


def block(line):
    return f"{RULE}\r\n     Inference time: 1500 us\r\n     {line}\r\n{RULE}\r\n"


LINES = {
    "Values: heat = 21.5 °C; damp = 4e-5 %": {
        "values": [21.5, 4e-5],
        "names": ["heat", "damp"],
        "units": ["°C", "%"],
    },
    "Outputs: 1; -2; ...": {"values": [1, -2]},
    "Anomaly: 0.25 (normal)": {"anomaly": 0.25, "label": "normal"},
    "Boxes: 0": {"boxes": []},
    "Boxes: 1; a; b (83%) at 1,2 to 30,40": {
        "boxes": [{"label": "a; b", "score": 0.83, "box": [1, 2, 30, 40]}]
    },
    "Mask: road (75%); sky (25%)": {"shares": {"road": 0.75, "sky": 0.25}},
}


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_the_monitor_reads_each_kind_in_pieces_of_any_size(size):
    damaged = (
        block("Boxes: 2; a (83%) at 1,2 to 30,40") + block("Anomaly: 0.2")[: -len(RULE) - 2] + "\r\nreset\r\n"
    )
    log, parser = (damaged + "".join(map(block, LINES))).encode(), LogParser()
    found = [*(parser.feed(log[at : at + size]) for at in range(0, len(log), size)), parser.finish()]
    assert [(report.result, report.ms) for each in found for report in each.reports] == [
        (x, 1.5) for x in LINES.values()
    ]
    assert sum(each.damaged for each in found) == 2


def test_the_monitor_records_boxes(tmp_path, edgesmith):
    lines = [line for line in LINES if line.startswith("Boxes")]
    write_files(
        {tmp_path / "boxes.log": "".join(map(block, lines)), tmp_path / "other.log": block("Anomaly: 1")}
    )
    found = json.loads(
        edgesmith("monitor", "--log", tmp_path / "boxes.log", "--record", tmp_path / "r.csv", "--json").stdout
    )
    assert found["inferences"] == [LINES[line] | {"ms": 1.5} for line in lines]
    assert (found["count"], found["classes"]) == (2, {"a; b": 1})
    rows = (tmp_path / "r.csv").read_text(encoding="utf-8").splitlines()
    assert rows == ["time,label,score,x0,y0,x1,y1,ms,estimated", ",,,,,,,1.5,0", ",a; b,0.83,1,2,30,40,1.5,0"]
    with pytest.raises(EdgesmithError, match="another task"):
        monitor(log=tmp_path / "other.log", record=tmp_path / "r.csv")
