import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.importers.onnx_values import IMPORTERS
from edgesmith.convert.loading import load_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType
from support.conversions import converted, kinds
from support.onnx_models import assert_matches_onnx_runtime, noise, qdq_model, sample_shape, saved

EXPORTS = Path(__file__).parent / "pytorch"


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*.onnx")), ids=lambda path: path.stem)
def test_pytorch_exports_match_in_float_and_run_in_int8(tmp_path, path):
    assert_matches_onnx_runtime(path)
    _, graph = converted(path, tmp_path, noise(24, *sample_shape(path)), least_db=22)
    if path.stem.removesuffix("_dynamo") in ("cnn", "residual", "signal", "mlp"):
        assert "TRANSPOSE" not in kinds(graph)


def test_the_input_becomes_one_picture_with_channels_last():
    assert load_graph(EXPORTS / "residual.onnx").inputs[0].shape == (1, 32, 32, 3)


ACTIVATIONS = [
    "Abs",
    "Celu",
    "Elu",
    "Erf",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "Mish",
    "Neg",
    "Selu",
    "Softsign",
]
POOL = {"kernel_shape": [3, 2], "strides": [2, 2]}
SIZES = [1, 4, 11, 9]


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        *[(kind, [], {}) for kind in ACTIVATIONS],
        ("Clip", [np.float32(-0.5), np.float32(0.7)], {}),
        ("Pow", [np.int64(3)], {}),
        ("Sub", [noise(7, 1)], {}),
        ("Max", [noise(4, 1, 1), noise(6)], {}),
        ("Conv", [noise(8, 1, 3, 2), noise(8)], {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 1]}),
        ("Conv", [noise(6, 2, 2, 3)], {"group": 2, "pads": [0, 2, 1, 0], "dilations": [2, 1]}),
        ("ConvTranspose", [noise(4, 2, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [noise(4, 2, 3, 2)], {"strides": [2, 3], "output_padding": [1, 2]}),
        ("MaxPool", [], POOL | {"pads": [1, 1, 1, 1], "ceil_mode": 1}),
        ("AveragePool", [], POOL | {"pads": [1, 1, 1, 1]}),
        ("AveragePool", [], POOL | {"pads": [1, 1, 0, 0], "count_include_pad": 1, "ceil_mode": 1}),
        ("Resize", [None, np.float32([1, 1, 2, 3])], {}),
        (
            "Resize",
            [None, None, SIZES],
            {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        ),
        (
            "Resize",
            [None, None, SIZES],
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        ),
        ("Softmax", [], {"axis": 1}),
        ("LogSoftmax", [], {"axis": 2}),
        ("ReduceL2", [[1, -1]], {"keepdims": 0}),
        ("ArgMax", [], {"axis": 1, "keepdims": 0}),
        ("Slice", [[-1, 1], [-100, 3], [3, 1], [-2, 1]], {}),
        ("Gather", [[3, -4]], {"axis": 1}),
        ("Pad", [[0, 0, 1, -1, 0, 1, 0, 2], np.float32(0.5)], {}),
        ("Tile", [[1, 2, 1, 3]], {}),
        ("MatMul", [noise(6)], {}),
        ("LayerNormalization", [noise(7, 6), noise(7, 6)], {"axis": 2}),
    ],
)
def test_operators_on_a_map_with_channels_last(tmp_path, kind, operands, attributes):
    steps = ("Conv", [noise(4, 2, 1, 1)], {}), (kind, operands, attributes)
    assert_matches_onnx_runtime(saved(tmp_path, ["batch", 2, 7, 6], *steps, opset=20))


@settings(max_examples=40)
@given(st.permutations(range(4)), st.lists(st.sampled_from([1, 2, 2, 3]), max_size=3), st.data())
def test_any_transpose_and_reshape(tmp_path, order, sizes, data):
    shape = data.draw(st.permutations([*sizes, -1]))
    steps = ("Conv", [noise(6, 2, 1, 1)], {}), ("Transpose", [], {"perm": order}), ("Reshape", [shape], {})
    assert_matches_onnx_runtime(saved(tmp_path, [1, 2, 6, 6], *steps, ("Flatten", [], {})))


@pytest.mark.parametrize(("per_channel", "kind"), [(True, QuantType.QInt8), (False, QuantType.QUInt8)])
@pytest.mark.parametrize("name", ["cnn", "mobile"])
def test_a_qdq_model_keeps_its_own_scales(tmp_path, name, per_channel, kind):
    path = qdq_model(EXPORTS / f"{name}.onnx", tmp_path, per_channel=per_channel, activation_type=kind)
    _, graph = converted(path, tmp_path, None, least_db=30)
    (scale,) = (numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer if x.name == "x_scale")
    assert graph.inputs[0].scale == scale
    assert name != "cnn" or "TRANSPOSE" not in kinds(graph)


def test_an_open_size_is_asked_for(tmp_path):
    path = saved(tmp_path, ["n", 3, "h", "w"], ("Conv", [noise(2, 3, 1, 1)], {}))
    with pytest.raises(EdgesmithError, match=r"\[\?, 3, \?, \?\].*--input-shape"):
        load_graph(path)
    assert converted(path, tmp_path, noise(20, 3, 5, 4), input_shape=(3, 5, 4))[1].inputs[0].shape == (
        1,
        5,
        4,
        3,
    )


@pytest.mark.parametrize(
    ("step", "opset", "message"),
    [
        (("Hardmax", [], {}), 18, r"Hardmax \(node 'n0'\)"),
        (("Relu", [], {}), 6, "opset 6"),
        (("Relu", [], {}), 99, "opset 99"),
        (("Conv", [noise(2, 3, 1, 1) * np.nan], {}), 18, "'n0' has NaN"),
        (
            ("Resize", [None, np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
            18,
            "'n0' is a Resize that is cubic",
        ),
        (("Tile", [[1, 10**6, 10**6, 1]], {}), 18, "past the limit"),
    ],
)
def test_what_cannot_be_imported_is_named(tmp_path, step, opset, message):
    with pytest.raises(EdgesmithError, match=message):
        load_graph(saved(tmp_path, [1, 3, 4, 4], step, opset=opset))


def test_external_weights_are_read_or_missed_by_name(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.load(EXPORTS / "mlp.onnx"), path, save_as_external_data=True, location="w.bin", size_threshold=0
    )
    assert load_graph(path).outputs[0].shape == (1, 3)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(EdgesmithError, match=r"'w\.bin', which is missing"):
        load_graph(path)


@pytest.mark.parametrize("name", ["cnn", "unet"])
def test_a_damaged_file_gives_a_result_or_a_refusal(tmp_path, name):
    original, chooser, refused = (EXPORTS / f"{name}.onnx").read_bytes(), random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(original)
        damaged[chooser.randrange(len(damaged))] = chooser.choice([0, 1, 2, 3, 127, 255])
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            convert_model(tmp_path / "m.onnx", tmp_path / "m.tflite", keep_float=True)
        except EdgesmithError:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize("name", ["mnist", "pytorch"])
def test_real_models(real_data, tmp_path, name):
    path = real_data / "models" / f"{name}.onnx"
    assert "TRANSPOSE" not in kinds(converted(path, tmp_path, np.abs(noise(32, *sample_shape(path))))[1])


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")
    assert set(IMPORTERS) <= set(manual.replace(",", " ").split())


def test_weights_outside_the_folder_are_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.bin").write_bytes(bytes(8))
    (tmp_path / "model").mkdir()
    for location in ("other.bin", "../other.bin", str(tmp_path / "other.bin")):
        weights = TensorProto(data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
        weights.external_data.add(key="location", value=location)
        path = saved(tmp_path / "model", [1, 2], ("Shift", [], {"domain": "own"}))
        model = onnx.load(path)
        body = [
            helper.make_node("Constant", [], ["w"], value=weights),
            helper.make_node("Add", ["a", "w"], ["b"]),
        ]
        model.functions.append(helper.make_function("own", "Shift", ["a"], ["b"], body, model.opset_import))
        model.opset_import.append(helper.make_opsetid("own", 1))
        path.write_bytes(model.SerializeToString())
        with pytest.raises(EdgesmithError, match="not beside it"):
            load_graph(path)
