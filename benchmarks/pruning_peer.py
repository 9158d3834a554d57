"""Torch-Pruning's magnitude pruner, followed by the training that `adapt` gives, for comparison.

python benchmarks/pruning_peer.py MODEL.h5 DATA --ratio 0.25 --epochs N [--global-pruning]

It needs torch and torch-pruning, and a Keras model of plain convolutions that ends in global pooling.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch_pruning
from edgesmith.convert.adaptation.material import open_material
from edgesmith.convert.adaptation.school import School
from edgesmith.convert.adaptation.shrinking import recovery_rate
from edgesmith.convert.importers.opening import open_source
from edgesmith.convert.training.journal import Journal
from edgesmith.firmware_gen.targets.board import DEFAULT_BOARD
from edgesmith.host_tools.adapt.meter import Meter
from edgesmith.host_tools.adapt.record import figures_of
from edgesmith.models.backend import keras

TO_TORCH = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}  # the order of a weight's axes, by their number


class Twin(torch.nn.Module):
    """The same layers, weights and connections, which is all that the pruner looks at."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model = model
        self.twins = torch.nn.ModuleDict({layer.name: twin_of(layer) for layer in model.layers[1:]})
        for layer in model.layers[1:]:
            for tensor, values in zip(self.weights(layer), layer.get_weights(), strict=True):
                tensor.copy_(torch.from_numpy(values.transpose(TO_TORCH[values.ndim])))

    def weights(self, layer: keras.Layer) -> list[torch.Tensor]:
        return [x for x in self.twins[layer.name].state_dict().values() if x.ndim] if layer.weights else []

    def forward(self, picture: torch.Tensor) -> torch.Tensor:
        values = {id(self.model.inputs[0]): picture}
        for layer in self.model.layers[1:]:
            first, *others = (values[id(x)] for x in keras.tree.flatten(layer.input))
            values[id(layer.output)] = self.twins[layer.name](sum(others, first))
        return values[id(self.model.outputs[0])]

    def in_keras(self) -> keras.Model:
        def narrowed(layer: keras.Layer) -> keras.Layer:
            config = layer.get_config()
            if "filters" in config:
                config["filters"] = self.twins[layer.name].out_channels
            return type(layer).from_config(config)

        model = keras.models.clone_model(self.model, clone_function=narrowed)
        for layer in model.layers[1:]:
            layer.set_weights(
                [x.numpy().transpose(np.argsort(TO_TORCH[x.ndim])) for x in self.weights(layer)]
            )
        return model


def twin_of(layer: keras.Layer) -> torch.nn.Module:
    match type(layer).__name__:
        case "Conv2D":
            size = layer.kernel_size[0]
            return torch.nn.Conv2d(layer.input.shape[-1], layer.filters, size, layer.strides, size // 2)
        case "BatchNormalization":
            return torch.nn.BatchNorm2d(layer.input.shape[-1])
        case "Dense":
            return torch.nn.Linear(layer.input.shape[-1], layer.units)
        case "AveragePooling2D":
            return torch.nn.AvgPool2d(layer.pool_size)
        case "Flatten":
            return torch.nn.Flatten()
        case "Activation" | "Add":
            return torch.nn.Identity()
    raise SystemExit(f"{layer.name} is a kind of layer that this comparison lacks.")


def pruned(model: keras.Model, ratio: float, global_pruning: bool) -> keras.Model:
    twin, (_, height, width, channels) = Twin(model).eval(), model.inputs[0].shape
    torch_pruning.pruner.MagnitudePruner(
        twin,
        torch.zeros(1, channels, height, width),
        importance=torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        global_pruning=global_pruning,
        round_to=4,  # as our kernels like
        ignored_layers=[twin.twins[model.layers[-1].name]],
    ).step()
    return twin.in_keras()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ratio", type=float, required=True, help="the share of channels to remove")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--global-pruning", action="store_true")
    options = parser.parse_args()
    model = keras.models.load_model(options.model, compile=False)
    material = open_material(open_source(model, None, ".keras"), options.data, None, None, None, False, 0)
    narrow = open_source(pruned(model, options.ratio, options.global_pruning), None, ".keras")
    start = open_material(narrow, options.data, None, None, None, False, 0).start
    lesson, meter = replace(material.lesson, teacher=material.start), Meter(DEFAULT_BOARD, None, None, None)
    with tempfile.TemporaryDirectory() as scratch:
        school = School(lesson, Journal(Path(scratch) / "journal.npz", "peer"), 0)
        steps = school.steps(options.epochs)
        trained, _ = school.train("Recovering", start, steps, recovery_rate(school, steps))
    after = figures_of(material.quantize(trained, lesson), meter, material.test)
    speedup = meter.use(material.quantize(material.start, lesson))[0] / after.ms
    print(f"Channels {list(after.channels.values())}: {after.ms:.3f} ms, {speedup:.2f} times as fast.")
    print(after.describe_accuracy())


if __name__ == "__main__":
    main()
