import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.operators import DEFINITIONS
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.schema import OPERATORS
from edgesmith.convert.graph.writer import write_tflite
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_operator_equals_the_reference(name):
    case = CASES[name]
    for seed in range(8):
        graph, runs = case.sample(seed)
        interpreter = Interpreter(read_tflite(write_tflite(graph)))
        outputs = interpreter.run_batch([np.stack(samples) for samples in zip(*runs, strict=True)])
        assert_same(list(zip(*outputs, strict=True)), case.oracle(graph, runs), case.steps)


def test_every_operator_has_a_case():
    tested = {op.kind for case in CASES.values() for op in case.sample(0)[0].ops}
    assert tested >= set(DEFINITIONS) & set(OPERATORS.values())


def test_large_batches_equal_single_runs():
    b = GraphBuilder(0)
    x = b.input((1, 12, 12, 8))
    hidden = b.conv(x, 8)
    b.add(x, hidden)
    graph = b.graph()
    samples = b.random.integers(-128, 128, (70, *x.shape), np.int8)
    values = Interpreter(graph).tensors([samples])
    assert values[hidden].shape == (70, *hidden.shape)
    assert_same([[y] for y in values[graph.outputs[0]]], run_tflm(graph, [[sample] for sample in samples]))


def test_reset_forgets_the_state():
    graph, runs = CASES["streaming-int8"].sample(0)
    interpreter = Interpreter(graph)
    first, second = interpreter.run(runs[0]), interpreter.run(runs[0])
    interpreter.reset()
    assert not np.array_equal(first, second)
    assert np.array_equal(first, interpreter.run(runs[0]))


def test_real_values_for_a_quantized_input_are_refused():
    b = GraphBuilder(0)
    b.dense(b.input((1, 4)), 2)
    with pytest.raises(EdgesmithError, match=r"takes int8\[1, 4\].*quantized"):
        Interpreter(b.graph()).run([np.zeros((1, 4))])


@pytest.mark.parametrize("kind", ["RELU", "ABS", "LEAKY_RELU", "SUB", "FULLY_CONNECTED"])
def test_multipliers_are_right_to_the_last_bit(kind):
    """Scales combined in single precision would change about one output in a thousand."""
    for seed in range(4):
        b = GraphBuilder(seed, "int16")
        x = b.input((10_000, 4))
        if kind == "FULLY_CONNECTED":
            b.dense(x, 4)
            b.ops[-1].inputs[2] = b.bias(x, b.ops[-1].inputs[1], 4, "int32")
        else:
            b.op(kind, [x, b.input(x.shape)] if kind == "SUB" else [x], b.tensor(x.shape), alpha=0.3)
        (inputs,) = random_runs(b.graph(), 1)
        assert_same([Interpreter(b.graph()).run(inputs)], run_tflm(b.graph(), [inputs]))
