"""Layers whose plain int8 form gives wrong values, or stops tflite-micro."""

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.building import BOOL, FLOAT32, INT32, constant, integers
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Tensor
from edgesmith.convert.graph.limits import exceeds_tflm_rank
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from support.conversions import FloatModel, converted, kinds
from support.graphs import assert_same, random_runs, run_litert, run_tflm
from support.machine import Host
from support.operator_cases import CASES

MANY_DIMENSIONS = {
    "transpose": lambda m, x: m.transpose(x, [0, 6, 4, 2, 5, 3, 1]),
    "slice": lambda m, x: m.slice(m.slice(x, 2, range(1, 3)), 6, range(3, -1, -2)),
    "pad": lambda m, x: m.pad(x, [(0, 0), (1, 0), *[(0, 0)] * 4, (0, 2)]),
    "concatenation": lambda m, x: m.concatenate([x, m.unary("ABS", x)], -3),
    "tile": lambda m, x: m.add("TILE", [m.slice(x, 3, range(1)), integers([1, 1, 1, 2, 1, 1, 1])], x.shape),
    "direction": lambda m, x: m.unary("L2_NORMALIZATION", x),
    "dense": lambda m, x: m.dense(x, np.eye(4)),
    "product": lambda m, x: m.matmul(x, m.slice(x, 1, range(1)), adj_y=True),
    "broadcast product": lambda m, x: m.matmul(m.slice(x, 2, range(1)), m.slice(x, 3, range(1)), adj_y=True),
}


@pytest.mark.parametrize("name", MANY_DIMENSIONS)
def test_tflite_micro_gets_no_more_dimensions_than_it_takes(tmp_path, name):
    model = FloatModel(2, 3, 2, 2, 2, 4)
    path = model.save(tmp_path, MANY_DIMENSIONS[name](model, model.x))
    assert not any(map(exceeds_tflm_rank, converted(path, tmp_path, model.samples(24))[1].ops))


def test_a_fill_outside_the_range_of_what_it_pads(tmp_path):
    model = FloatModel(6)
    padded = model.pad(model.unary("RELU", model.x), [(0, 0), (1, 1)], -2.0)
    converted(model.save(tmp_path, padded), tmp_path, model.samples(), least_db=35)


def test_zeros_like_gives_real_zeros(tmp_path):
    model = FloatModel(6)
    joined = model.concatenate([model.x, model.unary("ZEROS_LIKE", model.unary("ABS", model.x))], 1)
    converted(model.save(tmp_path, joined), tmp_path, model.samples(), least_db=35)


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min, -1e9, -1e4])
def test_a_causal_mask_before_a_softmax(tmp_path, masked):
    model = FloatModel(6, 4)
    scores = model.matmul(model.x, model.dense(model.x, np.eye(4)[::-1] / 2), adj_y=True)
    shares = model.unary("SOFTMAX", model.binary("ADD", scores, np.triu(np.full((6, 6), masked), 1)))
    converted(model.save(tmp_path, shares), tmp_path, model.samples(), least_db=28)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_a_comparison_of_any_scale_cast_to_a_number(tmp_path, size):
    model = FloatModel(64)
    above = model.add("GREATER", [model.x, model.reduce("MEAN", model.x, [1])], model.x.shape, BOOL)
    path = model.save(tmp_path, model.add("CAST", [above], above.shape))
    _, graph = converted(path, tmp_path, model.samples() * size, least_db=17)
    runs = random_runs(graph, 2)
    compiled = compile_graph(graph)
    assert_same(
        Host([compiled], tmp_path).run(compiled, runs), [Interpreter(graph).run(inputs) for inputs in runs]
    )


def test_indices_that_arrive_as_floats_become_an_integer_input(tmp_path):
    model = FloatModel(5)
    indices = model.add("CAST", [model.x], model.x.shape, INT32)
    path = model.save(tmp_path, model.gather(constant(model.random.normal(size=(1000, 4))), 0, indices))
    report = convert_model(path, tmp_path / "out.tflite", model.random.integers(0, 1000, (32, 5)))
    assert (report.inputs[0].type, report.signal_db > 35) == ("int32", True)


def test_truncation_inside_a_model_is_refused(tmp_path):
    model = FloatModel(5)
    path = model.save(tmp_path, model.add("CAST", [model.dense(model.x, np.eye(5))], model.x.shape, INT32))
    with pytest.raises(EdgesmithError, match="casts real values to int32"):
        convert_model(path, tmp_path / "out.tflite", model.samples())


def test_a_low_threshold_is_no_plain_relu(tmp_path):
    model = FloatModel(64)
    above = model.add("GREATER", [model.x, constant(0.02)], model.x.shape, BOOL)
    path = model.save(tmp_path, model.add("SELECT_V2", [above, model.x, constant(0)], model.x.shape))
    convert_model(path, tmp_path / "out.tflite", keep_float=True)
    assert not Interpreter(load_graph(tmp_path / "out.tflite")).run([np.full(64, 0.01)])[0].any()


@pytest.mark.parametrize(
    "reader",
    [
        lambda m, x: x,
        lambda m, x: m.unary("RELU", x),
        lambda m, x: m.binary("MAXIMUM", x, m.unary("ABS", m.x)),
    ],
    ids=["alone", "relu", "maximum"],
)
def test_a_fused_lstm_keeps_the_whole_range_of_its_state(tmp_path, reader):
    model = FloatModel(4, 6)
    shapes = [(6, 6)] * 8 + [None] * 3 + [(6,)] * 4 + [None] * 2
    weights = [shape and constant(model.random.normal(size=shape) / 2) for shape in shapes]
    state = [Tensor(name, (1, 6), FLOAT32, is_variable=True) for name in ("hidden", "cell")]
    kind, operands = "UNIDIRECTIONAL_SEQUENCE_LSTM", [model.x, *weights, *state, *[None] * 4]
    output = reader(model, model.add(kind, operands, (1, 4, 6), fused_activation_function="TANH"))
    _, graph = converted(model.save(tmp_path, output), tmp_path, model.samples(), least_db=30)
    assert kind in kinds(graph)
    runs = random_runs(graph, 1)
    assert_same(run_litert(graph, runs), [Interpreter(graph).run(runs[0])], steps=4)


def test_a_float_island_between_int8_edges_needs_no_calibration(tmp_path):
    original, _ = CASES["float_island-int8"].sample(0)
    (tmp_path / "island.tflite").write_bytes(write_tflite(original))
    _, graph = converted(tmp_path / "island.tflite", tmp_path, None, least_db=30)
    assert graph.inputs[0].scale == original.inputs[0].scale


def test_a_concatenation_of_more_inputs_than_tflite_micro_takes(tmp_path):
    model = FloatModel(2, 2, 3)
    path = model.save(tmp_path, model.concatenate([model.conv(model.x, 1) for _ in range(21)], 3))
    converted(path, tmp_path, model.samples())
    in_float = convert_model(path, tmp_path / "f.tflite", keep_float=True).output
    assert run_tflm(in_float.read_bytes(), [[model.samples(1)]])[0][0].shape == (1, 2, 2, 21)
