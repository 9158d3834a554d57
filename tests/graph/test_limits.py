from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Quantization
from edgesmith.convert.graph.limits import failed_limits
from edgesmith.convert.graph.manual import refreshed
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert
from support.operator_cases import CASES


def test_the_operator_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")
    assert page == refreshed(page), "run: python -m edgesmith.convert.graph.manual docs/operators.md"


def test_a_refusal_lists_every_failed_limit_of_every_layer():
    b = GraphBuilder(0)
    x = b.conv(b.input((1, 4, 4, 2)), 2)
    b.ops[0].options["fused_activation_function"] = "TANH"
    b.ops[0].inputs[1].quantization = Quantization.per_tensor(0.01, 3)
    x = b.op("CUSTOM", [x], b.like(x), custom_code="Magic")
    b.op("SOFTMAX", [x], b.tensor(x.shape, scale=0.5))
    with pytest.raises(EdgesmithError) as refusal:
        check_graph(b.graph())
    for part in (
        "3 layers",
        "'conv_2d_0'",
        "it is TANH",
        "must be 0: it is 3",
        "'Magic'",
        "it has scale 0.5",
    ):
        assert part in refusal.value.cause


def break_shape(op):
    op.output.shape = (*op.output.shape, 2)


def break_type(op):
    op.output.dtype = np.dtype(np.float64)


def break_scale(op):
    op.output.quantization = Quantization.per_tensor(7.0, 1)


def drop_weights(op):
    del op.inputs[1:]


def free_operand(op):
    op.inputs[1].data = None


def add_nan(op):
    op.inputs[1].data.flat[0] = np.nan


def widen_window(op):
    op.options |= {"filter_width": 1 << 30, "padding": "VALID"}


def add_projection(op):
    op.inputs[16] = op.inputs[1]


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("dense-int8", break_shape, "must"),
        ("transpose-int8", break_shape, "the model states"),
        ("arithmetic-ADD-float32", break_type, "float64 out"),
        ("pool-MAX_POOL_2D-int8", break_scale, "share one scale"),
        ("join-CONCATENATION-int8", break_scale, "share one scale"),
        ("sigmoid-TANH-int8", break_scale, "scale 1/128"),
        ("arithmetic-MUL-int16", break_scale, "zero point 0"),
        ("conv-int8", drop_weights, "input 1 is missing"),
        ("pad-PAD-int8", free_operand, "computed at run time"),
        ("conv-float32", add_nan, "NaN"),
        ("pool-AVERAGE_POOL_2D-int16", widen_window, "a window must fit"),
        ("lstm-int8", add_projection, "it has a projection"),
    ],
)
def test_what_would_give_wrong_numbers_is_refused(name, damage, reason):
    op = CASES[name].sample(0)[0].ops[-1]
    assert failed_limits(op) == []
    damage(op)
    assert reason in " ".join(failed_limits(op))


def test_shape_arithmetic_folds_away():
    graph, _ = CASES["shape_arithmetic-int8"].sample(0)
    assert [op.kind for op in check_graph(graph).ops] == ["RESHAPE"]


def test_float16_weights_become_float32():
    b = GraphBuilder(0, "float32")
    b.dense(b.input((1, 100)), 90)
    dense, stored = b.ops.pop(), b.tensor((90, 100), "float16")
    stored.data = dense.inputs[1].data.astype(np.float16)
    dense.inputs[1] = b.op("DEQUANTIZE", [stored], b.tensor(stored.shape))
    b.ops.append(dense)
    (op,) = check_graph(b.graph()).ops
    assert np.array_equal(op.input(1).values, stored.data.astype(np.float32))


def test_sizes_that_an_open_batch_hid_are_settled():
    """A dilated convolution as TensorFlow writes it: the blocks' batch of 2 is stored as 1."""
    b = GraphBuilder(0)
    x, block, margins = b.input((1, 8, 3)), b.integers([2]), b.integers([[0, 0]])
    x = b.op("SPACE_TO_BATCH_ND", [x, block, margins], b.like(x, (1, 4, 3)))
    x = b.op("EXPAND_DIMS", [x, b.integers(1)], b.like(x, (1, 1, 4, 3)))
    x = b.conv(x, 5, (1, 3), padding="VALID")
    x = b.op("RESHAPE", [x, b.integers([-1, 2, 5])], b.like(x, (1, 2, 5)))
    b.op("BATCH_TO_SPACE_ND", [x, block, margins], b.like(x, (1, 4, 5)))
    graph, runs = b.graph(), random_runs(b.graph(), 2)
    assert [op.output.shape[0] for op in check_graph(graph).ops] == [2, 2, 2, 2, 1]
    assert_same([Interpreter(graph).run(inputs) for inputs in runs], run_litert(graph, runs), steps=1)
