"""The corners of ONNX's operators: each is imported as ONNX Runtime runs it, or refused by name."""

import itertools

import numpy as np
import onnx
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.importers.onnx_model import OnnxSource
from edgesmith.convert.importers.onnx_values import narrowed
from edgesmith.convert.loading import load_graph
from onnx import TensorProto, helper, numpy_helper
from support.conversions import converted, kinds
from support.graphs import assert_same
from support.onnx_models import assert_matches_onnx_runtime, noise, saved

POSITIONS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
SAMPLINGS = [
    {"mode": "linear"},
    {},
    *({"nearest_mode": way} for way in ("floor", "ceil", "round_prefer_ceil")),
]
SCALE, ZERO = np.float32(0.05), np.int8(3)
QUANTIZE = ("QuantizeLinear", [SCALE, ZERO], {})
DEQUANTIZE = ("DequantizeLinear", [SCALE, ZERO], {})


@pytest.mark.parametrize(("positions", "sampling"), list(itertools.product(POSITIONS, SAMPLINGS)))
def test_resize_reads_the_stated_positions(tmp_path, positions, sampling):
    attributes = sampling | {"coordinate_transformation_mode": positions}
    for operands in ([None, np.float32([1, 1, 0.6, 2.3])], [None, None, [1, 3, 1, 12]]):
        assert_matches_onnx_runtime(saved(tmp_path, [1, 3, 7, 6], ("Resize", operands, attributes), opset=19))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ["RESIZE_NEAREST_NEIGHBOR"]),
        ({"mode": "linear"}, ["RESIZE_BILINEAR"]),
        ({"nearest_mode": "ceil"}, ["GATHER", "GATHER"]),
    ],
)
def test_resize_is_one_operator_where_it_can_be(tmp_path, attributes, expected):
    path = saved(tmp_path, [1, 3, 7, 6], ("Resize", [None, np.float32([1, 1, 2, 2])], attributes))
    assert kinds(converted(path, tmp_path, noise(24, 3, 7, 6))[1]) == expected


@pytest.mark.parametrize(
    ("opset", "steps"),
    [
        (18, [("Round", [], {}), ("ArgMax", [], {"axis": 1, "select_last_index": 1, "keepdims": 0})]),
        (18, [("Resize", [None, None, [9, 20]], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"})]),
        (10, [("Resize", [np.float32([1, 1, 0.6, 1.5])], {})]),
        (18, [("ReduceL1", [], {"noop_with_empty_axes": 1})]),
        (18, [("Slice", [[-100], [-200], [3], [-1]], {})]),
        (18, [("Pad", [[0, 0, 3, 0, 0, 0, 1, 2]], {"mode": "edge"})]),
        (19, [("Pad", [[0, 0, 3, 0, 0, 0, 1, 2]], {"mode": "wrap"})]),
        (18, [("Cast", [], {"to": TensorProto.INT64}), ("Clip", [np.int64(0), np.int64(2**63 - 1)], {})]),
        (
            18,
            [("ConvTranspose", [noise(3, 2, 2, 2), noise(2)], {"strides": [3, 3], "output_shape": [18, 18]})],
        ),
        (28, [("SpaceToDepth", [], {"blocksize": 2, "mode": "CRD"})]),
        (18, [QUANTIZE, ("DequantizeLinear", [np.float32(0.055), np.int8(1)], {})]),
        (18, [QUANTIZE, ("Clip", [np.int8(-8), np.int8(7)], {}), DEQUANTIZE]),
        (
            21,
            [
                ("QuantizeLinear", [SCALE], {"output_dtype": TensorProto.INT8}),
                ("DequantizeLinear", [SCALE], {}),
            ],
        ),
    ],
    ids=lambda value: value if isinstance(value, int) else "-".join(kind for kind, _, _ in value),
)
def test_attributes_take_effect(tmp_path, opset, steps):
    source = OnnxSource(saved(tmp_path, [1, 3, 6, 6], *steps, opset=opset), None)
    inputs = [2 * noise(*source.graph().inputs[0].shape)]
    assert_same(
        [Interpreter(source.graph()).run(inputs)], [[x.astype(narrowed(x.dtype)) for x in source.run(inputs)]]
    )


def test_a_computed_index_may_count_from_the_end(tmp_path):
    path = saved(tmp_path, [1, 4], ("Gather", [noise(5, 3)], {}), dtype=TensorProto.INT64)
    model = onnx.load(path)
    model.graph.node[0].input.reverse()
    onnx.save(model, path)
    assert_matches_onnx_runtime(path, np.array([[-5, -1, 0, 4]]))
    assert convert_model(path, tmp_path / "m.tflite", np.arange(96).reshape(24, 4) % 10 - 5).signal_db > 35


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([("Dropout", [np.float32(0.001), True], {})], "in training mode"),
        ([("BatchNormalization", [np.ones(2, np.float32)] * 4, {"training_mode": 1})], "in training mode"),
        ([("AveragePool", [], {"kernel_shape": [2], "pads": [2**31 - 1, 0]})], "past the limit"),
        ([("Gather", [2], {"axis": 1})], "out of bounds"),
        ([("Relu", [], {"threshold": 0.01})], "attribute 'threshold'"),
        ([QUANTIZE, ("Cast", [], {"to": TensorProto.FLOAT})], "no DequantizeLinear before it"),
        ([QUANTIZE], "holds quantized integers"),
    ],
)
def test_what_would_be_imported_wrongly_is_refused(tmp_path, steps, message):
    with pytest.raises(EdgesmithError, match=message):
        load_graph(saved(tmp_path, [4, 2, 3], *steps))


def test_an_optional_output_is_refused_only_if_it_is_used(tmp_path):
    path = saved(tmp_path, [1, 2, 4, 4], ("MaxPool", [], {"kernel_shape": [2, 2]}))
    model = onnx.load(path)
    model.graph.node[0].output.append("indices")
    onnx.save(model, path)
    assert_matches_onnx_runtime(path)
    model.graph.output.append(helper.make_empty_tensor_value_info("indices"))
    onnx.save(model, path)
    with pytest.raises(EdgesmithError, match="optional output 'indices'"):
        load_graph(path)


def test_a_half_precision_model_becomes_float32(tmp_path):
    steps = [("Conv", [noise(8, 8, 3, 3).astype(np.float16) / 6], {}), ("Tanh", [], {})] * 4
    path = saved(tmp_path, [1, 8, 12, 12], *steps, dtype=TensorProto.FLOAT16)
    assert convert_model(path, tmp_path / "m.tflite", keep_float=True).inputs[0].type == "float32"


def test_functions_are_counted_before_they_are_inlined(tmp_path):
    path = saved(tmp_path, [1, 2], ("f40", [], {"domain": "own"}))
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(41):
        inner, domain = (f"f{level - 1}", "own") if level else ("Relu", "")
        body = [helper.make_node(inner, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        model.functions.append(
            helper.make_function("own", f"f{level}", ["a"], ["c"], body, model.opset_import)
        )
    path.write_bytes(model.SerializeToString())
    with pytest.raises(EdgesmithError, match="past the limit of 20,000 operators"):
        load_graph(path)


def test_a_long_sequence_is_refused(tmp_path):
    with pytest.raises(EdgesmithError, match="4,000,000 steps"):
        load_graph(saved(tmp_path, [4_000_000, 1, 3], ("GRU", [noise(1, 6, 3), noise(1, 6, 2)], {})))


def test_computed_constants_have_a_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("edgesmith.convert.importers.onnx_nodes.MAX_FILE_BYTES", 1 << 20)
    path = saved(tmp_path, [1, 2], ("Relu", [], {}))
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.array([1 << 16]), "size"))
    model.graph.node.extend(helper.make_node("ConstantOfShape", ["size"], [f"z{n}"]) for n in range(5))
    onnx.save(model, path)
    with pytest.raises(EdgesmithError, match="MiB of constants"):
        load_graph(path)
