import json
import signal
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.models.rcnx.network import build_network
from edgesmith.models.training import hardware, steps, validation
from edgesmith.models.training.checkpoint import restore_checkpoint
from edgesmith.models.training.hardware import training_twin
from edgesmith.models.training.interruption import held_interrupt
from edgesmith.models.training.loop import fit
from edgesmith.models.training.optimizer import orthogonalise
from edgesmith.models.training.report import training_page
from edgesmith.models.training.task import Epoch, History, Position, Recipe, Task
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
    with pytest.raises(EdgesmithError, match="already at epoch 5"):
        fit(small_model(), TASK, Recipe(3), checkpoint)
    with pytest.raises(EdgesmithError, match="other data"):
        fit(small_model(), replace(TASK, identity="other"), Recipe(5), checkpoint)


def task_that(action, at_batch):
    """And the list of the batches that it was asked for."""
    asked = []

    def batch(rows, random):
        asked.append(rows)
        if len(asked) == at_batch:
            action()
        return TASK.batch(rows, random)

    return replace(TASK, batch=batch), asked


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def crash():
    raise MemoryError


def test_neither_ctrl_c_nor_a_crash_loses_the_epoch(tmp_path, monkeypatch, capsys, ctrl_c_works):
    unbroken, resumed, checkpoint = small_model(), small_model(), tmp_path / "run.npz"
    expected = fit(unbroken, TASK, Recipe(2))  # 16 steps an epoch
    for at_batch, place in ((5, "step 5 of epoch 1"), (11, "step 16 of epoch 1")):
        with pytest.raises(KeyboardInterrupt):
            fit(small_model(), task_that(press_ctrl_c, at_batch)[0], Recipe(2), checkpoint)
        assert f"resumes after {place}." in capsys.readouterr().err
    monkeypatch.setattr(steps, "SECONDS_BETWEEN_PAUSES", 0)
    with pytest.raises(MemoryError):
        fit(small_model(), task_that(crash, 4)[0], Recipe(2), checkpoint)
    with pytest.raises(EdgesmithError, match="already at step 3 of epoch 2"):
        fit(small_model(), TASK, Recipe(1), checkpoint)
    task, asked = task_that(crash, None)
    history = fit(resumed, task, Recipe(2), checkpoint)

    assert len(asked) == 13
    assert [epoch.loss for epoch in history.epochs] == [epoch.loss for epoch in expected.epochs]
    for ours, theirs in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_does_not_wait(ctrl_c_works):
    with pytest.raises(KeyboardInterrupt), held_interrupt(True) as pressed:
        press_ctrl_c()
        assert pressed.is_set()
        press_ctrl_c()
        pytest.fail("it was held back too")


def test_pauses_change_nothing_on_the_path_of_a_gpu(monkeypatch):
    monkeypatch.setattr(steps, "gpu_count", lambda: 1)
    unbroken, paused, recipe = small_model(), small_model(), Recipe(1, batch_size=64)
    expected = fit(unbroken, TASK, recipe)
    monkeypatch.setattr(steps, "SECONDS_BETWEEN_PAUSES", 0)
    assert fit(paused, TASK, recipe).epochs[0].loss == pytest.approx(expected.epochs[0].loss)
    for ours, theirs in zip(paused.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_short_last_batch_is_filled_and_each_sample_counts_once():
    class Model:
        def predict_on_batch(self, points):
            assert len(points) == 200
            return points[:, [1, 0]]

    task = replace(TASK, validation=lambda: [(POINTS[:200], SIDES[:200]), (POINTS[200:], SIDES[200:])])
    np.testing.assert_array_equal(validation.validate(Model(), task).confusion, np.diag(np.bincount(SIDES)))


def test_checkpoint_versions(tmp_path):
    path, variable = tmp_path / "run.npz", keras.Variable(np.zeros(2, np.float32))
    epoch = {"number": 1, "loss": 0.5, "accuracy": None, "seconds": 2.0, "cpu_seconds": 3.0}
    np.savez(path, np.ones(2, np.float32), header=json.dumps({"version": 1, "run": "a", "epochs": [epoch]}))
    assert restore_checkpoint(path, "a", [variable]) == ([Epoch(1, 0.5, None, 2.0, 3.0)], Position())
    assert variable.numpy().tolist() == [1, 1]
    position = {"steps": 7, "loss": 0.25, "seconds": 1.0, "cpu_seconds": 2.0, "random": {"state": 1}}
    header = {"version": 2, "run": "a", "epochs": [], "position": position}
    np.savez(path, np.zeros(2, np.float32), header=json.dumps(header))
    assert restore_checkpoint(path, "a false start", [variable]) == ([], Position())
    assert variable.numpy().tolist() == [1, 1]
    assert restore_checkpoint(path, "a", [variable]) == ([], Position(7, 0.25, 1.0, 2.0, {"state": 1}))
    np.savez(path, header=json.dumps({"version": 4}))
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
    for module in (hardware, validation):
        monkeypatch.setattr(module, "gpu_count", lambda: 3)

    class Model:
        def predict(self, points, batch_size, verbose):
            assert len(points) == batch_size == 258
            return points[:, [1, 0]]

    assert validation.validate(Model(), TASK).confusion.trace() == 200
    _, sides = steps._Batches(TASK, np.array([[5, 7]]), [0])[0]
    np.testing.assert_array_equal(sides, SIDES[[5, 7, 5]])


def test_labels_stay_text_in_the_report():
    history = History([Epoch(1, 0.5, 0.75, 1, 1)], ["<script>", r"$\oops$"], np.array([[1, 1], [0, 2]]))
    page = training_page("model", history)
    assert "&lt;script&gt;" in page and "<script>" not in page
