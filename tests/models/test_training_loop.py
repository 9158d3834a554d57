import json
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.models.rcnx.network import build_network
from edgesmith.models.training import loop
from edgesmith.models.training.checkpoint import restore_checkpoint
from edgesmith.models.training.hardware import training_twin
from edgesmith.models.training.loop import fit
from edgesmith.models.training.optimizer import orthogonalise
from edgesmith.models.training.report import training_page
from edgesmith.models.training.task import Epoch, History, Recipe, Task
from support.class_folders import TINY

POINTS = np.random.default_rng(0).normal(size=(256, 4)).astype(np.float32)
SIDES = (POINTS[:, 0] > POINTS[:, 1]).astype(np.int64)
TASK = Task(
    samples=len(POINTS),
    batch=lambda rows, random: (POINTS[rows] + random.normal(0, 0.01, 4).astype(np.float32), SIDES[rows]),
    validation=lambda: [(POINTS, np.where(np.arange(256) < 200, SIDES, -1))],
    loss="sparse_categorical_crossentropy",
    labels=["below", "above"],
    identity="sides",
)


def small_model():
    keras.utils.set_random_seed(1)
    layers, points = keras.layers, keras.Input((4,))
    hidden = layers.BatchNormalization(momentum=0.9)(layers.Dense(16, use_bias=False)(points))
    return keras.Model(
        points, layers.Dense(2, activation="softmax")(layers.Dropout(0.1)(layers.ReLU()(hidden)))
    )


def interrupt_after_two(epoch):
    if epoch.number == 2:
        raise KeyboardInterrupt


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(tmp_path):
    unbroken, resumed, checkpoint = small_model(), small_model(), tmp_path / "run.npz"
    expected = fit(unbroken, TASK, Recipe(5))
    with pytest.raises(KeyboardInterrupt):
        fit(small_model(), TASK, Recipe(5), checkpoint, interrupt_after_two)
    run_again = []
    history = fit(resumed, TASK, Recipe(5), checkpoint, run_again.append)

    assert [epoch.number for epoch in run_again] == [3, 4, 5]
    assert [epoch.loss for epoch in history.epochs] == [epoch.loss for epoch in expected.epochs]
    for ours, theirs in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert history.accuracy > 0.9
    assert history.confusion.sum() == 200
    with pytest.raises(EdgesmithError, match="already 5 epochs"):
        fit(small_model(), TASK, Recipe(3), checkpoint)
    with pytest.raises(EdgesmithError, match="other data"):
        fit(small_model(), replace(TASK, identity="other"), Recipe(5), checkpoint)


def test_checkpoint_versions(tmp_path):
    path, variable = tmp_path / "run.npz", keras.Variable(np.zeros(2, np.float32))
    epoch = {"number": 1, "loss": 0.5, "accuracy": None, "seconds": 2.0, "cpu_seconds": 3.0}
    np.savez(path, np.ones(2, np.float32), header=json.dumps({"version": 1, "run": "a", "epochs": [epoch]}))
    assert restore_checkpoint(path, "a", [variable]) == [Epoch(1, 0.5, None, 2.0, 3.0)]
    assert variable.numpy().tolist() == [1, 1]
    np.savez(path, header=json.dumps({"version": 2}))
    with pytest.raises(EdgesmithError, match="newer"):
        restore_checkpoint(path, "a", [variable])
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(EdgesmithError, match="damaged"):
        restore_checkpoint(path, "a", [variable])


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_the_twin_computes_the_same_function(bfloat16, tolerance):
    network = build_network(TINY, 3, (16, 16, 3))
    twin = training_twin(network, bfloat16)
    pictures = np.random.default_rng(0).normal(size=(16, 16, 16, 3)).astype(np.float32)
    for training in (True, False):
        expected = network(pictures, training=training)
        np.testing.assert_allclose(
            twin(pictures, training=training), expected, atol=tolerance + 2e-3 * (not training)
        )


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (4, 32)])
def test_a_step_is_nearly_orthogonal(shape):
    step = orthogonalise(np.random.default_rng(0).normal(size=shape).astype(np.float32))
    singular = np.linalg.svd(np.reshape(step, (-1, shape[-1])), compute_uv=False)
    assert 0.6 < singular.min() <= singular.max() < 1.25


def test_two_devices_share_each_batch():
    script = f"""
import runpy, tensorflow as tf
processor = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
from edgesmith.models.training import hardware
hardware._gpus = lambda: ["/device:CPU:0", "/device:CPU:1"]
import sys; sys.path[:0] = {sys.path!r}
here = runpy.run_path({__file__!r})
print(here["fit"](here["small_model"](), here["TASK"], here["Recipe"](5)).accuracy)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert "2 GPU(s)" in done.stderr and done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.9


def test_batches_divide_among_the_devices_and_each_sample_counts_once(monkeypatch):
    monkeypatch.setattr(loop, "gpu_count", lambda: 3)

    class Model:
        def predict(self, points, batch_size, verbose):
            assert len(points) == batch_size == 258
            return points[:, [1, 0]]

    assert loop.confusion_matrix(Model(), TASK).trace() == 200
    _, sides = loop._Batches(TASK, np.array([[5, 7]]), [0])[0]
    np.testing.assert_array_equal(sides, SIDES[[5, 7, 5]])


def test_labels_stay_text_in_the_report():
    history = History([Epoch(1, 0.5, 0.75, 1, 1)], ["<script>", r"$\oops$"], np.array([[1, 1], [0, 2]]))
    page = training_page("model", history)
    assert "&lt;script&gt;" in page and "<script>" not in page
