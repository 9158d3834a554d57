"""An .onnx file as a float graph, with channels last and every shape known."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from ...common.errors import EdgesmithError
from ...tasks.inputs.arrays import CHANNELS_FIRST_KEY
from ...tasks.labels import labels_to_metadata
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Tensor
from ..graph.limits import MALFORMED
from ..rewrites.pipeline import named_outputs
from .input_shapes import Declared, InputShape, require_names, static_shapes
from .onnx_dynamic import rounds_as_it_runs
from .onnx_file import EXPORT_AGAIN, check_size, checked_opset, read_onnx, start_session, with_subgraphs
from .onnx_nodes import NodeWalk
from .onnx_scikit_learn import keep_scores_only
from .onnx_values import Node, Order, Value, channels_last, narrowed, plain
from .source import Source, first_line, refusing

_SPATIAL = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_REARRANGING = (
    "Transpose",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "Shape",
    "MatMul",
    "Gemm",
)


class OnnxSource(Source):
    """`input_values` turns inputs into constants. `states` pairs inputs with the outputs that feed them."""

    def __init__(
        self,
        path: Path,
        input_shape: InputShape | None,
        input_values: Mapping[str, ArrayLike] | None = None,
        states: Mapping[str, str] | None = None,
    ) -> None:
        self.name = path.stem
        self.path = path
        self.model = read_onnx(path)
        self.metadata = {
            entry.key: entry.value.encode()
            for entry in self.model.metadata_props
            if isinstance(entry.key, str)
            and isinstance(entry.value, str)
            and entry.key.startswith("edgesmith.")
        }
        self.rounds_as_it_runs = rounds_as_it_runs(with_subgraphs(self.model.graph.node))
        self.opset = checked_opset(path, self.model)
        try:
            if classes := keep_scores_only(self.model.graph):
                self.metadata |= labels_to_metadata(classes)
            self._import(input_shape, input_values or {}, states or {})
        except MALFORMED as error:
            raise EdgesmithError(f"{path} is damaged: {first_line(error)}.", EXPORT_AGAIN) from error
        if any(value.order != plain(value.rank) for value in self.inputs.values()):
            self.metadata[CHANNELS_FIRST_KEY] = b"1"

    def graph(self) -> Graph:
        inputs, outputs = ([value.tensor for value in edge] for edge in (self.inputs.values(), self.outputs))
        graph = remove_unused(Graph(self._walk.ops, inputs, outputs, self.name, dict(self.metadata)))
        return named_outputs(graph, [str(entry.name) for entry in self.model.graph.output])

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        feeds = {
            name: x.transpose(np.argsort(value.order)).astype(self._types[name], "C")
            for (name, value), x in zip(self.inputs.items(), inputs, strict=True)
        }
        with refusing(f"ONNX Runtime cannot run {self.path}", EXPORT_AGAIN):
            results = self._session.run(None, feeds | self._fixed)
            return [x.transpose(value.order) for x, value in zip(results, self.outputs, strict=True)]

    @cached_property
    def _session(self) -> Any:
        return start_session(self.model.SerializeToString())

    def _import(
        self, input_shape: InputShape | None, values: Mapping[str, ArrayLike], states: Mapping[str, str]
    ) -> None:
        graph = self.model.graph
        weights = {entry.name for entry in graph.initializer}
        kinds = {entry.name: entry.type.tensor_type for entry in graph.input if entry.name not in weights}
        if not kinds or not graph.output:
            raise EdgesmithError(f"{self.path} has no inputs or no outputs.", EXPORT_AGAIN)
        require_names("--input-value", values, kinds, "input")
        require_names("--state", states, [name for name in kinds if name not in values], "input")
        require_names("--state", states.values(), [entry.name for entry in graph.output], "output")
        self._types = {name: helper.tensor_dtype_to_np_dtype(kind.elem_type) for name, kind in kinds.items()}
        declared = _declared_shapes(kinds, states, input_shape)
        self._fixed = {
            name: _filled(name, x, declared.pop(name), self._types[name]) for name, x in values.items()
        }
        if not declared:
            raise EdgesmithError("--input-value leaves the model no input.", "Use it only for settings.")
        shapes = zip(declared, static_shapes(declared, input_shape), strict=True)
        self.inputs = {name: self._input(name, shape) for name, shape in shapes}
        self._walk = NodeWalk(self.path, graph, self.opset, {**self.inputs, **self._fixed})
        fed = {output: self.inputs[name] for name, output in states.items()}
        self.outputs = [self._output(entry.name, fed.get(entry.name)) for entry in graph.output]

    def _input(self, name: str, shape: tuple[int, ...]) -> Value:
        check_size(shape)
        order = channels_last(len(shape)) if self._has_channels_first(name, shape) else plain(len(shape))
        return Value(
            Tensor(str(name), tuple(shape[axis] for axis in order), narrowed(self._types[name])), order
        )

    def _has_channels_first(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether the input reaches a convolution as it is, or is plainly a picture in planes."""
        reached = {name}
        for node in with_subgraphs(self.model.graph.node) if len(shape) in (3, 4) else ():
            if reached.intersection(node.input) and node.op_type not in _REARRANGING:
                if node.op_type in _SPATIAL:
                    return True
                reached.update(node.output)
        return len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 4 and not self._is_turned(reached)

    def _is_turned(self, names: set[str]) -> bool:
        return any(node.op_type == "Transpose" and node.input[0] in names for node in self.model.graph.node)

    def _output(self, name: str, fed: Value | None) -> Value:
        """Maps stay channels last, and state has its input's order. Anything else has ONNX's order."""
        node = Node("", [self._walk.values[name]], {}, 1, self.opset, str(name), self._walk.ops)
        value = node.value()
        if value.levels:
            raise EdgesmithError(
                f"The output {name!r} of {self.path.name} holds quantized integers.",
                "Export the model with float outputs.",
            )
        order: Order = plain(value.rank)
        is_map = value.rank == 4 or (value.rank == 3 and min(value.shape[1:]) > 1)
        if fed and fed.shape != value.shape:
            raise EdgesmithError(
                f"--state cannot feed {name!r}, of shape {list(value.shape)}, "
                f"to {fed.tensor.name!r}, of shape {list(fed.shape)}.",
                "Pair each input with the output that holds its next value.",
            )
        if fed:
            order = fed.order
        elif is_map and value.order == channels_last(value.rank):
            order = value.order
        return Value(node.stored(value, order), order)


def _declared_shapes(
    kinds: Mapping[str, Any], states: Mapping[str, str], stated: InputShape | None
) -> dict[str, Declared]:
    """A recurrent state has its batch on the second axis. Unless it is stated, that is 1 like the others."""
    batch_names = {kind.shape.dim[0].dim_param for kind in kinds.values() if kind.shape.dim} - {""}
    shapes: dict[str, Declared] = {}
    for index, (name, kind) in enumerate(kinds.items()):
        sizes = [max(size.dim_value, 0) or None for size in kind.shape.dim]
        is_stated = name in stated if isinstance(stated, Mapping) else stated is not None and index == 0
        if len(sizes) == 3 and sizes[0] and not sizes[1] and not is_stated:
            sizes[1] = 1 if name in states or kind.shape.dim[1].dim_param in batch_names else None
        shapes[name] = sizes if kind.HasField("shape") else None
    return shapes


def _filled(name: str, values: ArrayLike, declared: Declared, dtype: np.dtype[Any]) -> np.ndarray:
    """One value fills the whole input."""
    given, shape = np.asarray(values), [size or 1 for size in declared or ()]
    check_size(shape)
    with np.errstate(all="ignore"):
        typed = given.astype(dtype)
    if given.size not in (1, np.prod(shape)) or (dtype.kind != "f" and not np.array_equal(typed, given)):
        raise EdgesmithError(
            f"The input {name!r} is {dtype}{shape}, "
            f"which --input-value {given.ravel().tolist()[:8]} does not fit.",
            "Give one value of that type, or one for each element.",
        )
    return np.resize(typed, shape)
