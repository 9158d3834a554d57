"""MobileNetV3-Small, which plain int8 ruins: its signal and cycles, and a classifier built on it.

python benchmarks/hard_models.py MOBILENETV3.onnx PICTURES [--only signal|classifier]

PICTURES has class folders under train and test. The classifier is a dense layer that is fitted to 245
training pictures, which also calibrate and fine-tune it. It is scored on all the others.
"""

import argparse
from pathlib import Path
from unittest import mock

import edgesmith
import numpy as np
from edgesmith.common.data import Dataset
from edgesmith.convert.accuracy import Agreement, RealValued, agreement
from edgesmith.convert.adaptation.surgery import headless, with_fitted_head, with_head
from edgesmith.convert.graph.ir import Graph
from edgesmith.convert.quantization.quantizer import quantize_graph
from edgesmith.convert.quantization.tuning_plan import Tuning
from edgesmith.convert.samples import Samples
from edgesmith.convert.training.fine_tuning import fine_tune
from edgesmith.host_tools.profile.measure import estimate_graph

IMAGENET = edgesmith.Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


def plain_int8(samples: Samples) -> Graph:
    with mock.patch.object(Agreement, "is_poor", False):
        return quantize_graph(samples.graph, samples, "int8").quantized.graph


def signals(graph: Graph, train: Dataset, test: Dataset) -> None:
    samples, batch = Samples(train, graph), Samples(test, graph).arrays
    models = {"plain int8": plain_int8(samples)}
    models |= {kind: quantize_graph(graph, samples, kind).quantized.graph for kind in ("int8", "auto")}
    for name, model in models.items():
        close, profile = agreement(graph, model, batch), estimate_graph(model)
        print(
            f"{name}: {close.signal_db:.1f} dB, same class {close.same_class:.0%}, {profile.cycles:,} cycles,"
        )
        print(f"  {profile.ram_bytes:,} bytes of RAM, {profile.working_ram_bytes:,} of them data", flush=True)


def classifier(graph: Graph, train: Dataset, others: list[Dataset]) -> None:
    graph = with_head(headless(graph), len(train.class_names or ()))
    graph = with_fitted_head(graph, Samples(train, graph).arrays, np.asarray(train.targets))
    batch = [np.concatenate([Samples(part, graph).arrays[0] for part in others])]
    truth = np.concatenate([np.asarray(part.targets) for part in others])
    expected = RealValued(graph)(batch)[0].argmax(axis=-1).ravel()
    print(f"float: {(expected == truth).mean():.1%} of {len(truth)} pictures")

    def show(name: str, model: Graph) -> None:
        answers = RealValued(model)(batch)[0].argmax(axis=-1).ravel()
        print(
            f"{name}: {(answers == truth).mean():.1%}, same class {(answers == expected).mean():.1%}",
            flush=True,
        )

    show("plain int8", plain_int8(samples := Samples(train, graph)))
    show("int8", (calibrated := quantize_graph(graph, samples, "int8")).quantized.graph)
    show("int8 with --qat", fine_tune(calibrated, train, Tuning()).quantized.graph)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--only", choices=("signal", "classifier"))
    options = parser.parse_args()
    graph = edgesmith.load_graph(options.model, preprocessing=IMAGENET)
    whole, test = (edgesmith.open_data(options.pictures, split) for split in ("train", "test"))
    train = whole.subset(245)
    if options.only != "classifier":
        signals(graph, train, test)
    if options.only != "signal":
        classifier(graph, train, [whole.take(np.setdiff1d(whole.indices, train.indices)), test])


if __name__ == "__main__":
    main()
