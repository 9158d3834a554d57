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
from edgesmith.models.pointnet.neighbourhoods import tree_slices
from edgesmith.models.pointnet.runtime import Network
from edgesmith.models.pointnet.settings import METADATA_KEY, Settings
from edgesmith.models.storage import save_model
from edgesmith.site_scan.clouds.files import read_cloud, write_cloud
from edgesmith.site_scan.scenes.site import lay_out
from edgesmith.site_scan.scenes.survey import Sampling, survey
from edgesmith.site_scan.segmentation.labelling import label_points
from edgesmith.site_scan.segmentation.training_data import LabelledPoints
from edgesmith.site_scan.segmentation.views import cut_out
from edgesmith.tasks.labels import labels_to_metadata
from support.graphs import random_runs, run_tflm
from support.machine import CortexM7


def assert_bit_exact(graph, runs, folder):
    compiled = compile_graph(graph)
    for ours, theirs in zip(
        CortexM7([compiled], folder).run(compiled, runs), run_tflm(graph, runs), strict=True
    ):
        np.testing.assert_array_equal(ours[0].ravel(), theirs[0].ravel())


@pytest.fixture(scope="module")
def site():
    rng = np.random.default_rng(654_321)
    scene = survey(lay_out(rng, {}), Sampling.STATIONS, 60_000, rng)
    return scene["points"].astype(float), scene["labels"]


def test_the_shipped_chip_model_fits_is_exact_and_labels(site, tmp_path):
    graph, rng = load_graph("zoo:pointnet"), np.random.default_rng(0)
    slices = prepare(*site, None, Settings("chip"), rng)[:8]
    points = np.stack([piece.inputs["points"] for piece in slices], dtype=np.float32)
    inputs = quantize(points[:, None], graph.inputs[0])
    (scores,) = Interpreter(graph).run_batch([inputs])
    floats = Network(resolve_model("zoo:pointnet-chip", ".keras")).run(points)
    assert np.mean(scores[:, 0].argmax(-1) == floats.argmax(-1)) > 0.97
    assert np.mean(floats.argmax(-1) == [piece.labels for piece in slices]) > 0.85
    assert inputs.shape[2] == 1024
    assert compile_graph(graph).ram_bytes <= 64 * 1024
    assert estimate_latency(graph).ms <= 100
    assert_bit_exact(graph, [[inputs[0]]], tmp_path)


@pytest.mark.parametrize("count", [1, 700, 40_000])
def test_slices_hold_every_point_and_their_runs_are_neighbours(site, count):
    points = site[0][:count]
    slices = tree_slices(points, Settings("chip"))
    assert slices.shape[1] == 1024 and set(slices.ravel()) == set(range(count))
    runs = points[slices].reshape(-1, 8, 3).std(axis=1).max(axis=1)
    assert np.median(runs) <= 0.2 * points[slices].std(axis=1).max(axis=1).mean()


def test_a_scan_is_labelled_through_the_board(site, tmp_path, edgesmith):
    nearest = np.argsort(np.linalg.norm(site[0] - site[0][site[1] == 1][0], axis=1))[:2000]
    write_cloud(tmp_path / "in.ply", site[0][nearest])
    options = ["--model", "zoo:pointnet-chip", "--port", "virtual", "--units", "m"]
    done = edgesmith("segment", tmp_path / "in.ply", "-o", tmp_path / "out.ply", *options)
    assert "on the virtual board" in done.stderr
    classes = read_cloud(tmp_path / "out.ply", "m").fields["predicted_class"]
    assert np.mean(classes == label_points(site[0][nearest], "zoo:pointnet-chip").classes) > 0.95


def test_a_chip_model_of_0_2_still_labels(site, tmp_path):
    from edgesmith.models.pointnet.networks import build_pointnet

    stored = b'{"version": 1, "preset": "chip", "points": 1024, "voxel": 0.1, "colour": false}'
    model = build_pointnet(2, Settings("plain"))
    model.get_layer("scores").set_weights([np.zeros((32, 2)), np.array([0, 9])])
    save_model(model, tmp_path / "old.keras", {METADATA_KEY: stored} | labels_to_metadata(["a", "b"]))
    assert set(label_points(site[0][:3000], tmp_path / "old.keras").classes) == {1}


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


def test_things_are_cut_out_whole_and_without_their_ground():
    rng = np.random.default_rng(0)
    ground, pole, stack = (
        rng.uniform(0, size, (4000, 3)) for size in ((20, 20, 0), (0.2, 0.2, 6), (1, 1, 1))
    )
    scene = LabelledPoints(
        np.vstack([ground, np.add(pole, (5, 5, 0)), np.add(stack, (9, 5, 0))]),
        np.repeat([0, 1, 2], 4000),
        None,
    )
    things = sorted(thing.labels.tolist() for thing in cut_out(scene, 0, rng))
    assert things == [[1] * 4000, [2] * 4000]
