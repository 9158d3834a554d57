"""Every pass leaves a valid graph that gives the same bits, and printing a program changes nothing."""

from functools import partial

import pytest
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen import operators
from edgesmith.firmware_gen.compiler import PASSES, plan_program
from edgesmith.firmware_gen.emit import Interface, emit
from edgesmith.firmware_gen.passes.neighbours import fuse_additions, fuse_quantization
from edgesmith.firmware_gen.passes.points import repeat_point_layers
from edgesmith.firmware_gen.passes.routing import fuse_routing
from edgesmith.firmware_gen.passes.state import keep_windows
from support import kernel_cases
from support.graphs import assert_same, random_runs
from support.operator_cases import CASES
from support.tangles import tangle

STEPS = (
    operators.prepare,
    *PASSES,
    fuse_routing,
    keep_windows,
    lambda graph: repeat_point_layers(graph) or graph,
    partial(fuse_additions, is_taken=lambda *_: True),
    partial(fuse_quantization, is_taken=lambda *_: True),
)


def results(graph, runs):
    interpreter = Interpreter(graph)
    return [interpreter.run(inputs) for inputs in runs]


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (tangle, "PADDED"),
        (kernel_cases.shuffles, "PADDED_POOL"),
        (kernel_cases.camera, "FROM_UINT8"),
        (kernel_cases.shortcut, "RESIDUAL"),
        (kernel_cases.float_input, "FROM_FLOAT"),
        (kernel_cases.shuffles, "GATHER"),
        (kernel_cases.listener, "APPEND"),
        (kernel_cases.point_network, "SHARED_VECTOR"),
        (kernel_cases.routing, "ROUTING"),
        (lambda seed: CASES["float_island-int8"].sample(seed)[0], "TABLE"),
    ],
)
def test_the_graph_gives_the_same_bits_after_every_pass(make, form):
    forms = set()
    for seed in range(8):
        graph = make(seed)
        runs = random_runs(graph, 4)
        expected = results(graph, runs)
        for step in STEPS:
            graph = step(graph)
            assert_same(results(graph, runs), expected)
        forms |= {op.form for op in graph.ops}
    assert form in forms


def test_emit_leaves_the_program_as_it_is():
    graph = kernel_cases.network(0)
    program = plan_program(graph)
    before = program.flash_bytes, {name: each.bytes_read for name, each in program.constants.items()}
    files = emit(program, Interface(selftest=graph))
    assert (
        program.flash_bytes,
        {name: each.bytes_read for name, each in program.constants.items()},
    ) == before
    assert emit(program, Interface(selftest=graph)) == files
