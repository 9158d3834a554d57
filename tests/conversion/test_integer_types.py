"""tflite-micro has no int64 indices, and casts no uint8."""

from dataclasses import replace

import numpy as np
import pytest
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.departures import find_departures
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert, run_tflm


def plain(b, shape, dtype):
    return replace(b.tensor(shape, dtype), quantization=None)


def classes(b):
    scores = b.conv(b.input((1, 4, 4, 3)), 5, (1, 1))
    b.op("ARG_MAX", [scores, b.integers(3, "int64")], plain(b, (1, 4, 4), "int64"))


def classes_as_bytes(b):
    classes(b)
    b.op("CAST", b.ops[-1].outputs, plain(b, (1, 4, 4), "uint8"))


def padding(b):
    margins = b.integers([[0, 0], [1, 2]], "int64")
    b.dense(b.op("PAD", [b.input((1, 4)), margins], b.tensor((1, 7))), 3)


def embedding(b):
    b.dense(b.op("GATHER", [b.constant((9, 4)), b.input((1,), "int64")], b.tensor((1, 4))), 3)


def cropped_pixels(b):
    b.inputs.append(plain(b, (1, 6), "uint8"))
    part = b.op("SLICE", [b.inputs[0], b.integers([0, 1]), b.integers([1, 4])], plain(b, (1, 4), "uint8"))
    b.dense(b.op("CAST", [part], b.tensor((1, 4))), 3)


@pytest.mark.parametrize("make", [classes, classes_as_bytes, padding, embedding, cropped_pixels])
def test_what_convert_writes_runs_in_tflite_micro(make, tmp_path):
    b = GraphBuilder(0, "float32")
    make(b)
    graph, source = b.graph(), tmp_path / "source.tflite"
    source.write_bytes(write_tflite(graph))
    assert find_departures(graph)

    (x,) = graph.inputs
    samples = np.random.default_rng(0).uniform(0, 9, (100, *x.shape)).astype(x.dtype)
    report = convert_model(source, tmp_path / "int8.tflite", samples)
    assert report.signal_db > 10
    converted = load_graph(report.output)
    runs = [[np.int32([5])]] if make is embedding else random_runs(converted, 2)
    assert_same([Interpreter(converted).run(run) for run in runs], run_tflm(report.output.read_bytes(), runs))

    if make is not cropped_pixels:  # which stay bytes in a float model
        written = convert_model(source, tmp_path / "float.tflite", keep_float=True).output
        sample = samples[0].astype(load_graph(written).inputs[0].dtype)
        [[expected]], [[actual]] = (
            run_litert(graph, [[samples[0]]]),
            run_tflm(written.read_bytes(), [[sample]]),
        )
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5)
