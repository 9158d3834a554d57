"""Models that plain int8 does not serve: gates, careful rounding, int16, and the ranking of layers."""

from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.accuracy import agreement
from edgesmith.convert.building import FLOAT32, integers
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.ir import Graph, Op, Tensor
from edgesmith.convert.quantization.rounding import round_weights
from edgesmith.convert.weights import bias_of, with_weights
from edgesmith.host_tools.validate import validate
from onnxruntime.quantization import QuantType
from support.conversions import FloatModel, converted, kinds
from support.onnx_models import noise, qdq_model, sample_shape

EXPORTS = Path(__file__).parent / "pytorch"


@pytest.mark.parametrize("name", ["mobile", "unet", "signal", "transformer"])
def test_sixteen_bits_throughout(tmp_path, name):
    path = EXPORTS / f"{name}.onnx"
    report, graph = converted(path, tmp_path, noise(24, *sample_shape(path)), 33, activations="int16")
    assert (report.inputs[0].type, report.outputs[0].type) == ("int16", "int16")
    assert "HARD_SWISH" not in kinds(graph)
    assert name != "mobile" or report.types == "int16"
    assert convert_model(report.output, tmp_path / "again.tflite").types == report.types


def test_the_last_bit_of_a_float_function_is_no_mismatch(tmp_path):
    model, shape = FloatModel(6, 6, 4), (1, 17, 17, 4)
    larger = model.add("RESIZE_BILINEAR", [model.unary("SIN", model.x), integers(shape[1:3])], shape)
    path = model.save(tmp_path, model.conv(larger, 4))
    report = convert_model(path, tmp_path / "m.tflite", model.samples(), activations="int16")
    assert validate(report.output, model.samples(200)).mismatches == 0


def test_only_the_tensors_that_need_it_are_widened(tmp_path):
    model, offsets = FloatModel(4, 4, 8), np.arange(8) * 50.0
    x = model.conv(model.conv(model.x, 8, 3, activation="RELU"), 8)
    raised = model.binary("ADD", x, model.binary("ADD", model.unary("ABS", x), offsets))
    path = model.save(tmp_path, model.conv(model.unary("TANH", model.binary("SUB", raised, offsets)), 8, 3))
    report, graph = converted(path, tmp_path, model.samples(), 20)
    assert report.types == "int8 and int16"
    assert {op.output.dtype.name for op in graph.ops if op.kind == "CONV_2D"} == {"int8"}


def test_state_is_widened_too(tmp_path):
    model = FloatModel(4)
    state = Tensor("state", (1, 4), FLOAT32, data=np.float32([[0, 0, 0, 500]]), is_variable=True)
    earlier = model.add("READ_VARIABLE", [state], state.shape)
    later = model.binary("ADD", model.binary("MUL", earlier, np.array([0.5, 0.5, 0.5, 1])), model.x)
    model.append(Op("ASSIGN_VARIABLE", [state, later], []))
    path = model.save(tmp_path, model.unary("TANH", later))
    _, graph = converted(path, tmp_path, model.samples(), 20)
    assert [tensor.dtype.name for tensor in graph.tensors() if tensor.is_variable] == ["int16"]


@pytest.mark.parametrize("kind", ["HARD_SWISH", "LOGISTIC"])
def test_equalisation_crosses_swish(tmp_path, kind):
    model, gains = FloatModel(6, 6, 3), np.array([*[0.5] * 15, 100])
    x = model.conv(model.x, 16, 3, gains)
    x = model.unary(kind, x) if kind == "HARD_SWISH" else model.binary("MUL", x, model.unary(kind, x))
    path = model.save(tmp_path, model.conv(x, 4, undo=gains))
    report, graph = converted(path, tmp_path, model.samples(), 22)
    assert (report.types, kinds(graph)[1]) == ("int8", "DEPTHWISE_CONV_2D")


def test_careful_rounding_cancels_errors_of_inputs_that_move_together():
    model = FloatModel(8, 8, 16)
    graph = Graph(model.ops, [model.x], [model.conv(model.x, 8, 3)])
    x = (model.samples() / 8 + model.random.normal(size=(64, 1, 1, 1))).astype(np.float32)[:, None]
    (layer,), weights = graph.ops, graph.ops[0].input(1).values
    steps = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127
    nearest = Graph(
        [with_weights(layer, np.rint(weights / steps) * steps, bias_of(layer))], graph.inputs, graph.outputs
    )
    careful = round_weights(graph, [x[:32]])
    levels = careful.ops[0].input(1).values / steps
    assert np.abs(levels - np.rint(levels)).max() < 1e-3
    assert agreement(graph, careful, [x[32:]]).signal_db > agreement(graph, nearest, [x[32:]]).signal_db + 8


def test_layers_are_ranked_by_what_the_output_loses(tmp_path):
    model = FloatModel(4, 4, 3)
    model.layer = "clipped on purpose"
    x = model.unary("HARD_SWISH", model.binary("SUB", model.conv(model.x, 4, gains=20.0), 40.0))
    model.layer = "coarse but faint"
    faint = model.conv(
        model.conv(model.x, 2, gains=np.array([1, 1e-3])), 4, gains=1e-4, undo=np.array([1e6, 1e-3])
    )
    model.layer = "sum"
    path = model.save(tmp_path, model.binary("ADD", x, faint))
    layers = convert_model(path, tmp_path / "m.tflite", samples := model.samples(), samples).layers
    assert min(layer.own_db for layer in layers if layer.name == "coarse but faint") > 60
    assert (
        min(min(layer.own_db, layer.total_db) for layer in layers if layer.name == "clipped on purpose") > 18
    )


@pytest.mark.parametrize(("name", "kind"), [("cnn", QuantType.QUInt16), ("mobile", QuantType.QInt16)])
def test_a_qdq_model_of_sixteen_bits(tmp_path, name, kind):
    path = qdq_model(EXPORTS / f"{name}.onnx", tmp_path, per_channel=True, activation_type=kind)
    assert converted(path, tmp_path, None, least_db=40)[0].types == "int16"
    with pytest.raises(EdgesmithError, match="its own 16-bit scales"):
        convert_model(path, tmp_path / "m.tflite", activations="int8")
