"""SavedModel folders and frozen .pb files."""

from pathlib import Path
from typing import Any

from ...common.errors import EdgesmithError
from ...common.quiet import quietly
from .input_shapes import InputShape
from .source import refusing, require_finite
from .tensorflow_effects import check_graph_effects, check_saved_model
from .tensorflow_source import Input, TensorFlowSource, allow_inlining

_NO_RESULT = ("NoOp", "Const", "Assert", "Placeholder")


def open_saved_model(folder: Path, input_shape: InputShape | None) -> TensorFlowSource:
    with quietly("convert"), refusing(f"{folder} is not a SavedModel, or is damaged", "Export it again."):
        import tensorflow as tf
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        for meta_graph in SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs:
            check_saved_model(folder, meta_graph)
        loaded: Any = tf.saved_model.load(str(folder))
        signatures = dict(loaded.signatures)
        if "serving_default" not in signatures and len(signatures) != 1:
            raise EdgesmithError(
                f"{folder} has no serving_default signature; it has: {', '.join(signatures) or 'none'}.",
                "Export it with model.export(), or pass signatures= to tf.saved_model.save.",
            )
        signature = signatures.get("serving_default") or next(iter(signatures.values()))
        check_graph_effects(folder, signature.graph.as_graph_def())
        for variable in signature.variables:
            require_finite(variable.name.rpartition("/")[0] or variable.name, variable.numpy())
        specs = dict(sorted(signature.structured_input_signature[1].items()))
        output_names = sorted(signature.structured_outputs, key=lambda name: (len(name), name))

    def function(*tensors: Any, _keeps_variables_alive: Any = loaded) -> list[Any]:
        results = signature(**dict(zip(specs, tensors, strict=True)))
        return [results[name] for name in output_names]

    inputs = [_input(name, spec) for name, spec in specs.items()]
    return TensorFlowSource(folder.resolve().name, lambda *x: function(*x), inputs, output_names, input_shape)


def open_frozen_graph(path: Path, input_shape: InputShape | None) -> TensorFlowSource:
    with (
        quietly("convert"),
        refusing(f"{path} is not a frozen TensorFlow graph, or is damaged", "Export it again."),
    ):
        import tensorflow as tf

        definition = allow_inlining(tf.compat.v1.GraphDef.FromString(path.read_bytes()))
        check_graph_effects(path, definition)
        if variable := next((node for node in definition.node if node.op.startswith("Var")), None):
            raise EdgesmithError(
                f"{path} is not frozen: {variable.name!r} is a variable, whose value is not in the file.",
                "Give the SavedModel folder, or freeze the graph first.",
            )
        read = {name.partition(":")[0] for node in definition.node for name in node.input}
        sources = [node.name for node in definition.node if node.op == "Placeholder" and node.name in read]
        ends = [node.name for node in definition.node if node.name not in read and node.op not in _NO_RESULT]
        if not sources or not ends:
            raise EdgesmithError(f"{path} has no inputs or no outputs.", "Give a frozen TensorFlow graph.")
        wrapped = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(definition, name=""), [])
        feeds, fetches = (
            [wrapped.graph.get_tensor_by_name(f"{n}:0") for n in names] for names in (sources, ends)
        )
        function = wrapped.prune(feeds, fetches)
    inputs = [_input(name, tensor) for name, tensor in zip(sources, feeds, strict=True)]
    return TensorFlowSource(path.stem, lambda *x: function(*x), inputs, ends, input_shape)


def _input(name: str, spec: Any) -> Input:
    return Input(name, None if spec.shape.rank is None else tuple(spec.shape.as_list()), spec.dtype.name)
