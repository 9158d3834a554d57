"""A TensorFlow function as a source. TensorFlow's converter makes the float graph, and nothing else."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.quiet import quietly
from ..graph.ir import Graph, substitute
from ..graph.reader import read_tflite
from .input_shapes import InputShape, static_shapes
from .source import Source, refusing

_UNROLL = "Give a recurrent model as .keras or .h5, or build it with unroll=True."


@dataclass(frozen=True)
class Input:
    name: str
    declared: tuple[int | None, ...] | None
    dtype: str


class TensorFlowSource(Source):
    def __init__(
        self,
        name: str,
        function: Callable[..., list[Any]],
        inputs: Sequence[Input],
        output_names: Sequence[str],
        input_shape: InputShape | None,
    ) -> None:
        self.name = name
        self.metadata = {}
        self.function = function
        self.inputs = inputs
        self.output_names = output_names
        self.input_shape = input_shape

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return static_shapes({x.name: x.declared for x in self.inputs}, self.input_shape)

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        with self.reporting("run"):
            import tensorflow as tf

            tensors = [tf.constant(x.astype(spec.dtype)) for x, spec in zip(inputs, self.inputs, strict=True)]
            return [np.asarray(output) for output in self.function(*tensors)]

    def graph(self) -> Graph:
        with progress(f"Converting {self.name}"), self.reporting("convert"):
            import tensorflow as tf

            converter = tf.lite.TFLiteConverter.from_concrete_functions([self.traced(self.shapes)])
            converter.allow_custom_ops = True  # so that what is lacking is refused by its layer's name
            try:
                graph = read_tflite(converter.convert(), self.name)
            except Exception as error:
                if "TensorList" in str(error):
                    raise EdgesmithError(f"{self.name} has a loop.", _UNROLL) from error
                raise
        if loop := next((op for op in graph.ops if op.kind in ("WHILE", "IF")), None):
            raise EdgesmithError(f"Layer {loop.name!r} of {self.name} has a loop or a branch.", _UNROLL)
        names = [*(spec.name for spec in self.inputs), *self.output_names]
        edges = zip([*graph.inputs, *graph.outputs], names, strict=False)
        graph = substitute(graph, {tensor: replace(tensor, name=name) for tensor, name in edges})
        return replace(graph, metadata=dict(self.metadata))

    def traced(self, shapes: Sequence[Sequence[int | None]]) -> Any:
        import tensorflow as tf

        specs = [
            tf.TensorSpec(shape, spec.dtype, re.sub(r"\W", "_", spec.name, flags=re.ASCII))
            for shape, spec in zip(shapes, self.inputs, strict=True)
        ]
        return tf.function(self.function, autograph=False).get_concrete_function(*specs)

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        with quietly("convert"), refusing(f"TensorFlow cannot {action} {self.name}"):
            yield


def allow_inlining(definition: Any) -> Any:
    """Keras compiles a grouped convolution as a function of its own, which tf2onnx would leave as a call."""
    functions = definition.library.function
    nodes = [*definition.node, *(node for function in functions for node in function.node_def)]
    for holder in (*nodes, *functions):
        for mark in ("_XlaMustCompile", "_noinline"):
            holder.attr.pop(mark, None)
    # TensorFlow refuses a changed function under a name that the process already knows.
    names = {
        function.signature.name: f"{function.signature.name}_{uuid.uuid4().hex}" for function in functions
    }
    values = [value for node in nodes for value in node.attr.values()]
    calls = [value.func for value in values if value.HasField("func")]
    calls += [call for value in values for call in value.list.func]
    for named in (*calls, *(function.signature for function in functions)):
        named.name = names.get(named.name, named.name)
    for node in nodes:
        node.op = names.get(node.op, node.op)
    return definition
