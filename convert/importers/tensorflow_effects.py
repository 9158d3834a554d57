"""A TensorFlow graph is a program: it can read and write files, or call Python. Those are refused."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...common.errors import EdgesmithError

# The operators with side effects that a model needs: its variables, its loops and its training's randomness.
_HARMLESS = re.compile(
    r"Var(HandleOp|IsInitializedOp|iable|iableV2)|(Read|Assign|AssignAdd|AssignSub)VariableOp|DisableCopyOnRead"
    r"|Resource(Gather|Scatter|Apply|SparseApply)\w*|StatefulPartitionedCall|While|If|Case|_Arg|_Retval"
    r"|Assert|CheckNumerics|CudnnRNN\w*|Random(Uniform|UniformInt|StandardNormal|Shuffle)|TruncatedNormal"
    r"|Rng(ReadAnd)?Skip|Stateful(Uniform|StandardNormal|TruncatedNormal)\w*"
)
# TensorFlow does not mark these as having side effects.
_UNMARKED = re.compile(
    r"\w*(PyFunc|Dataset)\w*|Debug\w*|ReadFile|MatchingFiles|ImmutableConst|GenerateVocabRemapping"
)
_SAVING = ("SaveV2", "MergeV2Checkpoints")
_RESTORING = ("RestoreV2",)
_VARIABLE_COLLECTIONS = ("variables", "local_variables", "trainable_variables")


def check_graph_effects(path: Path, definition: Any) -> None:
    _refuse_effects(path, definition, _all_nodes(definition))


def check_saved_model(folder: Path, meta_graph: Any) -> None:
    """Each holds operators that save and restore its checkpoint. Nothing else may lead to them."""
    from tensorflow.core.framework.variable_pb2 import VariableDef

    definition, collections = meta_graph.graph_def, meta_graph.collection_def
    _refuse_effects(folder, definition, _all_nodes(definition), _SAVING + _RESTORING)
    started = [info.name for entry in meta_graph.signature_def.values() for info in entry.outputs.values()]
    started += [name for collection in collections.values() for name in collection.node_list.value]
    for key in filter(collections.__contains__, _VARIABLE_COLLECTIONS):
        started += [VariableDef.FromString(x).initializer_name for x in collections[key].bytes_list.value]
    called = meta_graph.object_graph_def.concrete_functions
    _refuse_effects(folder, definition, _reached(definition, started, called))
    restoring = _reached(definition, [meta_graph.saver_def.restore_op_name], ())
    _refuse_effects(folder, definition, restoring, _RESTORING)


def _all_nodes(definition: Any) -> list[Any]:
    return [*definition.node, *(node for inner in definition.library.function for node in inner.node_def)]


def _reached(definition: Any, tensors: Iterable[str], called: Iterable[str]) -> Iterator[Any]:
    """The nodes that run when `tensors` are computed and the functions `called` are."""
    nodes = {node.name: node for node in definition.node}
    functions = {function.signature.name: function.node_def for function in definition.library.function}
    waiting, calls = list(tensors), list(called)
    while waiting or calls:
        if calls:
            found = functions.pop(calls.pop(), ())
        else:
            name = waiting.pop().lstrip("^").partition(":")[0]
            found = [nodes.pop(name)] if name in nodes else []
            waiting += [source for node in found for source in node.input]
        for node in found:
            yield node
            calls.append(node.op)
            calls += [call.name for value in node.attr.values() for call in (value.func, *value.list.func)]


def _refuse_effects(path: Path, definition: Any, nodes: Iterable[Any], allowed: tuple[str, ...] = ()) -> None:
    from tensorflow.python.framework import op_def_registry

    functions = {function.signature.name for function in definition.library.function}
    for node in nodes:
        known = op_def_registry.get(node.op)
        if known is None and node.op not in functions:
            raise EdgesmithError(
                f"In {path}, {node.name!r} is the custom operator {node.op!r}.",
                "Replace it with TensorFlow's own operators, and export the model again.",
            )
        has_effects = known and (known.is_stateful or _UNMARKED.fullmatch(node.op))
        if has_effects and node.op not in allowed and not _HARMLESS.fullmatch(node.op):
            raise EdgesmithError(
                f"In {path}, {node.name!r} is a {node.op}, which reaches outside the model and is not run.",
                "Export the network alone, without file access, Python functions or lookup tables.",
            )
