"""A model as .onnx, through tf2onnx. Every export is run in ONNX Runtime and compared with its source."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..common.console import progress
from ..common.errors import EdgesmithError
from ..common.quiet import quietly
from .graph.ir import Graph
from .graph.writer import write_tflite
from .importers.source import Source, refusing
from .importers.tensorflow_source import TensorFlowSource, allow_inlining
from .rewrites.driver import substitute
from .verification import difference, probes, require_close

OPSET = 17


def export_onnx(source: Source, metadata: Mapping[str, bytes]) -> tuple[bytes, float]:
    """The file, and its difference from the source."""
    with (
        progress(f"Exporting {source.name}"),
        quietly("convert"),
        refusing(f"tf2onnx cannot export {source.name}"),
    ):
        import onnx

        if isinstance(source, TensorFlowSource):
            model = _from_function(source)
            inputs = probes(source.shapes, [spec.dtype for spec in source.inputs])
        else:
            graph = source.graph()
            model = _from_graph(graph)
            inputs = probes([x.shape for x in graph.inputs], [x.dtype for x in graph.inputs])
        _replace_erfc(model)
        for node in model.graph.node:
            if not onnx.defs.has(node.op_type, node.domain):
                raise EdgesmithError(
                    f"Layer {node.name!r} needs {node.op_type}, which ONNX lacks.",
                    "Replace it in the source model.",
                )
        ours = {key: value.decode() for key, value in metadata.items() if key.startswith("edgesmith.")}
        onnx.helper.set_model_props(model, ours)
        onnx.checker.check_model(model)
        content = model.SerializeToString()
        results = _run(content, inputs)
    errors = [difference(result, source.run(given)) for result, given in zip(results, inputs, strict=True)]
    is_rounded = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
    return content, require_close(source.name, errors, is_rounded)


def _from_function(source: TensorFlowSource) -> Any:
    import tensorflow as tf
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2 as freeze

    # The batch stays open where the model leaves it so.
    shapes = [
        (None, *shape[1:]) if spec.declared and spec.declared[0] is None else shape
        for spec, shape in zip(source.inputs, source.shapes, strict=True)
    ]
    frozen = freeze(source.traced(shapes), lower_control_flow=False)
    definition = allow_inlining(frozen.graph.as_graph_def())
    inputs = [tensor.name for tensor in frozen.inputs if tensor.dtype != tf.resource]
    outputs = [tensor.name for tensor in frozen.outputs]
    names = dict(
        zip(inputs + outputs, [*(spec.name for spec in source.inputs), *source.output_names], strict=True)
    )
    model, _ = tf2onnx.convert.from_graph_def(
        definition, source.name, inputs, outputs, opset=OPSET, tensors_to_rename=names
    )
    return model


def _replace_erfc(model: Any) -> None:
    """Keras's GELU uses it, and ONNX has only Erf."""
    from onnx import helper, numpy_helper

    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Erfc":
            result, erf, one = node.output[0], f"{node.name}/erf", f"{node.name}/one"
            node.op_type, node.output[0] = "Erf", erf
            model.graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            model.graph.node.insert(index + 1, helper.make_node("Sub", [one, erf], [result]))


def _from_graph(graph: Graph) -> Any:
    import tf2onnx

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.tflite"
        path.write_bytes(write_tflite(_with_unique_names(graph)))
        return tf2onnx.convert.from_tflite(str(path), opset=OPSET)[0]


def _with_unique_names(graph: Graph) -> Graph:
    """tf2onnx knows a tensor by its name."""
    edges = [*graph.inputs, *graph.outputs]
    kept = edges if len({tensor.name for tensor in edges}) == len(edges) else []
    numbered = enumerate(tensor for tensor in graph.tensors() if tensor not in kept)
    return substitute(graph, {tensor: replace(tensor, name=f"{tensor.name}#{n}") for n, tensor in numbered})


def _run(content: bytes, inputs: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    from .importers.onnx_model import start_session

    session = start_session(content)
    names = [spec.name for spec in session.get_inputs()]
    return [session.run(None, dict(zip(names, given, strict=True))) for given in inputs]
