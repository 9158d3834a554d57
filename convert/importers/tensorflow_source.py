"""A TensorFlow function as a source. TensorFlow's converter makes the float graph, and nothing else."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...common.console import progress
from ...common.quiet import quietly
from ..graph.ir import Graph, Op, substitute
from ..graph.reader import read_tflite
from .input_shapes import InputShape, static_shapes
from .keras_recurrent import RecurrentLayers
from .source import Source, refusing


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
        recurrent: RecurrentLayers | None = None,
    ) -> None:
        self.name = name
        self.metadata = {}
        self.function = function
        self.inputs = inputs
        self.output_names = output_names
        self.input_shape = input_shape
        self.recurrent = recurrent or RecurrentLayers([])

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return static_shapes({x.name: x.declared for x in self.inputs}, self.input_shape)

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        with self.reporting("run"):
            import tensorflow as tf

            tensors = [tf.constant(x.astype(spec.dtype)) for x, spec in zip(inputs, self.inputs, strict=True)]
            if not self.recurrent.layers:
                return [np.asarray(output) for output in self.function(*tensors)]
            states = [tf.zeros(shape) for _, shape in self.recurrent.states]
            results = self._looping(*tensors, *states)
            return [np.asarray(output) for output in results[: len(results) - len(states)]]

    def graph(self) -> Graph:
        with progress(f"Converting {self.name}"), self.reporting("convert"):
            try:
                graph = self._converted(keep_lists=False)
            except Exception as error:
                if "TensorList" not in str(error):
                    raise
                graph = self._converted(keep_lists=True)  # the converter could not work out their shapes
        graph = _with_variables(graph, [name for name, _ in self.recurrent.states])
        names = [*(spec.name for spec in self.inputs), *self.output_names]
        edges = zip([*graph.inputs, *graph.outputs], names, strict=False)
        graph = substitute(graph, {tensor: replace(tensor, name=name) for tensor, name in edges})
        return replace(graph, metadata=dict(self.metadata))

    def _converted(self, keep_lists: bool) -> Graph:
        import tensorflow as tf

        converter = tf.lite.TFLiteConverter.from_concrete_functions([self._looping])
        converter.allow_custom_ops = True  # so that what is lacking is refused by its layer's name
        if keep_lists:
            converter.target_spec.supported_ops = [
                tf.lite.OpsSet.TFLITE_BUILTINS,
                tf.lite.OpsSet.SELECT_TF_OPS,
            ]
            converter._experimental_lower_tensor_list_ops = False
        return read_tflite(converter.convert(), self.name)

    @cached_property
    def _looping(self) -> Any:
        """It takes the states of stateful layers after the inputs, and gives them after the outputs."""
        import tensorflow as tf

        def function(*values: Any) -> list[Any]:
            with self.recurrent.as_loops(values[len(self.inputs) :]) as states:
                return [*self.function(*values[: len(self.inputs)]), *states]

        states = [tf.TensorSpec(shape) for _, shape in self.recurrent.states]
        return tf.function(function, autograph=False).get_concrete_function(
            *self._specs(self.shapes), *states
        )

    def unrolled(self, shapes: Sequence[Sequence[int | None]]) -> Any:
        import tensorflow as tf

        with self.recurrent.unrolled():
            return tf.function(self.function, autograph=False).get_concrete_function(*self._specs(shapes))

    def _specs(self, shapes: Sequence[Sequence[int | None]]) -> list[Any]:
        import tensorflow as tf

        return [
            tf.TensorSpec(shape, spec.dtype, re.sub(r"\W", "_", spec.name, flags=re.ASCII))
            for shape, spec in zip(shapes, self.inputs, strict=True)
        ]

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        with quietly("convert"), refusing(f"TensorFlow cannot {action} {self.name}"):
            yield


def _with_variables(graph: Graph, names: list[str]) -> Graph:
    """The last inputs and outputs become variables of these names, which start at zero."""
    if not names:
        return graph
    reads, writes = [], []
    for name, old, new in zip(names, graph.inputs[-len(names) :], graph.outputs[-len(names) :], strict=True):
        variable = replace(old, name=name, is_variable=True)
        reads.append(Op("READ_VARIABLE", [variable], [old], name=name))
        writes.append(Op("ASSIGN_VARIABLE", [variable, new], [], name=name))
    inputs, outputs = graph.inputs[: -len(names)], graph.outputs[: -len(names)]
    return replace(graph, ops=[*reads, *graph.ops, *writes], inputs=inputs, outputs=outputs)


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
