"""`--qat` and `--prune`."""

from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.data import wrap_arrays
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.accuracy import RealValued
from edgesmith.convert.building import BOOL, FLOAT32, constant
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.ir import Op, Tensor
from edgesmith.convert.loading import load_graph
from edgesmith.convert.quantization.plan import compared_tensors
from edgesmith.convert.quantization.quantizer import quantize_graph
from edgesmith.convert.quantization.tuning_plan import Tuning
from edgesmith.convert.samples import Samples
from edgesmith.convert.training.fine_tuning import as_rounded
from edgesmith.convert.training.network import Network
from support.conversions import FloatModel, converted, kinds


def test_fine_tuning_prunes_and_recovers(tmp_path):
    model = FloatModel(4, 4, 2)
    hidden = model.conv(model.x, 32, 3, activation="RELU")
    path = model.save(tmp_path, model.unary("SOFTMAX", model.scores(hidden, 3)))
    samples, signals = wrap_arrays([model.samples(512)]), []
    for rate in (1e-9, None):
        report, graph = converted(
            path, tmp_path, samples, 0, tuning=Tuning(6, rate, sparsity=0.7), activations="int8"
        )
        assert (graph.ops[0].input(1).values == 0).mean() == pytest.approx(0.7, abs=0.02)
        signals.append(report.signal_db)
    assert signals[1] > signals[0] + 1


def test_fine_tuning_that_does_harm_is_dropped(tmp_path, capsys):
    model = FloatModel(4, 4, 2)
    path, samples = model.save(tmp_path, model.scores(model.conv(model.x, 4, 3))), model.samples(100)
    plain = convert_model(path, tmp_path / "plain.tflite", samples)
    tuned = convert_model(path, tmp_path / "tuned.tflite", samples, tuning=Tuning(1, 0.1))
    assert tuned.output.read_bytes() == plain.output.read_bytes()
    assert "no better" in capsys.readouterr().err


def test_gathers_and_selections_do_not_block_fine_tuning(tmp_path, capsys):
    model = FloatModel(4, 4, 2)
    x = model.gather(model.gather(model.conv(model.x, 4, 3), 3, [0, 1, 2, 3]), 1, [3, 0, 0])
    other = model.conv(x, 4)
    x = model.add("SELECT_V2", [model.add("GREATER", [other, constant(0)], x.shape, BOOL), x, other], x.shape)
    _, graph = converted(
        model.save(tmp_path, model.scores(x)), tmp_path, model.samples(100), 12, tuning=Tuning()
    )
    assert kinds(graph).count("GATHER") == 1
    assert "held-out loss" in capsys.readouterr().err


def test_state_is_refused_before_calibration(tmp_path):
    model = FloatModel(4)
    state = Tensor("state", (1, 4), FLOAT32, is_variable=True)
    x = model.binary("ADD", model.add("READ_VARIABLE", [state], state.shape), model.x)
    model.append(Op("ASSIGN_VARIABLE", [state, model.x], []))
    with pytest.raises(EdgesmithError, match="keeps state"):
        convert_model(
            model.save(tmp_path, model.scores(x)), tmp_path / "m.tflite", np.zeros((9, 7)), tuning=Tuning()
        )


@pytest.mark.parametrize("name", ["mobile", "unet", "signal", "transformer"])
def test_what_is_trained_computes_what_the_board_will(name):
    graph = load_graph(Path(__file__).parent / "pytorch" / f"{name}.onnx")
    batch = [np.random.default_rng(0).normal(size=(8, *graph.inputs[0].shape)).astype(np.float32)]
    calibrated = quantize_graph(graph, Samples(wrap_arrays(batch), graph))
    written = calibrated.quantized.graph
    (actual,) = Network(as_rounded(calibrated), batch, calibrated)(
        batch, compared_tensors(calibrated.graph)[0]
    )
    written.outputs = compared_tensors(written)[0]
    (expected,) = RealValued(written)(batch)
    assert np.abs(actual - expected).mean() < 2 * written.outputs[0].scale
