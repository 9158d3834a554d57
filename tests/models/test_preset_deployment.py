"""Every preset, on its way out: stock tflite-micro, the compiled C and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.models.backend import keras
from edgesmith.models.rcnx.network import build_network
from edgesmith.models.rcnx.presets import PRESETS
from support.graphs import assert_same, random_runs, run_tflm
from support.machine import Host

PICTURES = np.random.default_rng(0).uniform(-2, 2, (20, 16, 16, 3)).astype(np.float32)


@pytest.fixture(scope="module", params=PRESETS)
def network(request):
    """Untrained, but with normalisations that have seen data, so that the capsules are not all near zero."""
    keras.utils.set_random_seed(0)
    network = build_network(request.param, shape=PICTURES.shape[1:])
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        if hasattr(layer, "alpha"):
            layer.alpha.assign(0.7)
    network(PICTURES, training=True)
    return network


def test_int8_is_close_to_float_and_the_compiled_c_equals_tflite_micro(network, tmp_path):
    report = convert_model(network, tmp_path / "model.tflite", PICTURES)
    assert report.signal_db > 15
    graph = read_tflite(report.output.read_bytes())
    compiled, runs = compile_graph(graph), random_runs(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), run_tflm(graph, runs))


def test_onnx_matches_keras(network, tmp_path):
    session = onnxruntime.InferenceSession(convert_model(network, tmp_path / "model.onnx").output)
    (scores,) = session.run(None, {session.get_inputs()[0].name: PICTURES[:1]})
    np.testing.assert_allclose(scores, network(PICTURES[:1]), atol=1e-4)
