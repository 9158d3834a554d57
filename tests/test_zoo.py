import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.zoo import resolve_model


def test_a_shipped_model_comes_in_the_form_that_is_asked_for():
    assert resolve_model("zoo:rcnx", ".keras", or_tflite=True).name == "rcnx.keras"
    assert resolve_model("zoo:demo", ".keras", or_tflite=True).name == "demo.tflite"
    with pytest.raises(EdgesmithError, match="not shipped as"):
        resolve_model("zoo:demo", ".keras")
