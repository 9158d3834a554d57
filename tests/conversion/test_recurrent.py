"""Recurrent layers stay loops, from Keras and from ONNX, and stock tflite-micro runs what is written."""

import numpy as np
import pytest
from edgesmith.common.preprocessing import dequantize, quantize
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.departures import find_departures
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.loop import Loop
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from edgesmith.convert.quantization.tuning_plan import Tuning
from edgesmith.convert.weights import is_weighted
from edgesmith.firmware_gen.compiler import compile_graph
from support import loops
from support.conversions import converted, kinds
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import Host
from support.onnx_models import assert_matches_onnx_runtime, noise, saved

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def onnx_layer(kind, *others, depth=3, units=8, **attributes):
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * units
    weights = [0.4 * noise(count, rows, depth), 0.2 * noise(count, rows, units), 0.2 * noise(count, 2 * rows)]
    return kind, [*weights, *others], attributes | {"hidden_size": units}


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize(
    "layer",
    [
        onnx_layer("LSTM", direction="bidirectional"),
        onnx_layer("LSTM", None, noise(1, 2, 8), noise(1, 2, 8), noise(1, 24)),
        onnx_layer(
            "LSTM", activations=["HardSigmoid", "Tanh", "Tanh"], activation_alpha=[0.2], activation_beta=[0.5]
        ),
        onnx_layer("GRU", linear_before_reset=1, direction="reverse", clip=1.0),
        onnx_layer("GRU", np.int32([1, 1]), direction="bidirectional"),
        onnx_layer("RNN", activations=["Relu"]),
    ],
)
def test_onnx_layers_equal_onnx_runtime(tmp_path, layer, steps):
    path = saved(tmp_path, [steps, 2, 3], layer)
    graph = assert_matches_onnx_runtime(path, noise(steps, 2, 3))
    assert ("WHILE" in kinds(graph)) == (steps > 1)
    converted(path, tmp_path, noise(32, steps, 2, 3))


def test_flash_holds_weights_and_code_once_whatever_the_steps(tmp_path):
    layer, sizes = onnx_layer("LSTM", units=32), []
    for steps in (8, 96):
        graph = converted(saved(tmp_path, [steps, 1, 3], layer), tmp_path, noise(24, steps, 1, 3))[1]
        compiled = compile_graph(graph)
        sizes.append(compiled.flash_bytes)
        assert [layer.kind for layer in compiled.layers] == ["WHILE"]
        assert compiled.layers[0].macs == steps * 4 * 32 * (32 + 3)
    assert abs(sizes[1] - sizes[0]) < 2000
    assert sizes[1] < 1.5 * 4 * 32 * (32 + 3) + 12_000


@pytest.mark.parametrize("keep_float", [True, False])
def test_a_loop_that_the_data_ends_and_a_branch_are_converted(tmp_path, keep_float):
    (path := tmp_path / "float.tflite").write_bytes(write_tflite(loops.halving(0)))
    report = convert_model(
        path, tmp_path / "out.tflite", noise(64, 2, 3), keep_float=keep_float, keep_poor=True
    )
    graph = load_graph(report.output)
    runs = random_runs(graph, 3)
    assert_same([Interpreter(graph).run(x) for x in runs], run_tflm(report.output.read_bytes(), runs))
    assert keep_float or report.signal_db > 10  # a value near a threshold takes the other way


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return pytest.importorskip(request.param)


def test_masked_stacked_and_bidirectional_keras_layers(keras, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((10, 3)),
            layers.Masking(-3.3),
            layers.Bidirectional(layers.GRU(8, return_sequences=True, reset_after=False)),
            layers.SimpleRNN(8, return_sequences=True, unroll=True),
            layers.TimeDistributed(layers.Dense(6, activation="relu")),
            layers.LSTM(8, recurrent_dropout=0.2, dropout=0.1),
        ]
    )
    x = noise(64, 10, 3)
    x[::2, 6:] = -3.3
    report, graph = converted(model, tmp_path, x)
    assert kinds(check_graph(graph)).count("WHILE") == 4
    assert kinds(graph).count("FULLY_CONNECTED") + kinds(graph).count("CONV_2D") == 1
    assert "REVERSE_V2" not in report.operators
    assert not find_departures(graph)
    runs = [[quantize(x[:1], graph.inputs[0])]] * 2
    first, second = expected = run_tflm(report.output.read_bytes(), runs)
    assert np.array_equal(first, second)
    compiled = compile_graph(graph)
    assert_same(Host([compiled], tmp_path).run(compiled, runs), expected)


def test_an_embedding_may_mask_its_padding(keras, tmp_path):
    keras.utils.set_random_seed(0)
    embedding = keras.layers.Embedding(300, 5, mask_zero=True)
    model = keras.Sequential([keras.Input((6,)), embedding, keras.layers.GRU(4)])
    words = np.random.default_rng(0).integers(1, 300, (32, 1, 6), np.int32)
    words[::2, :, 3:] = 0
    report = convert_model(model, tmp_path / "m.tflite", words[:, 0].astype(np.float32))
    levels = np.reshape(run_tflm(report.output.read_bytes(), [[x] for x in words]), (32, 4))
    actual, expected = dequantize(levels, report.outputs[0]), np.array(model(words[:, 0]))
    assert np.square(actual - expected).sum() < np.square(expected).sum() / 10**2.5


def test_a_stateful_layer_carries_its_state_from_run_to_run(keras, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((2, 3), batch_size=1)
    hidden = keras.layers.Bidirectional(keras.layers.LSTM(4, stateful=True, return_sequences=True))(x)
    model, samples = keras.Model(x, keras.layers.GRU(4, stateful=True)(hidden)), noise(48, 2, 3)
    report, graph = converted(model, tmp_path, samples)
    expected = np.array([model(sample[None]) for sample in samples])
    runs = [[quantize(sample[None], graph.inputs[0])] for sample in samples]
    actual = dequantize(np.array(run_tflm(report.output.read_bytes(), runs))[:, 0], graph.outputs[0])
    assert np.square(actual - expected).sum() < np.square(expected).sum() / 10**2.5


def test_a_saved_model_with_an_open_batch_keeps_its_loops(keras, tmp_path):
    layers = [keras.Input((6, 3)), keras.layers.LSTM(4, return_sequences=True), keras.layers.GRU(4)]
    keras.Sequential(layers).export(str(tmp_path / "saved"))
    graph = converted(tmp_path / "saved", tmp_path, noise(32, 6, 3))[1]
    assert kinds(check_graph(graph)) == ["WHILE", "WHILE"]


def test_tf2onnx_writes_a_gru_as_a_loop(tmp_path):
    keras, tf, tf2onnx = map(pytest.importorskip, ("keras", "tensorflow", "tf2onnx"))
    layers = [keras.Input((6, 3)), keras.layers.GRU(4, return_sequences=True), keras.layers.SimpleRNN(4)]
    function, path = tf.function(keras.Sequential(layers)), tmp_path / "m.onnx"
    model, _ = tf2onnx.convert.from_function(function, [tf.TensorSpec((1, 6, 3), name="x")], output_path=path)
    assert "Loop" in {node.op_type for node in model.graph.node}
    graph = check_graph(converted(path, tmp_path, noise(32, 6, 3))[1])
    for loop in (Loop.of(op) for op in graph.ops if op.kind == "WHILE"):
        assert (loop.steps, len(loop.reads), loop.shared) == (6, 1, [])


def test_layers_before_a_loop_get_their_gradients_through_it(tmp_path):
    tf = pytest.importorskip("tensorflow")
    from edgesmith.convert.training.network import Network

    layers = ("MatMul", [noise(3, 3)], {}), onnx_layer("GRU", direction="bidirectional")
    graph, x = load_graph(saved(tmp_path, [5, 1, 3], *layers)), noise(4, 5, 1, 3)
    network, given = Network(graph, [x]), tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(given)
        (y,) = tf.function(lambda x: network([x], graph.outputs))(given)
    run, nudge = Interpreter(graph).run_batch, 1e-2 * noise(*x.shape)
    np.testing.assert_allclose(y, run([x])[0], atol=1e-5)
    expected = (run([x + nudge])[0] - run([x - nudge])[0]).sum() / 2
    assert np.sum(tape.gradient(y, given) * nudge) == pytest.approx(expected, rel=0.02)


def test_recurrent_weights_are_pruned_and_tuned(tmp_path):
    pytest.importorskip("tensorflow")
    path, samples, signals = saved(tmp_path, [4, 1, 3], onnx_layer("LSTM", units=12)), noise(256, 4, 1, 3), []
    for rate in (1e-9, None):
        report, graph = converted(path, tmp_path, samples, 0, tuning=Tuning(4, rate, sparsity=0.5))
        weights = max((op.input(1).values for op in graph.all_ops() if is_weighted(op)), key=np.size)
        assert (weights == 0).mean() == pytest.approx(0.5, abs=0.03)
        signals.append(report.signal_db)
    assert signals[1] > signals[0] + 1


def test_a_quantized_loop_in_a_float_model_is_quantized_anew(tmp_path):
    b = GraphBuilder(0, "float32")
    y = b.dense(b.input((1, 5, 3)), 4)
    b.dtype = np.dtype(np.int8)
    last, _ = loops.recurrent(b, b.op("QUANTIZE", [y], b.tensor(y.shape, None, 0.05, 0)), 5, False)
    (path := tmp_path / "partly.tflite").write_bytes(write_tflite(b.graph(last)))
    converted(path, tmp_path, [noise(32, *tensor.shape[1:]) for tensor in b.inputs], least_db=20)


def test_a_hybrid_file_with_tensorflow_lists_is_restated(real_data, tmp_path):
    graph = converted(real_data / "wild" / "esp32_har_int8.tflite", tmp_path, noise(24, 128, 9) / 2, 20)[1]
    assert kinds(check_graph(graph)).count("WHILE") == 2
