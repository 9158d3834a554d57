"""Keras's recurrent layers while a model is traced: as loops, with a stateful layer's state as arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ...common.errors import EdgesmithError


class RecurrentLayers:
    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers = [layer for layer in layers if hasattr(layer, "unroll") and hasattr(layer, "cell")]
        self._cells = [layer for layer in layers if "recurrent_dropout" in vars(layer)]
        self._distributed = [layer for layer in layers if type(layer).__name__ == "TimeDistributed"]
        self._stateful = [layer for layer in self.layers if layer.stateful]

    @property
    def states(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and shape of each tensor that lasts from one run to the next."""
        return [
            (f"{layer.name}/state{index}", tuple(state.shape))
            for layer in self._stateful
            for index, state in enumerate(_nest().flatten(layer.states))
        ]

    @contextmanager
    def as_loops(self, states: Sequence[Any]) -> Iterator[list[Any]]:
        """Yields the states, each of which is replaced by its successor as the model is called."""
        carried, start = list(states), 0
        with self._without_dropout() as stack:
            for layer in self.layers:
                count = len(_nest().flatten(layer.states)) if layer in self._stateful else 0
                call = _looping_call(layer, carried, slice(start, start + count))
                stack.enter_context(
                    changed(layer, stateful=False, _stateful=False, _could_use_gpu_kernel=False)
                )
                stack.enter_context(_called_as(layer, call))
                start += count
            for layer in self._distributed:
                stack.enter_context(_called_as(layer, _call_on_all_steps(layer)))
            yield carried

    @contextmanager
    def unrolled(self) -> Iterator[None]:
        """For ONNX, whose loops few of its runtimes take."""
        if self._stateful:
            raise EdgesmithError(
                f"Layer {self._stateful[0].name!r} is stateful, and an .onnx file keeps no state.",
                "Write a .tflite, or make the state an input and an output of the model.",
            )
        with self._without_dropout() as stack:
            for layer in self.layers:
                stack.enter_context(changed(layer, unroll=True, _could_use_gpu_kernel=False))
            yield

    def _without_dropout(self) -> ExitStack:
        """Keras 3 draws a cell's masks even at inference, which assigns to its seed."""
        stack = ExitStack()
        for cell in self._cells:
            stack.enter_context(changed(cell, dropout=0.0, recurrent_dropout=0.0))
        return stack


def _looping_call(layer: Any, carried: list[Any], own: slice) -> Callable[..., Any]:
    call = layer.call

    def looping(sequences: Any, *arguments: Any, **options: Any) -> Any:
        # A single step that its author unrolled is a few plain layers.
        unroll = layer.unroll and not carried[own] and _nest().flatten(sequences)[0].shape[1] == 1
        if not carried[own]:
            with changed(layer, unroll=unroll):
                return call(sequences, *arguments, **options)
        options["initial_state"] = _nest().pack_sequence_as(layer.states, carried[own])
        with changed(layer, unroll=False, return_state=True):
            output, *states = call(sequences, *arguments, **options)
        carried[own] = _nest().flatten(states)
        return (output, *states) if layer.return_state else output

    return looping


def _call_on_all_steps(layer: Any) -> Callable[..., Any]:
    """TimeDistributed would trace its layer again for each step. Vectors can go through it as one batch."""
    import tensorflow as tf

    call = layer.call

    def at_once(inputs: Any, *arguments: Any, **options: Any) -> Any:
        if not tf.is_tensor(inputs) or len(inputs.shape) != 3:
            return call(inputs, *arguments, **options)
        rows = layer.layer(tf.reshape(inputs, (-1, inputs.shape[2])), training=False)
        return _nest().map_structure(lambda y: tf.reshape(y, (-1, inputs.shape[1], *y.shape[1:])), rows)

    return at_once


@contextmanager
def _called_as(layer: Any, call: Callable[..., Any]) -> Iterator[None]:
    vars(layer)["call"] = call
    try:
        yield
    finally:
        del vars(layer)["call"]


@contextmanager
def changed(layer: Any, **values: Any) -> Iterator[None]:
    """Those of the attributes that the layer has."""
    with ExitStack() as stack:
        for name in values.keys() & vars(layer).keys():
            stack.callback(setattr, layer, name, getattr(layer, name))
            setattr(layer, name, values[name])
        yield


def _nest() -> Any:
    import tensorflow as tf

    return tf.nest
