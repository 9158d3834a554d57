"""Where the bits are deliberately not tflite-micro's, the commands say so."""

import json

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.departures import find_departures
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.writer import write_tflite
from support.graphs import GraphBuilder, run_litert, run_tflm
from support.operator_cases import CASES


def rescaling_relu6():
    b = GraphBuilder(0)
    b.op("RELU6", [b.input((1, 8), scale=0.05, zero_point=-5)], b.tensor((1, 8), None, 6 / 255, -128))
    return b.graph()


def test_compile_and_validate_name_the_layer_and_the_oracle(edgesmith, tmp_path):
    model, data = tmp_path / "m.tflite", tmp_path / "x.npy"
    model.write_bytes(write_tflite(rescaling_relu6()))
    np.save(data, np.linspace(-4, 4, 32, dtype=np.float32).reshape(4, 8))
    compiled = edgesmith("compile", model, "-o", tmp_path / "c")
    assert "Layer 'relu6_0' (RELU6) follows LiteRT's reference kernels" in compiled.stdout
    (departure,) = json.loads(edgesmith("validate", model, "--data", data, "--json").stdout)["departures"]
    assert (departure["layer"], departure["oracle"]) == ("relu6_0", "LiteRT's reference kernels")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.oracle is run_litert])
def test_each_case_that_needs_litert_is_a_departure(name):
    found = [departure for seed in range(6) for departure in find_departures(CASES[name].sample(seed)[0])]
    assert any("LiteRT" in departure.oracle for departure in found)


@pytest.mark.parametrize("name", ["conv-int8", "lstm-int8", "gathered_table-int8", "float_island-int8"])
def test_an_ordinary_model_has_none(name):
    assert find_departures(CASES[name].sample(0)[0]) == []


def test_results_where_tflite_micro_stops_are_named():
    b = GraphBuilder(0)
    b.softmax(b.input((1, 600)))
    b.op("RSQRT", [b.input((4,), zero_point=0)], b.tensor((4,)))
    b.binary("DIV", b.input((4,)), b.input((4,)))
    table = b.constant((5, 2))
    b.op("GATHER", [table, b.input((3,), "int32")], b.like(table, (3, 2)))
    found = find_departures(b.graph(*(op.output for op in b.ops)))
    assert [departure.operator for departure in found] == ["SOFTMAX", "RSQRT", "DIV", "GATHER"]


@pytest.mark.parametrize("activation", ["NONE", "RELU", "RELU6"])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "DIV"])
def test_int32_arithmetic_is_named_exactly_where_it_differs(kind, activation):
    b = GraphBuilder(0, "int32")
    b.binary(kind, b.input((2,)), b.input((2,)), activation)
    graph, inputs = b.graph(), [np.int32([-9, 40]), np.int32([2, 3])]
    (ours,) = Interpreter(graph).run(inputs)
    ((theirs,),) = run_tflm(graph, [inputs])
    assert bool(find_departures(graph)) == (not np.array_equal(ours, theirs))
    assert np.array_equal(ours, run_litert(graph, [inputs])[0][0])


def test_a_file_compiled_for_an_accelerator_is_not_called_damaged():
    b = GraphBuilder(0)
    b.op("CUSTOM", [b.input((4,)), b.tensor((64,))], b.tensor((4,)), custom_code="ethos-u")
    with pytest.raises(EdgesmithError, match="compiled for Arm's Ethos-U by Vela"):
        read_tflite(write_tflite(b.graph()))
