"""ONNX's LSTM and GRU, unrolled into dense layers."""

from typing import Any

import numpy as np

from ..building import constant
from ..graph.ir import Tensor
from ..graph.reader import MAX_OPERATORS
from .onnx_values import Node, UnsupportedError, Value, imports, plain

_LEAST_OPERATORS_A_STEP = 16


# The weights give the size, and the usual activations have no parameters.
@imports("LSTM", "GRU", ignoring=("hidden_size", "activation_alpha", "activation_beta"))
def recurrent(node: Node) -> list[Value]:
    is_lstm, x = node.kind == "LSTM", node.value()
    usual = ["Sigmoid", "Tanh", "Tanh"][: 2 + is_lstm]
    unusual = node.setting("activations", default=usual) not in (usual, 2 * usual) or node.given(7)
    if unusual or any(node.setting(name) for name in ("clip", "input_forget", "layout")):
        raise UnsupportedError("with peepholes, clipping, batch first or unusual activations")
    weights, recurrent_weights = node.array(1), node.array(2)
    biases = node.array(3, np.zeros((len(weights), 2 * weights.shape[1]))).reshape(len(weights), 2, -1)
    steps, batch, _ = x.shape
    if np.any(node.array(4, steps) != steps):
        raise UnsupportedError("with sequences shorter than its input")
    if steps * len(weights) * _LEAST_OPERATORS_A_STEP > MAX_OPERATORS:
        raise UnsupportedError(f"whose {steps:,} steps unroll past the limit of {MAX_OPERATORS:,} operators")
    sequence = node.stored(x, plain(3))
    inputs = [node.reshape(node.slice(sequence, 0, range(t, t + 1)), (batch, -1)) for t in range(steps)]
    runs = []
    for direction in range(len(weights)):
        size = recurrent_weights.shape[2]
        state = [_first_state(node, index, direction, (batch, size)) for index in (5, 6)[: 1 + is_lstm]]
        step = -1 if node.setting("direction") == "reverse" or direction else 1
        hidden = []
        for now in inputs[::step]:
            state = _recurrent_step(
                node, now, state, weights[direction], recurrent_weights[direction], biases[direction]
            )
            hidden.append(state[0])
        runs.append([_stacked(node, hidden[::step], 0), *state])
    sequences, *states = zip(*runs, strict=True)
    return [Value.of(_stacked(node, sequences, 1)), *(Value.of(_stacked(node, part, 0)) for part in states)]


def _first_state(node: Node, index: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not node.given(index):
        return constant(np.zeros(shape))
    return node.reshape(
        node.slice(node.stored(node.value(index), plain(3)), 0, range(direction, direction + 1)), shape
    )


def _stacked(node: Node, parts: Any, axis: int) -> Tensor:
    return node.concatenate([node.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _recurrent_step(
    node: Node, x: Tensor, state: list[Tensor], weights: np.ndarray, recurrent: np.ndarray, biases: np.ndarray
) -> list[Tensor]:
    hidden, size = state[0], recurrent.shape[1]

    def halves(gate: int, earlier: Tensor) -> tuple[Tensor, Tensor]:
        rows = slice(gate * size, (gate + 1) * size)
        return node.dense(x, weights[rows], biases[0, rows]), node.dense(
            earlier, recurrent[rows], biases[1, rows]
        )

    def gate(kind: str, index: int, earlier: Tensor = hidden) -> Tensor:
        return node.unary(kind, node.binary("ADD", *halves(index, earlier)))

    if node.kind == "LSTM":  # the gates are input, output, forget, cell
        added = node.binary("MUL", gate("LOGISTIC", 0), gate("TANH", 3))
        cell = node.binary("ADD", node.binary("MUL", gate("LOGISTIC", 2), state[1]), added)
        return [node.binary("MUL", gate("LOGISTIC", 1), node.unary("TANH", cell)), cell]
    update, reset = gate("LOGISTIC", 0), gate("LOGISTIC", 1)
    if node.setting("linear_before_reset"):
        of_input, of_hidden = halves(2, hidden)
        candidate = node.unary("TANH", node.binary("ADD", of_input, node.binary("MUL", reset, of_hidden)))
    else:
        candidate = gate("TANH", 2, node.binary("MUL", reset, hidden))
    return [node.binary("ADD", candidate, node.binary("MUL", update, node.binary("SUB", hidden, candidate)))]
