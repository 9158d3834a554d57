"""Accuracy after int8 on a model that is hard to quantize, beside the stock converter.

python benchmarks/quantization.py CIFAR10 --model MODEL.keras [--spread 60]

The model is a small MobileNet, trained here unless MODEL.keras exists. Its channels are then made
uneven, as folding batch normalisation leaves real MobileNets: each gets a gain between 1 and the
spread, which the next layer undoes, so that the float model's answers stay the same.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from edgesmith.cli.output import print_table
from edgesmith.common.data import Dataset, open_data, wrap_arrays
from edgesmith.common.quiet import quietly
from edgesmith.convert.accuracy import evaluate_models
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.loading import load_graph
from edgesmith.convert.quantization import quantizer
from edgesmith.convert.quantization.tuning_plan import Tuning
from edgesmith.convert.samples import Samples
from edgesmith.models.training.loop import fit
from edgesmith.models.training.task import Recipe, Task
from keras import layers
from stock_converter import stock_int8

BLOCKS = ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1))  # filters, stride
CALIBRATION_SAMPLES = 500


def arrays(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    assert dataset.targets is not None
    return np.concatenate(list(dataset.pixel_batches(32, 32))) / np.float32(127.5) - 1, dataset.targets


def trained(x: np.ndarray, y: np.ndarray, epochs: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    stack = [layers.Conv2D(16, 3, 2, "same", use_bias=False)]
    for filters, stride in BLOCKS:
        stack += [
            layers.DepthwiseConv2D(3, stride, "same", use_bias=False),
            layers.Conv2D(filters, 1, use_bias=False),
        ]
    values = picture = keras.Input((32, 32, 3))
    for layer in stack:
        values = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(layer(values)))
    model = keras.Model(picture, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(values)))
    task = Task(
        len(x), lambda picked, _: (x[picked], y[picked]), list, "sparse_categorical_crossentropy", [], ""
    )
    fit(model, task, Recipe(epochs, batch_size=128, bfloat16=False))
    return model


def made_uneven(model: keras.Model, spread: float) -> keras.Model:
    random, uneven = np.random.default_rng(0), keras.models.clone_model(model)
    uneven.set_weights(model.get_weights())
    weighted = [layer for layer in uneven.layers if layer.weights]
    for norm, following in zip(weighted[1::2], weighted[2::2], strict=True):
        gains = spread ** random.uniform(size=norm.gamma.shape).astype(np.float32)
        norm.gamma.assign(norm.gamma * gains)
        norm.beta.assign(norm.beta * gains)
        following.weights[0].assign(following.weights[0] / gains[:, None])
    return uneven


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--spread", type=float, default=60)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--tuning-samples", type=int, default=20_000)
    options = parser.parse_args()
    (x, y), (test_x, test_y) = (arrays(open_data(options.data, split)) for split in ("train", "test"))
    if not options.model.exists():
        trained(x, y, options.epochs).save(options.model)
    model = made_uneven(keras.saving.load_model(options.model), options.spread)
    labelled, test = wrap_arrays([x], y).subset(options.tuning_samples), wrap_arrays([test_x], test_y)
    with tempfile.TemporaryDirectory() as scratch:
        exact, rounded = Path(scratch) / "float.tflite", Path(scratch) / "int8.tflite"
        reference = load_graph(convert_model(model, exact, keep_float=True).output)

        def measured(name: str) -> tuple[str, ...]:
            result = evaluate_models(reference, load_graph(rounded), Samples(test, reference))
            assert result.agreement and result.float_accuracy and result.int8_accuracy
            figures = (result.float_accuracy, result.int8_accuracy, result.agreement.same_class)
            lost = 100 * (result.float_accuracy - result.int8_accuracy)
            return name, *(f"{share:.2%}" for share in figures), f"{lost:.2f}"

        def ours(name: str, tuning: Tuning | None = None) -> tuple[str, ...]:
            convert_model(
                exact, rounded, labelled, samples=CALIBRATION_SAMPLES, tuning=tuning, activations="int8"
            )
            return measured(name)

        with quietly("convert"):
            rounded.write_bytes(stock_int8(model, x[labelled.subset(CALIBRATION_SAMPLES).indices]))
        rows = [measured("TFLiteConverter"), ours("convert"), ours("convert --qat", Tuning())]
        # Equalisation leaves this model almost nothing to recover.
        with mock.patch.object(quantizer, "equalize", lambda graph, _, **__: graph):
            rows += [ours("convert, not equalised"), ours("convert --qat, not equalised", Tuning())]
        rows.append(ours("convert --prune 0.5", Tuning(sparsity=0.5)))
    print_table(["converter", ">float", ">int8", ">same class", ">points lost"], rows)


if __name__ == "__main__":
    main()
