"""The firmware for MLPerf Tiny's runner, on the virtual board."""

import re

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.preprocessing import dequantize, quantize
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.host_tools.virtual.server import virtual_port
from support.graphs import GraphBuilder, run_tflm
from support.small_models import classifier, noise, saved


def ask(port, command):
    port.write(f"{command}%".encode())
    return port.read_until(b"m-ready\r\n").decode().split("\r\n")[:-2]


def pictures():
    pixels = noise((1, 32, 32, 3))
    return classifier(pixels.shape), pixels, (pixels.astype(int) - 128).astype(np.int8)


def keywords():
    graph, sent = classifier((1, 49, 10, 1)), (noise((1, 49, 10, 1)) % 5 + 81).astype(np.int8)
    return graph, sent, quantize((sent - 83.0) * 0.5847029, graph.inputs[0])


def anomalies():
    build, sent = GraphBuilder(0), np.random.default_rng(0).normal(size=(1, 640)).astype("<f4")
    graph = build.graph(build.dense(build.dense(build.input(sent.shape), 8), 640))
    return graph, sent, quantize(sent, graph.inputs[0])


@pytest.mark.parametrize(("name", "case"), [("ic01", pictures), ("kws01", keywords), ("ad01", anomalies)])
def test_the_runner_s_session_gives_tflite_micro_s_results(tmp_path, name, case):
    graph, sent, given = case()
    expected = dequantize(run_tflm(graph, [[given]])[0][0], graph.outputs[0]).ravel()
    if name == "ad01":
        expected = [np.mean((expected - sent) ** 2)]
    firmware = build_model(saved(graph, tmp_path / "m.tflite"), tmp_path / "fw.bin", mlperf=True)
    with virtual_port(firmware.binary) as port:
        port.timeout = 60
        assert port.read_until(b"m-ready\r\n").endswith(b"m-init-done\r\nm-ready\r\n")
        assert ask(port, "profile")[1] == f"m-model-[{name}]"
        for wrong in ("infer 1 0", "db 00", "db load 7", "results", "infer 0", "dance"):
            assert ask(port, wrong)[0].startswith("e-[")
        assert ask(port, f"db load {sent.nbytes}") == [f"m-[Expecting {sent.nbytes} bytes]"]
        replies = [ask(port, f"db {digits}") for digits in re.findall(".{1,62}", sent.tobytes().hex())]
        assert replies[-1] == ["m-load-done"] and not any(replies[:-1])
        lines = ask(port, "infer 3 1")
    start, end = (int(line.removeprefix("m-lap-us-")) for line in lines if line.startswith("m-lap-us-"))
    assert 0 < end - start < 1000 and any("estimate" in line for line in lines)
    assert [float(word) for word in lines[-1][len("m-results-[") : -1].split(",")] == pytest.approx(
        expected, abs=1e-3
    )


def test_a_model_of_no_benchmark_is_refused(tmp_path):
    with pytest.raises(EdgesmithError, match="does not send"):
        build_model("zoo:pointnet", tmp_path / "fw.bin", mlperf=True)
