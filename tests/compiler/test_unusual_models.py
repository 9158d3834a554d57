"""Models at the edges of the passes, the planner and the kernels."""

import os

from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Quantization
from edgesmith.convert.graph.limits import failed_limits
from edgesmith.firmware_gen.compiler import compile_graph, optimise
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import SPARE, CortexM7
from support.plans import assert_no_live_byte_is_lost, compile_at_random
from support.tangles import tangle

FIRST_SEED = int(os.environ.get("EDGESMITH_SEED", 0))


def views_alone(b):
    b.op("UNPACK", [b.input((2, 300))], [b.like(b.inputs[0], (300,)) for _ in range(2)], axis=0)
    return b.graph(*b.ops[0].outputs, b.reshape(b.input((1, 50)), (50,)))


def long_strided_depthwise(b):
    for taps, stride in ((32, 16), (45, 15), (300, 1)):
        b.depthwise(b.input((1, 2, 320, 2)), (1, taps), stride=(1, stride), padding="VALID")
    return b.graph(*(op.output for op in b.ops))


def long_pooling_window(b):
    b.pool(b.input((1, 1, 900, 8)), kernel=(1, 801))
    return b.graph()


def constant_beside_each_point(b):
    points = b.input((1, 600, 4))
    shape = (1, 600, 8)
    repeated = b.op("BROADCAST_TO", [b.constant((8,), like=points), b.integers(shape)], b.like(points, shape))
    b.dense(b.concatenate([points, repeated], 2), 5)
    return b.graph()


def int16_with_asymmetric_weights(_):
    b = GraphBuilder(0, "int16")
    b.dense(b.input((2, 9)), 5)
    weights = b.ops[0].input(1)
    weights.quantization = Quantization.per_tensor(weights.scale, 7)
    return b.graph()


def test_edge_cases_equal_tflite_micro(tmp_path):
    cases = (
        views_alone,
        long_strided_depthwise,
        long_pooling_window,
        constant_beside_each_point,
        int16_with_asymmetric_weights,
    )
    models = [compile_graph(case(GraphBuilder(0)), case.__name__) for case in cases]
    machine = CortexM7(models, tmp_path)
    for model in models:
        print(model.name)
        assert_no_live_byte_is_lost(model.program)
        assert model.program.code_bytes < 32 << 10
        runs = random_runs(model.graph, 2)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


def test_tangled_graphs_under_random_plans(tmp_path):
    models = [
        compile_at_random(tangle(seed), f"tangle{seed}", seed) for seed in range(FIRST_SEED, FIRST_SEED + 12)
    ]
    machine = CortexM7(models, tmp_path, "gcc -O0")
    for model in models:
        print(model.name)
        assert_no_live_byte_is_lost(model.program)
        machine.call(f"{model.name}_use_arena", SPARE)
        runs, interpreter = random_runs(model.graph, 3), Interpreter(model.graph)
        assert_same(machine.run(model, runs), [interpreter.run(inputs) for inputs in runs])


def test_tensors_that_wait_are_not_compared_again_at_each_layer():
    """An unrolled recurrent layer keeps the result of every step until the last."""
    b = GraphBuilder(0)
    steps = [b.input((1, 4))]
    for _ in range(60):
        steps.append(b.dense(steps[-1], 4))
        steps[-1].quantization = steps[0].quantization
    b.concatenate(steps, 1)
    program = compile_graph(b.graph()).program
    assert_no_live_byte_is_lost(program)
    assert sum(len(group.conflicts) for group in program.plan.groups) < 3 * len(steps) ** 2


def test_a_long_chain_of_reshapes():
    b = GraphBuilder(0)
    x = b.input((1, 3, 4))
    for _ in range(1100):
        x = b.reshape(x, x.shape)
    b.dense(x, 2)
    assert optimise(b.graph()).ops[-1].kind == "FULLY_CONNECTED"


def test_ranks_that_an_operator_has_no_meaning_for_are_refused():
    b = GraphBuilder(0, "float32")
    b.softmax(b.input(()))
    b.op("L2_NORMALIZATION", [b.input(())], b.tensor(()))
    b.op("MAX_POOL_2D", [b.input((1, 4, 4))], b.tensor((1, 4, 4)), filter_height=1, filter_width=1)
    assert all("dimension" in " ".join(failed_limits(op)) for op in b.ops)
