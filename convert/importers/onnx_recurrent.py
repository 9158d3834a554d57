"""ONNX's LSTM, GRU and RNN. Each direction becomes a loop, or plain layers if there is one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..building import BOOL, Builder, constant
from ..graph.ir import Tensor, integers
from ..graph.loop import MAX_STEPS, Loop, Rows, State
from .onnx_values import Node, UnsupportedError, Value, imports, plain

Activation = Callable[[Builder, Tensor], Tensor]

_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_STATE_OPERANDS = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}
_OPERATORS = {"sigmoid": "LOGISTIC", "tanh": "TANH", "relu": "RELU"}


@dataclass(frozen=True)
class _Cell:
    """One direction's step. The gates of an LSTM are input, output, forget and cell."""

    kind: str
    weights: np.ndarray
    recurrent_weights: np.ndarray
    biases: np.ndarray  # [of the input or of the state, gate and unit]
    peepholes: np.ndarray | None
    activations: list[Activation]
    clip: float | None
    resets_after: bool  # a GRU's reset gate applies after the recurrent weights
    joins_gates: bool  # one layer for all gates is faster, but in int8 each gate needs a scale of its own

    def step(self, built: Builder, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden, count = state[0], len(self.weights) // self.recurrent_weights.shape[1]

        def of_input(gates: range) -> Tensor:
            return self._dense(built, x, self.weights, self.biases[0], gates)

        def of_state(gates: range, values: Tensor = hidden) -> Tensor:
            return self._dense(built, values, self.recurrent_weights, self.biases[1], gates)

        plain_gates = range(2 if self.kind == "GRU" else count)
        sums: list[Tensor] = []
        for gates in [plain_gates] if self.joins_gates else [range(at, at + 1) for at in plain_gates]:
            total, size = built.binary("ADD", of_input(gates), of_state(gates)), hidden.shape[1]
            sums += [built.slice(total, 1, range(at * size, (at + 1) * size)) for at in range(len(gates))]

        def gate(index: int, function: int, cell: Tensor | None = None) -> Tensor:
            total = sums[index]
            if cell and self.peepholes is not None:
                total = built.binary("ADD", total, built.binary("MUL", cell, self.peepholes[index]))
            if self.clip:
                total = built.binary("MINIMUM", built.binary("MAXIMUM", total, -self.clip), self.clip)
            return self.activations[function](built, total)

        if self.kind == "RNN":
            return [gate(0, 0)]
        if self.kind == "LSTM":
            added = built.binary("MUL", gate(0, 0, cell=state[1]), gate(3, 1))
            cell = built.binary("ADD", built.binary("MUL", gate(2, 0, cell=state[1]), state[1]), added)
            return [built.binary("MUL", gate(1, 0, cell=cell), self.activations[2](built, cell)), cell]
        update, reset = gate(0, 0), gate(1, 0)
        if self.resets_after:
            term = built.binary("MUL", reset, of_state(range(2, 3)))
        else:
            term = of_state(range(2, 3), built.binary("MUL", reset, hidden))
        sums.append(built.binary("ADD", of_input(range(2, 3)), term))
        candidate = gate(2, 1)
        return [
            built.binary(
                "ADD", candidate, built.binary("MUL", update, built.binary("SUB", hidden, candidate))
            )
        ]

    def _dense(
        self, built: Builder, x: Tensor, weights: np.ndarray, biases: np.ndarray, gates: range
    ) -> Tensor:
        size = self.recurrent_weights.shape[1]
        rows = slice(gates.start * size, gates.stop * size)
        return built.dense(x, weights[rows], biases[rows])


@imports(*_USUAL_ACTIVATIONS, ignoring=("hidden_size",))  # the weights give the size
def recurrent(node: Node) -> list[Value]:
    if node.setting("input_forget") or node.setting("layout"):
        raise UnsupportedError("with coupled gates or with the batch first")
    steps, batch, _ = node.value().shape
    if steps > MAX_STEPS:
        raise UnsupportedError(f"whose {steps:,} steps are past the limit of {MAX_STEPS:,}")
    sequence, mask, runs = node.stored(node.value(), plain(3)), _mask(node, steps), []
    is_reversed = node.setting("direction") == "reverse"
    for direction, cell in enumerate(_cells(node, joins_gates=steps > 1)):
        shape = batch, cell.recurrent_weights.shape[1]
        first = [_first_state(node, index, direction, shape) for index in _STATE_OPERANDS[node.kind]]
        if steps == 1 and mask is None:
            state = cell.step(node, node.reshape(sequence, (batch, -1)), first)
            runs.append([node.reshape(state[0], (1, *shape)), *state])
        else:
            runs.append(_loop(node, cell, sequence, mask, first, backwards=is_reversed or direction > 0))
    sequences, *states = zip(*runs, strict=True)
    return [Value.of(_stacked(node, sequences, 1)), *(Value.of(_stacked(node, part, 0)) for part in states)]


def _cells(node: Node, joins_gates: bool) -> list[_Cell]:
    weights, usual = node.array(1), _USUAL_ACTIVATIONS[node.kind]
    biases = node.array(3, np.zeros((len(weights), 2 * weights.shape[1]))).reshape(len(weights), 2, -1)
    alphas, betas = (iter(node.setting(f"activation_{name}", default=[])) for name in ("alpha", "beta"))
    names = node.setting("activations", default=usual * len(weights))
    activations = [
        _hard_sigmoid(next(alphas, 0.2), next(betas, 0.5)) if name.lower() == "hardsigmoid" else _plain(name)
        for name in names
    ]
    return [
        _Cell(
            node.kind,
            weights[direction],
            node.array(2)[direction],
            biases[direction],
            node.array(7)[direction].reshape(3, -1) if node.given(7) else None,
            activations[direction * len(usual) :][: len(usual)],
            node.setting("clip"),
            bool(node.setting("linear_before_reset")),
            joins_gates,
        )
        for direction in range(len(weights))
    ]


def _plain(name: str) -> Activation:
    if name.lower() not in _OPERATORS:
        raise UnsupportedError(f"with the activation {name}")
    return lambda built, x: built.unary(_OPERATORS[name.lower()], x)


def _hard_sigmoid(slope: float, offset: float) -> Activation:
    def apply(built: Builder, x: Tensor) -> Tensor:
        line = built.binary("ADD", built.binary("MUL", x, slope), offset, fused_activation_function="RELU")
        return built.binary("MINIMUM", line, 1.0)

    return apply


def _mask(node: Node, steps: int) -> Tensor | None:
    """[step, sequence, 1]: whether the sequence has that step."""
    lengths = node.operands[4] if node.given(4) else None
    if lengths is None or (isinstance(lengths, np.ndarray) and (lengths == steps).all()):
        return None
    column, numbers = (
        node.reshape(node.value(4).tensor, (1, -1, 1)),
        integers(np.arange(steps)[:, None, None]),
    )
    return node.add("LESS", [numbers, column], (steps, column.size, 1), BOOL)


def _loop(
    node: Node, cell: _Cell, sequence: Tensor, mask: Tensor | None, first: list[Tensor], backwards: bool
) -> list[Tensor]:
    """All the hidden states, and each state's last value."""

    def blank(like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        return Tensor(node.layer, like.shape if shape is None else tuple(shape), like.dtype)

    body, current = Builder(), [blank(state) for state in first]
    body.layer = node.layer
    reads = [Rows(whole, blank(whole, whole.shape[1:]), backwards) for whole in (sequence, mask) if whole]
    following = cell.step(body, reads[0].row, current)
    row = following[0]
    if mask:
        row = body.add("SELECT_V2", [reads[1].row, row, constant(0)], row.shape)
        following = [
            body.add("SELECT_V2", [reads[1].row, new, old], new.shape)
            for new, old in zip(following, current, strict=True)
        ]
    states = [State(*edges, blank(row)) for edges in zip(first, current, following, strict=True)]
    # The last hidden state has a state of its own, which no step reads and which so can be int8.
    states.append(State(constant(np.zeros(row.shape)), blank(row), following[0], blank(row)))
    stack = Rows(blank(row, (sequence.shape[0], *row.shape)), row, backwards)
    node.append(Loop(body.ops, states, reads, [], [stack], sequence.shape[0]).as_operator(node.layer))
    return [stack.whole, states[-1].last, *(state.last for state in states[1:-1])]


def _first_state(node: Node, index: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not node.given(index):
        return constant(np.zeros(shape))
    states = node.stored(node.value(index), plain(3))
    return node.reshape(node.slice(states, 0, range(direction, direction + 1)), shape)


def _stacked(node: Node, parts: Sequence[Tensor], axis: int) -> Tensor:
    return node.concatenate([node.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)
