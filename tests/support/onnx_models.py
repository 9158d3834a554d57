"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.importers.onnx_file import start_session
from edgesmith.convert.loading import load_graph
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_static

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def sample_shape(path):
    return [size.dim_value for size in onnx.load(path).graph.input[0].type.tensor_type.shape.dim[1:]]


def qdq_model(source, folder, **options):
    """Quantized by ONNX Runtime, on noise."""

    class Reader:
        batches = iter([{"x": noise(16, *sample_shape(source))}])

        def get_next(self):
            return next(self.batches, None)

    quantize_static(source, folder / "qdq.onnx", Reader(), **options)
    return folder / "qdq.onnx"


def saved(folder, shape, *steps, opset=18, dtype=TensorProto.FLOAT):
    """A chain of (operator, constant operands, attributes)."""
    nodes, constants, name = [], [], "x"
    for number, (kind, operands, attributes) in enumerate(steps):
        names = ["" if value is None else f"c{number}.{index}" for index, value in enumerate(operands)]
        constants += [
            numpy_helper.from_array(np.array(v), n) for n, v in zip(names, operands, strict=True) if n
        ]
        nodes.append(
            helper.make_node(kind, [name, *names], [name := f"y{number}"], f"n{number}", **attributes)
        )
    inputs = [helper.make_tensor_value_info("x", dtype, shape)]
    graph = helper.make_graph(nodes, "test", inputs, [helper.make_empty_tensor_value_info(name)], constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9),
        folder / "m.onnx",
    )
    return folder / "m.onnx"


def assert_matches_onnx_runtime(path, x=None):
    graph, x = load_graph(path), noise(1, *sample_shape(path)) if x is None else x
    (expected,) = start_session(path.read_bytes()).run(None, {"x": x})
    turned = "edgesmith.source_channels_first" in graph.metadata
    (actual,) = Interpreter(graph).run([np.moveaxis(x, 1, -1) if turned else x])
    readings = [expected, np.moveaxis(expected, 1, -1)] if expected.ndim in (3, 4) else [expected]
    assert any(actual.shape == y.shape and np.abs(actual - y).max() < 1e-4 for y in readings)
    return graph
