"""A model as .onnx, through tf2onnx. Every export is run in ONNX Runtime and compared with its source."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..common.console import progress
from ..common.errors import EdgesmithError
from ..common.preprocessing import quantize
from ..common.quiet import quietly
from .graph.ir import Graph, Tensor, substitute
from .graph.writer import write_tflite
from .importers.source import GraphSource, Source, loading_tensorflow, real_values, refusing
from .importers.tensorflow_source import TensorFlowSource, allow_inlining
from .rewrites import onnx_forms
from .rewrites.driver import rewrite_once
from .rewrites.pins import as_float_graph, pin_as_clipping
from .rewrites.pipeline import with_output_names
from .verification import difference, probes, require_close

OPSET = 17
_TRANSLATION_TOLERANCE = 0.02  # a table's index is still rounded, and may fall on the next entry


def export_onnx(source: Source, metadata: Mapping[str, bytes]) -> tuple[bytes, float]:
    """The file, and its difference from the source."""
    with (
        progress(f"Exporting {source.name}"),
        quietly("convert"),
        refusing(f"tf2onnx cannot export {source.name}"),
    ):
        if isinstance(source, TensorFlowSource):
            model = _from_function(source)
            pairs = zip(source.inputs, source.shapes, strict=True)
            inputs, outputs = [Tensor(x.name, shape, np.dtype(x.dtype)) for x, shape in pairs], None
        else:
            original = source.graph()
            graph = with_output_names(rewrite_once(original, onnx_forms.RULES), original)
            model, inputs, outputs = _from_graph(graph), graph.inputs, graph.outputs
            if any(tensor.quantization for tensor in graph.tensors()):
                _check_translation(graph)
        content = _finished(model, metadata)
        errors = _differences(content, source, inputs, outputs)
    is_rounded = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
    return content, require_close(source.name, errors, is_rounded)


def _check_translation(graph: Graph) -> None:
    """Rounding makes two runtimes differ by enough to hide a wrong operator. Without it, they must agree."""
    smooth = rewrite_once(as_float_graph(graph), [pin_as_clipping])
    errors = _differences(_finished(_from_graph(smooth), {}), GraphSource(smooth), smooth.inputs, None)
    if max(errors) > _TRANSLATION_TOLERANCE:
        raise EdgesmithError(
            f"tf2onnx translates {graph.name} wrongly: it differs by {max(errors):.2%} of the output.",
            "Export its float original.",
        )


def _finished(model: Any, metadata: Mapping[str, bytes]) -> bytes:
    import onnx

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
    return model.SerializeToString()


def _from_function(source: TensorFlowSource) -> Any:
    import tensorflow as tf
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2 as freeze

    # The batch stays open where the model leaves it so.
    shapes = [
        (None, *shape[1:]) if spec.declared and spec.declared[0] is None else shape
        for spec, shape in zip(source.inputs, source.shapes, strict=True)
    ]
    frozen = freeze(source.unrolled(shapes), lower_control_flow=False)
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
    with loading_tensorflow():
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


def _differences(
    content: bytes, source: Source, inputs: list[Tensor], outputs: list[Tensor] | None
) -> list[float]:
    """On each probe. `outputs` are needed if they may be quantized."""
    from .importers.onnx_file import start_session

    session, errors = start_session(content), []
    names = [spec.name for spec in session.get_inputs()]
    for given in probes(inputs):
        results = session.run(None, dict(zip(names, map(quantize, given, inputs), strict=True)))
        errors.append(difference(real_values(results, outputs) if outputs else results, source.run(given)))
    return errors
