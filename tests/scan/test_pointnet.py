import json

import numpy as np
import pytest
from edgesmith.cli.main import app
from edgesmith.common.errors import EdgesmithError
from edgesmith.models.pointnet.context import Context
from edgesmith.models.pointnet.runtime import Network
from edgesmith.models.pointnet.settings import METADATA_KEY, Settings
from edgesmith.models.pointnet.shape import Patches, normals
from edgesmith.models.storage import load_model, save_model
from edgesmith.models.training.task import Recipe
from edgesmith.site_scan.clouds.files import write_cloud
from edgesmith.site_scan.segmentation import train
from edgesmith.site_scan.segmentation.labelling import label_points
from edgesmith.site_scan.segmentation.train import train_pointnet
from edgesmith.site_scan.segmentation.training_data import SceneReader, parse_classes
from typer.testing import CliRunner


def yard(seed, count=3000):
    """Brown ground (LAS code 2), a grey roof above part of it (6), and some unclassified points (1)."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 6, (count, 3)) * (1, 1, 0.005)
    is_roof = rng.random(count) < 0.4
    points[is_roof] = points[is_roof] * 0.6 + (0, 0, 3)
    codes = np.where(rng.random(count) < 0.05, 1, np.where(is_roof, 6, 2)).astype(np.uint8)
    colours = np.where(is_roof[:, None], (150, 150, 150), (120, 90, 50)).astype(np.uint8)
    return points, codes, colours


def save_yards(folder, count):
    for seed in range(count):
        points, codes, colours = yard(seed)
        fields = {"classification": codes} | dict(zip(("red", "green", "blue"), colours.T, strict=True))
        write_cloud(folder / f"yard{seed}.las", points, fields)
    return folder


def test_closed_form_shapes_agree_with_lapack():
    offsets = np.random.default_rng(0).normal(size=(3, 20, 50)) * np.array([0.3, 0.15, 0.03])[:, None, None]
    offsets = np.einsum("ij,jkn->ikn", np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0], offsets)
    values, vectors = np.linalg.eigh([np.cov(offsets[:, :, group], bias=True) for group in range(50)])
    features = Patches.around(offsets, 1.0).features
    np.testing.assert_allclose(features[:3], np.tanh(2 * np.sqrt(values.T[::-1])), atol=2e-4)
    np.testing.assert_allclose(features[6], np.abs(vectors[:, 2, 0]), atol=0.02)


def test_normals_of_a_slope():
    plan = np.random.default_rng(0).uniform(0, 5, (500, 2))
    estimated = normals(np.column_stack([plan, 0.75 * plan[:, 0]]))
    np.testing.assert_allclose(estimated, np.tile([-0.6, 0, 0.8], (500, 1)), atol=0.01)


def test_the_shipped_model_gives_the_same_scores_in_keras_and_numpy():
    from edgesmith.common.zoo import resolve_model

    context = Context(yard(0)[0], 0.1)
    inputs = {
        name: value[None]
        for name, value in (context.cell_inputs() | context.point_inputs(np.arange(99))).items()
    }
    ours = Network(resolve_model("zoo:pointnet", ".keras")).scores(inputs)
    np.testing.assert_allclose(ours, load_model("zoo:pointnet")(inputs), atol=2e-3)


@pytest.mark.parametrize("classify", [False, True])
def test_the_thesis_network(tmp_path, classify):
    from edgesmith.models.pointnet.networks import build_pointnet

    model = build_pointnet(11, Settings("thesis", points=32, classify=classify))
    assert round(model.count_params() / 1e5) == (35 if classify else 36)  # Qi et al. give 3.5M
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (4, 32, 3)).astype(np.float32)
    model(points, training=True)
    assert [float(loss) for loss in model.losses] == [0]  # the T-Nets start as the identity

    kernel, bias = model.get_layer("feature_t_net").get_weights()
    model.get_layer("feature_t_net").set_weights([kernel, 2 * bias])
    model(points, training=True)
    assert float(model.losses[0]) == pytest.approx(0.001 * 64 * 3**2)

    model.get_layer("feature_t_net").set_weights([rng.normal(0, 0.1, kernel.shape), bias])
    save_model(model, tmp_path / "thesis.keras", {})
    network, order = Network(tmp_path / "thesis.keras"), rng.permutation(32)
    scores = network.scores({"points": points})
    np.testing.assert_allclose(scores, model(points), atol=1e-4)
    shuffled = network.scores({"points": points[:, order]})
    np.testing.assert_allclose(shuffled, scores if classify else scores[:, order], atol=1e-4)


def test_train_on_labelled_clouds(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "LEAST_VIEWS", 6)
    data, output = save_yards(tmp_path / "yards", 3), tmp_path / "yards.keras"
    options = ["--classes", "ground=2,roof=6", "--colour", "--epochs", "6", "--json"]
    arguments = ["train", "pointnet", "--data", str(data), "-o", str(output), *options]
    report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert len(report["held_out"]) == 1
    assert report["iou"].keys() == {"ground", "roof"}
    assert report["mean_iou"] > 0.95
    with pytest.raises(EdgesmithError, match="colour"):
        label_points(yard(9)[0], output)


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    from edgesmith.models.training import loop

    data, output = save_yards(tmp_path / "yards", 3), tmp_path / "chip.keras"
    arguments = (data, output, Settings("plain", points=32, normals=True), Recipe(epochs=8))
    save, saved = loop.save_checkpoint, []

    def interrupting(*state):
        save(*state)
        saved.append(state)
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train_pointnet(*arguments, workers=1)
    assert not output.exists()
    trained = train_pointnet(*arguments, workers=1)
    assert len(saved) == len(trained.history.epochs) == 8
    assert trained.scores.iou.keys() == {"ground", "building"}
    assert trained.scores.accuracy > 0.9


def test_labels_that_cannot_be_learned_are_refused(tmp_path):
    write_cloud(tmp_path / "bare.ply", yard(0)[0])
    write_cloud(tmp_path / "raw.las", yard(0)[0])
    for name, cause in (("bare.ply", "no labels"), ("raw.las", "--classes")):
        with pytest.raises(EdgesmithError, match=cause):
            SceneReader().scenes([tmp_path / name])
    with pytest.raises(EdgesmithError, match="only scene"):
        train_pointnet(save_yards(tmp_path / "one", 1), tmp_path / "out.keras")


def test_class_options():
    assert parse_classes(" ground = 2; low plants=3 + 4,") == {2: "ground", 3: "low plants", 4: "low plants"}
    for text in ("ground", "a=2,b=2", "=3", "a=x"):
        with pytest.raises(EdgesmithError, match="--classes"):
            parse_classes(text)


def test_stored_settings():
    stored = b'{"version": 1, "preset": "chip", "points": 1024, "voxel": 0.1, "colour": false}'
    assert Settings.from_metadata({METADATA_KEY: stored}, "m") == Settings("plain")
    with pytest.raises(EdgesmithError, match="newer"):
        Settings.from_metadata({METADATA_KEY: b'{"version": 3}'}, "m")
    with pytest.raises(EdgesmithError, match="not a model of point clouds"):
        Settings.from_metadata({}, "m")
