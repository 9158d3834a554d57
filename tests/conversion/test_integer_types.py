"""tflite-micro has no int64 indices, and casts no uint8."""

from dataclasses import replace

import numpy as np
import pytest
from edgesmith.convert.building import INT32, constant, integers
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.departures import find_departures
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Graph
from edgesmith.convert.graph.loop import Loop, State
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from edgesmith.convert.quantization.plan import compared_tensors
from support.conversions import FloatModel
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert, run_tflm
from support.loops import inside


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


def test_a_mask_of_class_indices_is_judged_by_the_pixels_that_change(tmp_path, capsys):
    """Nearly all is background, class 0, so the indices have next to no power."""
    model = FloatModel(16, 16, 3)
    scores = model.binary("ADD", model.conv(model.x, 21), np.float32([4, *np.zeros(20)]))
    mask = model.add("ARG_MAX", [scores, integers(3)], (1, 16, 16), INT32)
    path = model.save(tmp_path, model.reshape(mask, (1, 16, 16, 1)))
    report = convert_model(path, tmp_path / "m.tflite", model.samples())
    assert 0.99 < report.agreement < 1
    assert report.signal_db == pytest.approx(-10 * np.log10(1 - report.agreement))
    assert report.types == "int8"
    assert "far from float" not in capsys.readouterr().err
    assert compared_tensors(load_graph(report.output))[0][0].shape == scores.shape


def test_a_loop_that_the_data_ends_may_carry_int64(tmp_path):
    b = GraphBuilder(0, "float32")
    start, count = b.input((1,), "int64"), plain(b, (1,), "int64")
    successors, five = constant(np.eye(9, k=1)), constant([5], count.dtype)
    tests, flag = inside(b, lambda: b.op("LESS", [count, five], b.tensor((1,), "bool")))

    def decode():
        scores = b.op("GATHER", [successors, count], b.tensor((1, 9)))
        return b.op("ARG_MAX", [scores, integers(1)], replace(count))

    ops, following = inside(b, decode)
    loop = Loop(ops, [State(start, count, following, replace(count))], condition=Graph(tests, [], [flag]))
    b.ops.append(loop.as_operator("counting"))
    table = b.constant((9, 4))
    b.op("GATHER", [table, b.ops[-1].output], b.tensor((1, 4)))
    (source := tmp_path / "source.tflite").write_bytes(write_tflite(b.graph()))
    samples = np.arange(40).reshape(-1, 1) % 9
    report = convert_model(source, tmp_path / "m.tflite", samples)
    results = run_tflm(report.output.read_bytes(), [[np.int32([2])], [np.int32([7])]])
    (output,) = report.outputs
    real = (np.reshape(results, (2, 4)).astype(float) - output.zero_point) * output.scale
    assert np.abs(real - table.values[[5, 7]]).max() <= output.scale
