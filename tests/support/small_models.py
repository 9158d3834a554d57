"""Tiny graphs for tests of what surrounds a model."""

import random

import numpy as np
from edgesmith.common.files import write_file
from edgesmith.convert.graph.writer import write_tflite
from support.graphs import GraphBuilder


def classifier(shape=(1, 8, 8, 3), dtype="int8", classes=5, seed=0, preprocessing=None):
    """Dense layers on an input of any shape, whose real values span -1 to 1."""
    build = GraphBuilder(seed, "float32" if dtype == "float32" else "int8")
    x = build.input(shape, dtype, *{"int8": (1 / 128, 0), "uint8": (1 / 128, 128)}.get(dtype, ()))
    if dtype == "uint8":
        x = build.op("QUANTIZE", [x], build.tensor(shape, "int8", 1 / 128, 0))
    graph = build.graph(build.softmax(build.dense(build.dense(build.reshape(x, (1, -1)), 12), classes)))
    graph.metadata = preprocessing.to_metadata() if preprocessing else {}
    return graph


def accumulator(size=40):
    """A model with state: each output is a function of every input so far."""
    build = GraphBuilder(1)
    x, state = (
        build.input((1, size), scale=0.1, zero_point=0),
        build.variable((1, size), scale=0.4, zero_point=0),
    )
    total = build.op("ADD", [x, build.op("READ_VARIABLE", [state], build.like(state))], build.like(state))
    build.op("ASSIGN_VARIABLE", [state, total], [])
    return build.graph(total)


def saved(graph, path):
    write_file(path, write_tflite(graph))
    return path


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def branching_network(seed):
    """Up to 30 image layers of many widths, whose branches make the memory plan hard."""
    build, chooser = GraphBuilder(seed), random.Random(seed)

    def pick(*choices):
        return choices[int(chooser.random() * len(choices))]

    size = pick(4, 12, 30)
    tensors = [build.input((1, size, size, pick(1, 3, 8)))]
    for _ in range(pick(*range(2, 31))):
        x = pick(*tensors[-3:])
        kernel, window = (pick(1, 3, 3, 5), pick(1, 3, 3, 4)), {"stride": pick((1, 1), (1, 1), (2, 2))}
        twins = [other for other in tensors if other.shape == x.shape]
        match pick("conv", "pointwise", "depthwise", "pool", "add", "add", "mean"):
            case "conv":
                tensors.append(build.conv(x, pick(4, 10, 32), kernel, **window))
            case "pointwise":
                tensors.append(build.conv(x, pick(8, 8, 64, 300), (1, 1)))
            case "depthwise":
                tensors.append(build.depthwise(x, kernel, **window))
            case "pool":
                tensors.append(build.pool(x, pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), kernel, **window))
            case "add":
                tensors.append(build.add(x, pick(*twins)))
            case "mean":
                tensors.append(build.binary("MUL", x, build.reduce("MEAN", x, (1, 2), keep_dims=True)))
    pooled = build.reduce("MEAN", tensors[-1], (1, 2))
    return build.graph(build.softmax(build.dense(pooled, pick(2, 10, 1000), per_channel=bool(seed % 2))))
