"""A .tflite to .onnx."""

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.building import BOOL, constant
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.rewrites import onnx_forms
from support.conversions import FloatModel


def dense_of_a_map(m):
    weights, bias = m.random.normal(size=(5, m.x.size)) / 7, np.linspace(-0.3, 0.3, 5)
    return m.add("FULLY_CONNECTED", [m.x, constant(weights), constant(bias)], (1, 5))


def comparison(m):
    large = m.dense(m.x, 500 * np.eye(3))
    above = m.add("GREATER", [large, constant(400)], m.x.shape, BOOL)
    return m.add("SELECT_V2", [above, m.x, constant(0)], m.x.shape)


def exported(folder, layers):
    model = FloatModel(4, 4, 3)
    convert_model(model.save(folder, layers(model)), folder / "int8.tflite", model.samples())
    return convert_model(folder / "int8.tflite", folder / "int8.onnx")


@pytest.mark.parametrize(
    "layers",
    [
        dense_of_a_map,
        comparison,
        lambda m: m.unary("GELU", m.conv(m.x, 4)),
        lambda m: m.unary("SOFTMAX", m.x, beta=1.2),
    ],
)
def test_an_int8_export_is_within_two_steps(tmp_path, layers):
    assert exported(tmp_path, layers).source_difference < 2 / 127


def test_a_wrong_translation_does_not_pass_as_rounding(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_forms, "RULES", [])
    with pytest.raises(EdgesmithError, match=r"translates .* wrongly"):
        exported(tmp_path, dense_of_a_map)


@pytest.mark.parametrize("name", ["cifarnet_quant_int8", "kws_ref_model"])
def test_real_models(real_data, tmp_path, name):
    assert (
        convert_model(real_data / "models" / f"{name}.tflite", tmp_path / "m.onnx").source_difference < 0.02
    )
