"""Keras 3, Keras 2, SavedModel and frozen graphs in; ONNX out."""

import json
import os
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from edgesmith.common.data import open_data
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.accuracy import RealValued
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.importers.model_optimization import import_model_optimization
from edgesmith.convert.importers.onnx_file import start_session
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from support.conversions import converted, kinds
from support.graphs import random_runs, run_tflm
from support.machine import Host
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

X = np.random.default_rng(0).uniform(-1, 1, (32, 8, 8, 3)).astype(np.float32)


def network(framework, groups=2, activation="relu"):
    framework.utils.set_random_seed(0)
    layers = framework.layers
    return framework.Sequential(
        [
            *(framework.Input((8, 8, 3)), layers.Conv2D(8, 3, name="stem"), layers.BatchNormalization()),
            *(layers.ReLU(), layers.Conv2D(8, 3, groups=groups, activation=activation)),
            *(layers.GlobalAveragePooling2D(), layers.Dense(3, activation="softmax")),
        ]
    )


def save(model, path):
    if path.suffix == ".pb":
        function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 8, 8, 3]))
        path.write_bytes(convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString())
    elif path.suffix:
        model.save(path)
    else:
        model.export(str(path))
    return path


@pytest.mark.parametrize(
    ("framework", "name"),
    [(keras, "m.keras"), (keras, "m.h5"), (keras, "saved"), (keras, "m.pb"), (tf_keras, "m.h5")],
)
def test_each_format_to_int8_and_to_onnx(tmp_path, capfd, framework, name):
    model = network(framework, activation="gelu")
    path, expected = save(model, tmp_path / name), model(X[:3])
    capfd.readouterr()
    converted(path, tmp_path, X, least_db=35)
    convert_model(path, tmp_path / "m.onnx")
    assert not any(capfd.readouterr())
    session = start_session((tmp_path / "m.onnx").read_bytes())
    assert np.abs(session.run(None, {session.get_inputs()[0].name: X[:3]})[0] - expected).max() < 1e-5


def test_a_tf2onnx_export_comes_back_without_transposes(tmp_path):
    convert_model(network(keras), tmp_path / "m.onnx")
    _, graph = converted(tmp_path / "m.onnx", tmp_path, X)
    assert kinds(graph) == ["CONV_2D", "CONV_2D", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    assert convert_model(tmp_path / "int8.tflite", tmp_path / "qdq.onnx").types == "int8"


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_embedding_takes_whole_indices(tmp_path, dtype):
    model = keras.Sequential([keras.Input((6,), dtype=dtype), keras.layers.Embedding(1000, 4)])
    indices = np.random.default_rng(0).integers(-1000, 1000, (24, 1, 6), np.int32)
    report = convert_model(model, tmp_path / "m.tflite", indices[:, 0])
    ((levels,),) = run_tflm(report.output.read_bytes(), [[indices[0]]])
    (output,) = report.outputs
    real = (levels.astype(float) - output.zero_point) * output.scale
    assert np.abs(real - model(indices[0])).max() <= output.scale


def test_inputs_and_outputs_keep_their_order_and_names(tmp_path):
    picture, sequence = keras.Input((8, 8, 3), name="z"), keras.Input((3, 2), name="a")
    features = keras.layers.LayerNormalization()(keras.layers.Conv2D(16, 8, activation="mish")(picture))
    outputs = [keras.layers.Dense(5, name="y")(features), keras.layers.LSTM(4, name="b")(sequence)]
    _, graph = converted(keras.Model([picture, sequence], outputs), tmp_path, [X, X[:, :3, :2, 0]], 22)
    assert [(x.name, x.shape[-1]) for x in graph.inputs + graph.outputs] == [
        ("z", 3),
        ("a", 2),
        ("y", 5),
        ("b", 4),
    ]
    assert "L2_NORMALIZATION" in kinds(graph)


def test_models_from_the_optimization_toolkit_load_as_they_are(tmp_path):
    tools = import_model_optimization()
    aware = tools.quantization.keras.quantize_model(network(tf_keras, groups=1))
    aware(X, training=True)
    aware.save(tmp_path / "aware.h5")
    _, graph = converted(tmp_path / "aware.h5", tmp_path, None, least_db=20)
    low, high = aware.layers[0].get_weights()[:2]
    assert graph.inputs[0].scale == pytest.approx((high - low) / 255)

    pruned = tools.sparsity.keras.prune_low_magnitude(network(tf_keras, groups=1))
    pruned.layers[0].pruning_vars[0][1].assign(np.arange(216).reshape(3, 3, 3, 8) % 3 == 0)
    pruned.save(tmp_path / "pruned.h5")
    assert (converted(tmp_path / "pruned.h5", tmp_path, X)[1].ops[0].input(1).values == 0).mean() >= 2 / 3
    assert "TF_USE_LEGACY_KERAS" not in os.environ


class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.parametrize("framework", [keras, tf_keras])
def test_a_subclassed_model_is_taken_once_it_has_been_called(tmp_path, framework):
    class Subclassed(framework.Model):
        def __init__(self):
            super().__init__()
            self.body = framework.layers.Conv2D(2, 3)

        def call(self, x):
            return self.body(x)

    with pytest.raises(EdgesmithError, match=r"keras\.Model\(x, model\(x\)\)"):
        convert_model(model := Subclassed(), tmp_path / "m.tflite", X)
    model(X)
    assert convert_model(model, tmp_path / "m.tflite", X).outputs[0].shape == (1, 6, 6, 2)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: Doubler(name="mine"), "'mine'.*custom class or function 'Doubler'"),
        (lambda: keras.layers.Lambda(lambda x: x, name="mine"), "'mine'.*is a Lambda"),
        (
            lambda: keras.layers.Dense(2, bias_initializer=keras.initializers.Constant(np.nan), name="mine"),
            "'mine' has NaN",
        ),
    ],
)
def test_a_layer_that_cannot_be_loaded_is_named(tmp_path, suffix, layer, message):
    keras.Sequential([keras.Input((3,)), layer()]).save(tmp_path / f"m{suffix}")
    with pytest.raises(EdgesmithError, match=message):
        load_graph(tmp_path / f"m{suffix}")


def test_a_keras_file_cannot_import_a_module(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open(__file__ + '.ran', 'x')", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"module": "planted", "class_name": "A", "config": {}}))
    with pytest.raises(EdgesmithError, match="custom class"):
        load_graph(tmp_path / "m.keras")
    assert not (tmp_path / "planted.py.ran").exists()


def test_a_saved_model_cannot_write_a_file(tmp_path):
    class Writer(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([1, 2])])
        def __call__(self, x):
            tf.io.write_file(str(tmp_path / "written"), "text")
            return x

    tf.saved_model.save(Writer(), str(tmp_path / "saved"))
    with pytest.raises(EdgesmithError, match="WriteFile"):
        load_graph(tmp_path / "saved")
    assert not (tmp_path / "written").exists()


def test_files_that_are_no_models_are_refused(tmp_path):
    network(keras).save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(EdgesmithError, match="save_weights"):
        load_graph(tmp_path / "m.weights.h5")
    for name in ("m.keras", "m.h5", "m.pb", "m.onnx", "m.pt"):
        (tmp_path / name).write_bytes(b"<html>not found</html>")
        with pytest.raises(EdgesmithError, match=name):
            load_graph(tmp_path / name)


def test_the_real_resnet_keeps_its_accuracy(real_data, tmp_path):
    pictures = open_data(real_data / "cifar10", "test")
    model, calibration = real_data / "models" / "pretrainedResnet.h5", pictures.subset(200, seed=1)
    report, _ = converted(model, tmp_path, calibration, evaluation=pictures.subset(500))
    assert report.float_accuracy > 0.83
    assert report.agreement > 0.975


@pytest.mark.parametrize("framework", [keras, tf_keras])
def test_mixed_precision_converts_as_float32(tmp_path, framework):
    layer = framework.layers.Conv2D(4, 3, dtype="mixed_float16")
    report, _ = converted(framework.Sequential([framework.Input((8, 8, 3)), layer]), tmp_path, X)
    assert report.source_difference < 1e-5
    assert layer.dtype_policy.name == "mixed_float16"


def test_a_float_layer_that_the_stock_converter_left_inside_is_repaired(tmp_path):
    function = tf.function(network(keras, groups=1, activation="elu"))
    traced = function.get_concrete_function(tf.TensorSpec([1, 8, 8, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in X)
    (tmp_path / "stock.tflite").write_bytes(converter.convert())
    assert "ELU" in kinds(converted(tmp_path / "stock.tflite", tmp_path, None)[1])


def test_a_keras_application_converts_and_compiles_exactly(tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV3Small((32, 32, 3), alpha=0.25, weights=None, classes=10)
    pictures = np.random.default_rng(0).uniform(0, 255, (24, 32, 32, 3)).astype(np.float32)
    for layer in model.layers:
        layer.momentum = 0.0
    model(pictures, training=True)  # or the untrained activations fade to nothing
    _, graph = converted(model, tmp_path, pictures, least_db=0)
    compiled, runs = compile_graph(graph), random_runs(graph, 2)
    actual, expected = Host([compiled], tmp_path, flags=["-O0"]).run(compiled, runs), run_tflm(graph, runs)
    assert np.array_equal(np.ravel(actual), np.ravel(expected))
    assert len(np.unique(expected)) > 4


def test_a_clustered_model_loads_as_it_is(tmp_path):
    tools = import_model_optimization().clustering.keras
    start = tools.CentroidInitialization.LINEAR
    tools.cluster_weights(network(tf_keras, groups=1), 4, start).save(tmp_path / "m.h5")
    assert len(np.unique(load_graph(tmp_path / "m.h5").ops[1].input(1).values)) <= 4
    converted(tmp_path / "m.h5", tmp_path, X)


@pytest.mark.parametrize("framework", [keras, tf_keras])
def test_a_custom_loss_is_no_obstacle(tmp_path, framework):
    def own_loss(wanted, got):
        return (wanted - got) ** 2

    dense = framework.layers.Dense(2, activation=framework.activations.gelu)
    model = framework.Sequential([framework.Input((3,)), dense])
    model.compile("sgd", own_loss, metrics=[lambda wanted, got: got])
    model.save(tmp_path / "m.keras")
    assert load_graph(tmp_path / "m.keras").outputs[0].shape == (1, 2)


def test_a_saved_model_may_hold_its_augmentation(tmp_path):
    layers = [tf_keras.Input((8, 8, 3)), tf_keras.layers.RandomRotation(0.1), tf_keras.layers.Conv2D(2, 3)]
    tf_keras.Sequential(layers).save(tmp_path / "saved")
    assert kinds(load_graph(tmp_path / "saved")) == ["CONV_2D"]


@pytest.mark.parametrize("writes", [False, True])
def test_a_tensorflow_1_model_loads_unless_its_start_writes_a_checkpoint(tmp_path, writes):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1, 2])
        y = x @ v1.get_variable("w", [2, 3])
        session.run(v1.global_variables_initializer())
        v1.train.Saver()
        saving = {"prefix": str(tmp_path / "written"), "tensor_names": ["a"], "shape_and_slices": [""]}
        start = tf.raw_ops.SaveV2(**saving, tensors=[tf.constant(1)]) if writes else None
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y}, start)
    if writes:
        with pytest.raises(EdgesmithError, match="SaveV2"):
            load_graph(tmp_path / "saved")
    else:
        assert load_graph(tmp_path / "saved").outputs[0].shape == (1, 3)
    assert not list(tmp_path.glob("written*"))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"class_name": "ResidualWrapper", "config": {"residual_fn_type": "lambda"}}, "never runs code"),
        ({"class_name": "A", "registered_name": "Lambda", "config": {}}, "never runs code"),
        ({"class_name": "StringLookup", "config": {"vocabulary": "words.txt"}}, "Do the lookup before"),
        ({"class_name": "function", "module": "builtins", "config": "print"}, "custom class or function"),
        (
            {"class_name": "function", "module": "keras.utils", "config": "get_file"},
            "custom class or function",
        ),
    ],
)
def test_keras_2_has_other_ways_to_code_and_files(tmp_path, layer, message):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    with zipfile.ZipFile(tmp_path / "m.h5", "a") as archive:  # Keras ignores this, so the vetting must too
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", "{}")
    with pytest.raises(EdgesmithError, match=message):
        load_graph(tmp_path / "m.h5")


def test_weights_come_from_no_other_file(tmp_path):
    network(tf_keras).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "a") as file:
        del file["model_weights/stem"]
        file["model_weights/stem"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(EdgesmithError, match="points to another file"):
        load_graph(tmp_path / "m.h5")


@pytest.mark.parametrize("activation", [keras.ops.sin, tf.nn.relu, tf.nn.softmax, tf.nn.leaky_relu])
def test_a_framework_function_may_be_an_activation(tmp_path, activation):
    model, x = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8, activation)]), X[0, :1, 0]
    model.save(tmp_path / "m.keras")
    assert np.allclose(RealValued(load_graph(tmp_path / "m.keras"))([x[None]])[0], model(x), atol=1e-5)
