"""Small float models, and the checks that every converted model must pass."""

import numpy as np
from edgesmith.convert.building import FLOAT32, Builder, constant
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Graph, Tensor
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from support.graphs import assert_same, random_runs, run_tflm


class FloatModel(Builder):
    def __init__(self, *shape):
        super().__init__()
        self.random = np.random.default_rng(0)
        self.x = Tensor("x", (1, *shape), FLOAT32)
        self.layer = "layer"

    def conv(self, x, filters, size=1, gains=1.0, undo=1.0, activation="NONE"):
        """`gains` scale its outputs, and `undo` takes such gains off its inputs."""
        shape = (filters, size, size, x.shape[-1])
        weights = self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:])) / undo
        bias = self.random.normal(size=filters) * 0.1 * gains
        operands = [x, constant(weights * np.reshape(gains, (-1, 1, 1, 1))), constant(bias)]
        return self.windowed("CONV_2D", operands, filters, fused_activation_function=activation)

    def scores(self, x, classes=3):
        return self.dense(
            self.reshape(x, (1, -1)), self.random.normal(size=(classes, x.size)) / np.sqrt(x.size)
        )

    def samples(self, count=64):
        return self.random.normal(size=(count, *self.x.shape[1:])).astype(np.float32)

    def save(self, folder, *outputs):
        path = folder / "float.tflite"
        path.write_bytes(write_tflite(Graph(self.ops, [self.x], list(outputs))))
        return path


def converted(model, folder, calibration, least_db=25, **options):
    """Convert, and check that the file is quantized, close to float, and the same in tflite-micro."""
    report = convert_model(model, folder / "int8.tflite", calibration, **options)
    graph = load_graph(report.output)
    has_floats = any(tensor.dtype == FLOAT32 for tensor in graph.tensors())
    assert "int16" in report.types or not has_floats
    assert report.signal_db >= least_db, report.signal_db
    runs, interpreter = random_runs(graph, 2), Interpreter(graph)
    expected = run_tflm(report.output.read_bytes(), runs)
    # The last bit of a float function can move a 16-bit value by a step.
    assert_same([interpreter.run(inputs) for inputs in runs], expected, steps=2 if has_floats else 0)
    return report, graph


def kinds(graph):
    return [op.kind for op in graph.ops if op.kind != "RESHAPE"]
