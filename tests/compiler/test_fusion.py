"""Which neighbours the planner fuses into a layer, and what that saves."""

import numpy as np
import pytest
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen import planning
from edgesmith.firmware_gen.compiler import compile_graph
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert, run_tflm
from support.machine import CortexM7, Host


def kinds(model):
    return [layer.kind for layer in model.layers]


def inverted_residual(b):
    x = b.conv(b.input((1, 12, 12, 4)), 8, (1, 1))
    b.add(x, b.conv(b.depthwise(b.conv(x, 24, (1, 1), activation="RELU6")), 8, (1, 1)))


def depthwise_residual(b):
    x = b.conv(b.input((1, 12, 12, 4)), 8, (1, 1))
    b.add(b.depthwise(b.conv(x, 8, (1, 1))), x, "RELU")


def dense_residual(b):
    x = b.dense(b.input((1, 20)), 48)
    b.add(x, b.dense(b.dense(x, 16, activation="RELU"), 48))


def float_features(b):
    x = b.input((1, 64), "float32")
    b.dense(b.dense(b.op("QUANTIZE", [x], b.tensor(x.shape)), 16, activation="RELU"), 3)


def float_series(b):
    x = b.input((1, 64, 6), "float32")
    b.conv(b.reshape(b.op("QUANTIZE", [x], b.tensor(x.shape)), (1, 1, 64, 6)), 8, (1, 3), activation="RELU")


def test_fused_layers_are_taken_and_are_faster_with_the_same_bits(tmp_path, monkeypatch):
    graphs = []
    for add_layers in (inverted_residual, depthwise_residual, dense_residual, float_features, float_series):
        add_layers(b := GraphBuilder(0))
        graphs.append(b.graph())
    fused = [compile_graph(graph, f"fused{at}", ram=1 << 16) for at, graph in enumerate(graphs)]
    monkeypatch.setattr(planning, "is_faster", lambda *_: False)
    plain = [compile_graph(graph, f"plain{at}", ram=1 << 16) for at, graph in enumerate(graphs)]
    machine = CortexM7([*fused, *plain], tmp_path)
    for one, two in zip(fused, plain, strict=True):
        assert not {"ADD", "QUANTIZE"} & set(kinds(one)) and len(one.layers) == len(two.layers) - 1
        assert sum(layer.macs for layer in one.layers) == sum(layer.macs for layer in two.layers)
        runs = random_runs(one.graph, 3)
        assert_same(machine.run(one, runs), run_tflm(one.graph, runs))
        assert machine.cycles(one) < machine.cycles(two)


def test_a_fused_sum_takes_the_place_of_its_other_operand():
    b = GraphBuilder(0)
    x, other = b.input((1, 16, 16, 12)), b.input((1, 16, 16, 32))
    b.add(other, b.conv(x, 32, (1, 1)))
    model = compile_graph(b.graph(), ram=1 << 16)
    plan = model.program.plan
    assert kinds(model) == ["CONV_2D"] and plan.offsets[plan.graph.outputs[0]] == plan.offsets[other]


@pytest.mark.parametrize("reason", ["is an output", "has another reader", "is added to its input"])
def test_an_addition_stays_apart_where_the_layers_result(reason):
    b = GraphBuilder(0)
    x = b.input((1, 8, 8, 8))
    y = b.conv(x, 8, (1, 1))
    outputs = [b.add(y, x if reason == "is added to its input" else b.input(y.shape))]
    outputs += {"is an output": [y], "has another reader": [b.pool(y)]}.get(reason, [])
    assert "ADD" in kinds(compile_graph(b.graph(*outputs)))


def test_a_quantize_stays_apart_where_thin_bands_would_repeat_it():
    b = GraphBuilder(0)
    x = b.input((1, 48, 48, 3), "float32")
    b.conv(b.op("QUANTIZE", [x], b.tensor(x.shape)), 2, (7, 7), stride=(2, 2))
    assert kinds(compile_graph(b.graph(), ram=x.nbytes + 4096)) == ["QUANTIZE", "CONV_2D"]
    assert kinds(compile_graph(b.graph(), ram=2 * x.nbytes)) == ["CONV_2D"]


def test_floats_that_become_uint8_before_a_layer_keep_their_upper_half(tmp_path):
    b = GraphBuilder(1)
    x = b.input((1, 12, 12, 3), "float32")
    unsigned = b.op("QUANTIZE", [x], b.tensor(x.shape, "uint8", 0.02, 120))
    b.conv(b.op("QUANTIZE", [unsigned], b.tensor(x.shape, "int8", 0.02, -8)), 8)
    model, runs = compile_graph(b.graph(), ram=1 << 16), random_runs(b.graph(), 3)
    expected = run_litert(model.graph, runs)  # tflite-micro makes no uint8 from floats
    assert_same(CortexM7([model], tmp_path).run(model, runs), expected)


def test_a_fused_quantize_rounds_as_its_own_kernel_does(tmp_path):
    b = GraphBuilder(0)
    x = b.input((1, 25, 10, 12), "float32")
    steps = b.op("QUANTIZE", [x], b.tensor(x.shape, zero_point=17))
    result = b.conv(steps, 12, (1, 1), bias=False, per_channel=False)
    weights = b.ops[-1].input(1)  # which pass each value on as it is
    weights.data, weights.quantization.scales[:] = 64 * np.eye(12, dtype=np.int8)[:, None, None], 1 / 64
    result.quantization = steps.quantization
    halves = ((np.arange(-300, 300) + 0.5) * steps.scale).astype(np.float32)
    values = (halves.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    values[0] = np.inf, -np.inf, np.nan, 3e38, -3e38
    run, model = [values.reshape(x.shape)], compile_graph(b.graph(), ram=1 << 16)
    expected = Interpreter(model.graph).run(run)
    assert kinds(model) == ["CONV_2D"] and len(np.unique(expected[0])) == 256
    for runner in (CortexM7([model], tmp_path), Host([model], tmp_path)):
        assert_same(runner.run(model, [run]), [expected])
