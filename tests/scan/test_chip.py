import numpy as np
import pytest
from edgesmith.common.preprocessing import quantize
from edgesmith.common.zoo import resolve_model
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.models.pointnet.examples import prepare
from edgesmith.models.pointnet.runtime import Network
from edgesmith.models.pointnet.settings import Settings
from edgesmith.models.storage import save_model
from edgesmith.site_scan.scenes.site import lay_out
from edgesmith.site_scan.scenes.survey import Sampling, survey
from support.graphs import random_runs, run_tflm
from support.machine import CortexM7


def assert_bit_exact(graph, runs, folder):
    compiled = compile_graph(graph)
    for ours, theirs in zip(
        CortexM7([compiled], folder).run(compiled, runs), run_tflm(graph, runs), strict=True
    ):
        np.testing.assert_array_equal(ours[0].ravel(), theirs[0].ravel())


def test_the_shipped_chip_model_fits_is_exact_and_labels(tmp_path):
    graph, rng = load_graph("zoo:pointnet"), np.random.default_rng(654_321)
    scene = survey(lay_out(rng, {}), Sampling.SURFACE, 60_000, rng)
    slices = prepare(scene["points"], scene["labels"], None, Settings("plain"), rng)[::5]
    points = np.stack([piece.inputs["points"] for piece in slices], dtype=np.float32)
    inputs = quantize(points[:, None], graph.inputs[0])
    (scores,) = Interpreter(graph).run_batch([inputs])
    floats = Network(resolve_model("zoo:pointnet-chip", ".keras")).scores({"points": points})
    assert np.mean(scores[:, 0].argmax(-1) == floats.argmax(-1)) > 0.9
    assert np.mean(floats.argmax(-1) == [piece.labels for piece in slices]) > 0.6
    assert inputs.shape[2] == 1024
    assert compile_graph(graph).ram_bytes <= 64 * 1024
    assert estimate_latency(graph).ms <= 100
    assert_bit_exact(graph, [[inputs[0]]], tmp_path)


def test_the_thesis_network_exports_and_compiles(tmp_path):
    import onnxruntime
    from edgesmith.models.backend import keras
    from edgesmith.models.pointnet.networks import build_pointnet

    keras.utils.set_random_seed(0)
    model, rng = build_pointnet(11, Settings("thesis", points=16)), np.random.default_rng(0)
    for name in ("input_t_net", "feature_t_net"):
        kernel, bias = model.get_layer(name).get_weights()
        model.get_layer(name).set_weights([rng.normal(0, 0.05, kernel.shape), bias])
    save_model(model, tmp_path / "thesis.keras", {})
    slices = rng.uniform(-1, 1, (4, 16, 3)).astype(np.float32)

    convert_model(tmp_path / "thesis.keras", tmp_path / "thesis.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "thesis.onnx")
    (theirs,) = session.run(None, {session.get_inputs()[0].name: slices[:1]})
    assert theirs == pytest.approx(
        Network(tmp_path / "thesis.keras").scores({"points": slices[:1]}), abs=1e-4
    )

    convert_model(tmp_path / "thesis.keras", tmp_path / "thesis.tflite", slices)
    graph = load_graph(tmp_path / "thesis.tflite")
    assert_bit_exact(graph, random_runs(graph, 1), tmp_path)
