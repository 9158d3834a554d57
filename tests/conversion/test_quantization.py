"""Float .tflite to int8, with no TensorFlow."""

import json

import numpy as np
import pytest
from edgesmith.common.data import wrap_arrays
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.convert.accuracy import agreement, decibels
from edgesmith.convert.building import BOOL, FLOAT32, constant, integers
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.ir import Graph, Op, Quantization, Tensor
from edgesmith.convert.loading import load_graph
from edgesmith.convert.quantization import quantizer
from edgesmith.convert.quantization.plan import compared_tensors
from edgesmith.convert.samples import Samples
from edgesmith.tasks.labels import labels_from_metadata
from PIL import Image
from support.conversions import FloatModel, converted, kinds
from support.graphs import run_litert

TABLE = ["CAST", "ADD", "GATHER"]


def mish(m, x):
    return m.binary("MUL", x, m.unary("TANH", m.unary("LOG", m.binary("ADD", m.unary("EXP", x), 1.0))))


def elu(m, x, alpha):
    below = m.binary("MUL", m.binary("SUB", m.unary("EXP", x), 1.0), alpha)
    return m.add("SELECT_V2", [m.add("GREATER", [x, constant(0)], x.shape, BOOL), x, below], x.shape)


def hard_swish(m, x):
    return m.binary("DIV", m.binary("MUL", x, m.unary("RELU6", m.binary("ADD", x, 3.0))), 6.0)


def squash(m, x):
    squared = m.reduce("SUM", m.unary("SQUARE", x), [-1])
    scaled = m.binary("MUL", m.binary("DIV", squared, m.binary("ADD", squared, 1.0)), x)
    return m.binary("DIV", scaled, m.unary("SQRT", m.binary("ADD", squared, 1e-7)))


NORMALIZED = ["L2_NORMALIZATION", "BATCH_MATMUL", *TABLE, "MUL"]


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (mish, TABLE),
        (lambda m, x: m.unary("GELU", x), TABLE),
        (lambda m, x: m.binary("MUL", x, m.unary("LOGISTIC", x)), ["LOGISTIC", "MUL"]),
        (lambda m, x: elu(m, x, 1.0), ["ELU"]),
        (lambda m, x: elu(m, x, 0.3), ["ELU", "LEAKY_RELU"]),
        (lambda m, x: elu(m, x, np.linspace(0.1, 2, 8)), ["ELU", "PRELU"]),
        (hard_swish, ["HARD_SWISH"]),
        (lambda m, x: m.binary("MINIMUM", m.binary("MAXIMUM", x, 0.0), 6.0), []),
        (squash, NORMALIZED),
        (lambda m, x: m.standardize(x, [-1], 1e-3), ["MEAN", "SUB", *NORMALIZED]),
    ],
)
def test_what_tflite_micro_lacks_is_restated(tmp_path, activation, expected):
    model = FloatModel(4, 4, 3)
    path = model.save(tmp_path, activation(model, model.conv(model.x, 8)))
    report, graph = converted(path, tmp_path, model.samples(), least_db=28)
    assert kinds(graph) == ["CONV_2D", *expected]
    assert report.source_difference < 1e-5
    run_litert(graph, [[np.zeros((1, 4, 4, 3), np.int8)]])


@pytest.mark.parametrize("activation", ["RELU", "RELU6"])
def test_uneven_channels_are_equalised(tmp_path, monkeypatch, activation):
    model, gains = FloatModel(6, 6, 3), np.geomspace(0.005, 1, 16)
    hidden = model.conv(model.x, 16, 3, gains, activation=activation)
    path, samples = model.save(tmp_path, model.conv(hidden, 4, undo=gains)), model.samples()
    converted(path, tmp_path, samples, least_db=30)
    monkeypatch.setattr(quantizer, "equalize", lambda graph, _, **__: graph)
    assert convert_model(path, tmp_path / "plain.tflite", samples, activations="int8").signal_db < 15


def test_one_wild_sample_does_not_set_the_ranges(tmp_path):
    model = FloatModel(6, 6, 3)
    path, samples = model.save(tmp_path, model.scores(model.conv(model.x, 8, 3))), model.samples(100)
    samples[7] *= 300
    graph = load_graph(path, samples)
    assert agreement(load_graph(path), graph, [model.samples()[:, None]]).signal_db > 25


def test_bias_correction_removes_a_shift_that_rounding_causes(tmp_path):
    model, weights = FloatModel(200), np.full((2, 200), 0.003)
    weights[:, 0] = 1  # every other weight rounds to zero
    path, samples = model.save(tmp_path, model.dense(model.x, weights)), model.samples() + 3
    converted(path, tmp_path, samples, least_db=35)


@pytest.mark.parametrize("join", ["CONCATENATION", "MAXIMUM"])
def test_a_wide_operand_does_not_coarsen_a_narrow_one(tmp_path, join):
    model = FloatModel(4, 4, 3)
    wide = model.conv(model.x, 3, gains=200.0)
    joined = (
        model.concatenate([model.x, wide], 3)
        if join == "CONCATENATION"
        else model.binary(join, model.x, wide)
    )
    _, graph = converted(
        model.save(tmp_path, joined, model.conv(model.x, 4)),
        tmp_path,
        model.samples(),
        30,
        activations="int8",
    )
    assert graph.inputs[0].scale < 0.04
    assert kinds(graph).count("QUANTIZE") == 1


def test_a_dead_layer_still_runs(tmp_path):
    model = FloatModel(4, 4, 3)
    dead = model.conv(model.x, 4, gains=0.0, activation="RELU")
    joined = model.binary("ADD", model.binary("MUL", dead, dead), model.conv(dead, 4))
    converted(model.save(tmp_path, model.unary("SOFTMAX", joined)), tmp_path, model.samples())


def test_a_tiled_feature_needs_no_tile(tmp_path):
    model = FloatModel(5, 1, 3)
    pooled = model.reduce("REDUCE_MAX", model.conv(model.x, 4), [1])
    tiled = model.add("TILE", [pooled, integers([1, 5, 1, 2])], (1, 5, 1, 8))
    path = model.save(tmp_path, model.conv(model.concatenate([model.x, tiled], 3), 2))
    assert "TILE" not in kinds(converted(path, tmp_path, model.samples())[1])


def test_a_streaming_model_keeps_its_state(tmp_path):
    model = FloatModel(1, 4)
    state = Tensor("state", (1, 2, 4), FLOAT32, data=np.zeros((1, 2, 4), np.float32), is_variable=True)
    window = model.concatenate([model.add("READ_VARIABLE", [state], state.shape), model.x], 1)
    model.append(Op("ASSIGN_VARIABLE", [state, model.slice(window, 1, range(1, 3))], []))
    _, graph = converted(model.save(tmp_path, model.scores(window)), tmp_path, model.samples())
    assert "ASSIGN_VARIABLE" in kinds(graph)


@pytest.fixture
def colours(tmp_path):
    """A model that takes pixels from 0 to 1 and names the brightest channel, and pictures for it."""
    model = FloatModel(4, 4, 3)
    model.layer = "=brightest"
    gain = constant(4 * np.eye(3).reshape(3, 1, 1, 3))
    hidden = model.windowed("CONV_2D", [model.x, gain, constant(np.zeros(3))], 3)
    scores = model.dense(model.reshape(model.reduce("MEAN", hidden, [1, 2]), (1, 3)), np.eye(3))
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(8):
            pixels = model.random.integers(0, 100, (8, 8, 3)) + 150 * np.eye(3, dtype=int)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "pictures" / name / f"{number}.png")
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n", encoding="utf-8")
    return model.save(tmp_path, model.unary("SOFTMAX", scores))


def test_the_command_evaluates_and_stores_what_it_was_told(edgesmith, colours, tmp_path):
    pictures, output = tmp_path / "pictures", tmp_path / "out" / "modèle.tflite"
    arguments = [
        "convert",
        colours,
        "-o",
        output,
        "--calibration",
        pictures,
        "--eval",
        pictures,
        "--std",
        255,
    ]
    done = edgesmith(*arguments, "--labels", tmp_path / "labels.txt", "--json")
    result, graph = json.loads(done.stdout), load_graph(output)
    assert (result["float_accuracy"], result["int8_accuracy"], done.stderr) == (1, 1, "")
    assert [layer["kind"] for layer in result["layers"]] == [
        "input",
        "CONV_2D",
        "MEAN",
        "FULLY_CONNECTED",
        "SOFTMAX",
    ]
    assert labels_from_metadata(graph.metadata) == ["red", "green", "blue"]
    assert Preprocessing.from_metadata(graph.metadata) == Preprocessing((0,), (255,))
    assert (graph.inputs[0].scale, graph.inputs[0].zero_point) == (pytest.approx(1 / 255), -128)
    # Without labels, the classes are in alphabetical order.
    assert "int8 accuracy, 24 samples: 33.33% (95% interval 18.0% to 53.3%)" in edgesmith(*arguments).stdout


def test_data_of_the_wrong_range_is_pointed_out(colours, tmp_path, capsys):
    convert_model(colours, tmp_path / "out.tflite", tmp_path / "pictures")
    assert "does not seem to suit the model" in capsys.readouterr().err


def test_requests_that_cannot_be_met_are_refused(colours, tmp_path):
    output = tmp_path / "out.tflite"
    for arguments, message in [
        ((colours, output), "Give --calibration"),
        ((colours, colours, tmp_path / "pictures"), "is an input"),
        ((colours, tmp_path / "out.bin"), r"\.tflite or \.onnx"),
        ((colours, output, np.zeros((30, 5, 5, 3))), r"the model takes \(4, 4, 3\)"),
        ((colours, output, tmp_path / "pictures", None, None, ["a", "b"]), "2 labels"),
    ]:
        with pytest.raises(EdgesmithError, match=message):
            convert_model(*arguments)
    assert not output.exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_no_number_names_its_layer(tmp_path, value):
    model = FloatModel(4, 4, 3)
    model.layer = "diverged"
    path = model.save(tmp_path, model.conv(model.x, 2, gains=np.array([1, value])))
    with pytest.raises(EdgesmithError, match=r"'diverged' has (NaN|infinity)"):
        convert_model(path, tmp_path / "out.tflite", model.samples())


def test_a_poor_result_names_the_layer(tmp_path, capsys):
    model = FloatModel(8)
    model.layer = "offset"
    raised = model.binary(
        "ADD", model.x, model.binary("ADD", model.unary("ABS", model.x), np.arange(8) * 100.0)
    )
    model.layer = "after"
    path = model.save(tmp_path, model.binary("SUB", raised, np.arange(8) * 100.0))
    report = convert_model(
        path, tmp_path / "out.tflite", model.samples(), model.samples(), activations="int8"
    )
    warning = capsys.readouterr().err
    assert "Most is lost in layer 'offset'" in warning
    assert "--eval" not in warning
    assert min(report.layers, key=lambda layer: layer.own_db).name == "offset"


def test_a_result_that_is_mostly_error_is_refused(tmp_path, capsys):
    model, offsets = FloatModel(8), np.arange(8) * 1000.0
    raised = model.binary("ADD", model.x, model.binary("ADD", model.unary("ABS", model.x), offsets))
    path, output = model.save(tmp_path, model.binary("SUB", raised, offsets)), tmp_path / "out.tflite"
    with pytest.raises(EdgesmithError, match=r"(?s)far from float.*--keep-poor"):
        convert_model(path, output, model.samples(), activations="int8")
    assert not output.exists()
    assert convert_model(path, output, model.samples(), activations="int8", keep_poor=True).signal_db < 3
    assert "far from float" in capsys.readouterr().err


def test_unstated_pictures_span_the_range_that_arrays_set(colours, tmp_path):
    arrays, labels = (
        np.random.default_rng(0).uniform(size=(90, 1, 1, 3)) * np.ones((4, 4, 3)),
        ["red", "green", "blue"],
    )
    report = convert_model(colours, tmp_path / "a.tflite", arrays, tmp_path / "pictures", labels=labels)
    again = convert_model(report.output, tmp_path / "b.tflite", evaluation=tmp_path / "pictures")
    assert (report.int8_accuracy, again.int8_accuracy, again.float_accuracy) == (1, 1, None)
    assert report.signal_db > 35


def test_small_outputs_beside_large_ones_are_pointed_out(tmp_path, capsys):
    model = FloatModel(5)
    path = model.save(tmp_path, model.dense(model.x, np.diag([300, 300, 300, 300, 1.0])))
    assert convert_model(path, tmp_path / "out.tflite", model.samples(), activations="int8").signal_db > 30
    assert "mixes large and small values" in capsys.readouterr().err
    assert converted(path, tmp_path, model.samples())[0].outputs[0].type == "int16"
    assert not capsys.readouterr().err


def test_blank_samples_do_not_calibrate(colours, tmp_path):
    with pytest.raises(EdgesmithError, match="one value throughout"):
        convert_model(colours, tmp_path / "out.tflite", np.zeros((30, 4, 4, 3)))


def test_a_pinned_softmax_is_compared_at_its_scores_in_both_forms():
    model = FloatModel(4)
    scores = model.scores(model.x)
    shares = model.pin(model.unary("SOFTMAX", scores), Quantization.per_tensor(1 / 256, -128))
    graph = Graph(model.ops, [model.x], [shares])
    calibrated = quantizer.quantize_graph(graph, Samples(wrap_arrays([model.samples()]), graph))
    forms = (calibrated.graph, calibrated.quantized.graph)
    assert [compared_tensors(form)[1] for form in forms] == [[True], [True]]


@pytest.mark.parametrize(
    ("signal", "error", "expected"), [(100, 1, 20), (0, 0, 99), (1, 0, 99), (0, 1, -99), (1, np.nan, -99)]
)
def test_an_error_that_is_not_a_number_is_the_worst_signal(signal, error, expected):
    assert decibels(signal, error) == expected
