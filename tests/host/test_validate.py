import json

import numpy as np
import pytest
from edgesmith.common.accuracy import Accuracy
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen.backends.armv7em.asm import thumb
from edgesmith.host_tools.demo import SAMPLES
from edgesmith.host_tools.validate import validate
from support.graphs import run_tflm
from support.small_models import accumulator, classifier, saved


def test_command_on_class_folders(edgesmith):
    found = json.loads(edgesmith("validate", "zoo:demo", "--data", SAMPLES, "--json").stdout)
    assert (found["samples"], found["mismatches"], found["accuracy"]) == (8, 0, 1)
    assert found["confusion"] == (2 * np.eye(4)).tolist()


def test_the_host_build_assembles_no_kernel(monkeypatch):
    monkeypatch.setattr(thumb, "assemble", None)
    assert validate("zoo:demo", SAMPLES).mismatches == 0


def test_a_table_in_one_file_is_not_one_sample(tmp_path):
    rows = np.c_[np.random.default_rng(0).uniform(-1, 1, (500, 3)), np.arange(500) // 100]
    np.savetxt(tmp_path / "table.csv", rows, "%g", ",", header="a,b,c,label", comments="")
    for shape, independent in (((1, 3), 500), ((1, 10, 3), 5)):
        result = validate(saved(classifier(shape), tmp_path / "model.tflite"), tmp_path / "table.csv")
        low, high = Accuracy.of(result.accuracy * independent, independent).interval
        assert low - 1e-3 <= result.accuracy_interval[0] and result.accuracy_interval[1] <= high + 1e-3


def test_accuracy_is_tflms_and_a_wrong_bit_is_found(tmp_path, monkeypatch):
    graph, random = classifier((1, 30)), np.random.default_rng(0)
    x, y = random.integers(-128, 128, (600, 1, 30), np.int8), random.integers(0, 5, 600)
    np.savez(tmp_path / "data.npz", x=x / 128, y=y)
    predicted = np.array([outputs[0].argmax() for outputs in run_tflm(graph, [[sample] for sample in x])])
    honest = Interpreter.run_batch

    def one_bit_off(self, inputs):
        outputs = honest(self, inputs)
        outputs[0][(inputs[0].reshape(-1, 30) == x[300]).all(axis=1), 0, 0] ^= 1
        return outputs

    monkeypatch.setattr(Interpreter, "run_batch", one_bit_off)
    result = validate(saved(graph, tmp_path / "model.tflite"), tmp_path / "data.npz")
    assert result.accuracy == (predicted == y).mean()
    assert result.confusion[1, 2] == ((y == 1) & (predicted == 2)).sum()
    assert (result.mismatches, result.mismatched_samples) == (1, [300])
    with pytest.raises(EdgesmithError, match="differ from the reference"):
        result.require()


def test_a_model_with_state_on_unlabelled_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(300, 40)))
    result = validate(saved(accumulator(), tmp_path / "model.tflite"), tmp_path / "x.npy")
    assert (result.samples, result.mismatches, result.accuracy) == (300, 0, None)
