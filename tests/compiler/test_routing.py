"""Which graphs become fused rounds of routing. test_kernels.py checks the bits of those that do."""

import re
from dataclasses import replace

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.ir import Graph
from edgesmith.convert.graph.operators.definition import count_macs
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph, optimise
from support import kernel_cases
from support.graphs import assert_same, random_runs, run_tflm
from support.machine import CortexM7, Host


def kinds(graph):
    return [op.kind for op in optimise(graph).ops]


def last(graph, kind):
    return [op for op in graph.ops if op.kind == kind][-1]


@pytest.mark.parametrize("seed", range(16))
def test_each_round_is_one_operator(seed):
    assert set(kinds(kernel_cases.routing(seed))) <= {"TRANSPOSE", "RESHAPE", "ROUTING"}


def test_the_shipped_capsule_network_is_fused():
    assert kinds(load_graph("zoo:rcnx")).count("ROUTING") == 2


def test_weights_are_stored_once_and_memory_does_not_grow_with_the_classes_votes(tmp_path):
    graph = kernel_cases.routing(1, (10, 1000, 2, 8))
    compiled, runs = compile_graph(graph), random_runs(graph)
    assert 160_000 < compiled.flash_bytes < 190_000
    assert compiled.program.arena_bytes < 10_000
    assert sum(layer.macs for layer in compiled.layers) == sum(map(count_macs, graph.ops))
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(graph, runs))


def with_greatest_sums():
    """Each sum of the agreement comes within 2% of what 32 bits hold."""
    graph = kernel_cases.routing(4, (2, 4, 31, 256))
    weights = last(graph, "BATCH_MATMUL").input(1)
    weights.data[0], weights.data[1] = 127, -127
    graph.inputs[0].quantization.zero_points[:] = -128
    for op in graph.ops:
        if op.option("adj_y"):
            op.output.quantization.scales[:] = op.input(1).scale * weights.scale * 70_000
            op.output.quantization.zero_points[:] = 0
        elif op.kind == "BATCH_MATMUL":
            op.output.quantization.zero_points[:] = -127
    return graph


def with_heads_that_share_weights():
    """They take the same terms as capsules of different depths, and every round's result is an output."""
    heads = [kernel_cases.routing(1, shape) for shape in ((3, 6, 4, 5), (3, 8, 3, 5))]
    shared, other = (last(head, "BATCH_MATMUL").input(1) for head in heads)
    for op in heads[1].ops:
        op.inputs = [shared if tensor is other else tensor for tensor in op.inputs]
    ops = heads[0].ops + heads[1].ops
    outputs = [op.output for op in ops if op.kind == "BATCH_MATMUL" and not op.option("adj_y")]
    return Graph(ops, heads[0].inputs + heads[1].inputs, outputs)


def test_rounds_at_their_limits_equal_tflite_micro(tmp_path):
    graphs = [kernel_cases.routing(1, shape) for shape in ((300, 3, 2, 3), (2, 1, 32, 1))]
    graphs += [with_greatest_sums(), with_heads_that_share_weights()]
    models = [compile_graph(graph, f"net{index}") for index, graph in enumerate(graphs)]
    machine = CortexM7(models, tmp_path)
    for model in models:
        assert "BATCH_MATMUL" not in kinds(model.graph)
        runs = random_runs(model.graph, 3)
        runs.append([np.full_like(x, 127) for x in runs[0]])
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


def test_rounds_stay_apart_where_only_that_fits_the_ram():
    graph = kernel_cases.routing(1, (100, 8, 8, 32))
    with pytest.raises(EdgesmithError, match="needs at least") as refusal:
        compile_graph(graph, ram=1000)
    least = int(re.search(r"--ram (\d+)", refusal.value.remedy)[1])
    assert compile_graph(graph, ram=least).ram_bytes <= least < compile_graph(graph).ram_bytes / 3
    assert "ROUTING" in {layer.kind for layer in compile_graph(graph, ram=100_000).layers}


def softmax_over_capsules(graph):
    for op in graph.ops:
        if op.kind == "TRANSPOSE" and op.output.shape == (1, 4, 4) and op.input().shape == (4, 1, 4):
            op.inputs[1].data = np.array([1, 0, 2], np.int32)


def sum_over_capsules(graph):
    for op in graph.ops:
        if op.kind == "SUM":
            op.inputs[1].data = np.array([3], np.int32)


def other_weights_for_agreement(graph):
    for op in graph.ops:
        if op.option("adj_y"):
            op.inputs[0] = replace(op.input(), data=-op.input().values)


def couplings_as_an_output(graph):
    graph.outputs.append(last(graph, "SOFTMAX").output)


def a_weight_of_minus_128(graph):
    last(graph, "BATCH_MATMUL").input(1).data[0, 0, 0] = -128


def clamped_products(graph):
    for op in graph.ops:
        if op.kind == "MUL":
            op.options["fused_activation_function"] = "RELU"
            op.output.quantization.zero_points[:] = 3


@pytest.mark.parametrize(
    "change",
    [
        softmax_over_capsules,
        sum_over_capsules,
        other_weights_for_agreement,
        couplings_as_an_output,
        a_weight_of_minus_128,
    ],
)
def test_what_only_resembles_routing_is_left_alone(change, tmp_path):
    graph = kernel_cases.routing(2, (4, 4, 4, 4))
    assert "ROUTING" in kinds(graph)
    change(graph)
    assert "ROUTING" not in kinds(graph)
    compiled, runs = compile_graph(graph), random_runs(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(graph, runs))


def test_clamped_products_are_fused_too(tmp_path):
    graph = kernel_cases.routing(2, (4, 4, 4, 4))
    clamped_products(graph)
    assert "ROUTING" in kinds(graph)
    compiled, runs = compile_graph(graph), random_runs(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(graph, runs))
