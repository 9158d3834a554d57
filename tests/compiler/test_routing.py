"""Which graphs become fused rounds of routing. test_kernels.py checks the bits of those that do."""

from dataclasses import replace

import numpy as np
import pytest
from edgesmith.convert.graph.operators.weighted import count_macs
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph, optimise
from support import kernel_cases
from support.graphs import assert_same, random_runs, run_tflm
from support.machine import Host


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
        clamped_products,
    ],
)
def test_what_only_resembles_routing_is_left_alone(change, tmp_path):
    graph = kernel_cases.routing(2, (4, 4, 4, 4))
    assert "ROUTING" in kinds(graph)
    change(graph)
    assert "ROUTING" not in kinds(graph)
    compiled, runs = compile_graph(graph), random_runs(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(graph, runs))
