"""Operators with state: LSTM, SVDF and resource variables."""

import math
from dataclasses import dataclass

import numpy as np

from ..fixed_functions import INT16, logistic_int16, tanh_int16
from ..fixed_point import integer_range, quantize_multiplier
from ..ir import Op, Tensor
from ..requantization import Requantization, activate, requantization
from .activations import float_logistic, float_tanh
from .definition import (
    ANY,
    INT8_FLOAT,
    NUMBERS,
    Evaluator,
    Role,
    Scale,
    centred,
    is_quantized,
    limit,
    operator,
)
from .weighted import as_float, exact_float
from .work import RECURRENT_STEP_COST, Work

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
GATE_POWER = -12  # gates' arguments are in units of 2**GATE_POWER
_HIDDEN, _CELL = 18, 19
_LSTM_ROLES = (
    *[Role.DATA, *[Role.CONSTANT] * 8, *[Role.OPTIONAL] * 3],
    *[*[Role.CONSTANT] * 4, *[Role.OPTIONAL] * 2, Role.STATE, Role.STATE, *[Role.OPTIONAL] * 4],
)


@dataclass(frozen=True)
class Lstm:
    """An LSTM's operands. Gates are in the order input, forget, cell, output."""

    op: Op

    @property
    def input_weights(self) -> list[Tensor]:
        return [self.op.input(index) for index in range(1, 5)]

    @property
    def recurrent_weights(self) -> list[Tensor]:
        return [self.op.input(index) for index in range(5, 9)]

    @property
    def biases(self) -> list[Tensor]:
        return [self.op.input(index) for index in range(12, 16)]

    @property
    def hidden(self) -> Tensor:
        return self.op.input(_HIDDEN)

    @property
    def cell(self) -> Tensor:
        return self.op.input(_CELL)

    @property
    def cell_clip(self) -> float:
        """In the cell state's units. Infinite if there is none."""
        clip = self.op.option("cell_clip")
        if not clip > 0:
            return math.inf
        return int(min(clip / self.cell.scale, 32767)) if is_quantized(self.cell) else clip

    @property
    def cell_tanh_argument(self) -> tuple[int, int]:
        """The factor and right shift that bring the cell state to the sigmoid table's units."""
        left = round(math.log2(self.cell.scale)) - GATE_POWER
        return 3 << max(left, 0), max(-left, 0)

    def gate_scale(self, x: Tensor, weights: Tensor) -> Requantization:
        real = x.scale * weights.scale / 2**GATE_POWER
        return Requantization(quantize_multiplier(real), 0, *integer_range(INT16), wide=x.dtype == np.int16)

    def product_scales(self) -> tuple[Requantization, Requantization, Requantization]:
        """For forget gate × cell state, input gate × cell gate, and output gate × tanh(cell state)."""
        kept, added = (
            Requantization(quantize_multiplier(real), 0, *integer_range(INT16))
            for real in (2.0**-15, 2.0**-30 / self.cell.scale)
        )
        return kept, added, requantization(2.0**-30 / self.hidden.scale, self.hidden)


def _product(x: Tensor, weights: Tensor) -> Evaluator:
    number = exact_float(x, weights)
    matrix = as_float(weights.values, weights, number).T
    result = np.int64 if is_quantized(x) else np.float32
    return lambda values: (as_float(values, x, number) @ matrix).astype(result)


def _gate(lstm: Lstm, index: int) -> Evaluator:
    source, bias = lstm.op.input(), lstm.biases[index].values
    weights, recurrent_weights = lstm.input_weights[index], lstm.recurrent_weights[index]
    of_input, of_hidden = _product(source, weights), _product(lstm.hidden, recurrent_weights)
    if not is_quantized(source):
        function = float_tanh if index == 2 else float_logistic
        return lambda x, hidden: function(of_input(x) + bias + of_hidden(hidden))
    input_scale, hidden_scale = (
        lstm.gate_scale(source, weights),
        lstm.gate_scale(lstm.hidden, recurrent_weights),
    )

    def run(x: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        argument = np.clip(input_scale(of_input(x) + bias) + hidden_scale(of_hidden(hidden)), -32768, 32767)
        return tanh_int16(3 * argument) if index == 2 else logistic_int16(3 * argument)

    return run


def _cell_update(lstm: Lstm) -> Evaluator:
    clip = lstm.cell_clip

    def in_float(cell: np.ndarray, gates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        cell = np.clip(gates[1] * cell + gates[0] * gates[2], -clip, clip)
        return cell, float_tanh(cell) * gates[3]

    if not is_quantized(lstm.cell):
        return in_float
    kept, added, emitted = lstm.product_scales()
    factor, shift = lstm.cell_tanh_argument
    bounds = int(max(-clip, -32768)), int(min(clip, 32767))

    def in_integers(cell: np.ndarray, gates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        cell = np.clip(kept(gates[1] * cell) + added(gates[0] * gates[2]), *bounds)
        return cell, emitted(tanh_int16((cell * factor + (1 << shift >> 1)) >> shift) * gates[3])

    return in_integers


def _matrix_macs(op: Op, matrices: int) -> int:
    """Each row of the input meets each of the weight matrices that follow it."""
    return math.prod(op.input().shape[:-1]) * sum(op.input(1 + index).size for index in range(matrices))


@operator(
    LSTM,
    types=NUMBERS,
    roles=_LSTM_ROLES,
    macs=lambda op: _matrix_macs(op, 8),
    work=lambda op: Work(op.input().shape[0 if op.option("time_major") else 1] * RECURRENT_STEP_COST),
)
def lstm(op: Op) -> Evaluator:
    gates, update = [_gate(Lstm(op), index) for index in range(4)], _cell_update(Lstm(op))
    time_axis = 1 if op.option("time_major") else 2

    def run(*operands: np.ndarray) -> np.ndarray:
        hidden, cell = operands[_HIDDEN], operands[_CELL]
        outputs = []
        for x in np.moveaxis(operands[0], time_axis, 0):
            cell[...], hidden[...] = update(cell, [gate(x, hidden) for gate in gates])
            outputs.append(hidden.copy())
        return np.stack(outputs, time_axis)

    return run


@limit(LSTM)
def plain_lstm(op: Op) -> str | None:
    """There must be no peepholes, projection or layer normalization, and the activation must be TANH."""
    extras = {
        9: "peepholes",
        10: "peepholes",
        16: "a projection",
        20: "layer normalization",
        21: "layer normalization",
    }
    found = [name for index, name in extras.items() if op.optional_input(index)]
    if (activation := op.option("fused_activation_function")) != "TANH":
        found.append(f"activation {activation}")
    return f"it has {' and '.join(dict.fromkeys(found))}" if found else None


@limit(LSTM)
def lstm_operands(op: Op) -> str | None:
    """Shapes must agree. Quantized weights must be int8 with one scale each, and the cell state int16."""
    lstm, x = Lstm(op), op.input()
    types = {"int8": ("int8", "int32", "int16"), "int16": ("int8", "int64", "int16")}
    weights, bias, cell = types.get(x.dtype.name, ("float32",) * 3)
    batch, units = x.shape[1 if op.option("time_major") else 0], op.output.shape[2]
    return _unless_like(
        *[(tensor, weights, (units, x.shape[2])) for tensor in lstm.input_weights],
        *[(tensor, weights, (units, units)) for tensor in lstm.recurrent_weights],
        *[(tensor, bias, (units,)) for tensor in lstm.biases],
        (lstm.hidden, x.dtype.name, (batch, units)),
        (lstm.cell, cell, (batch, units)),
    )


@limit(LSTM)
def lstm_scales(op: Op) -> str | None:
    """The cell state's scale must be from 2⁻³⁰ to 1, and input scale × weight scale below 1/32 in int16."""
    lstm, x = Lstm(op), op.input()
    if is_quantized(lstm.cell) and not 2**-30.5 < lstm.cell.scale <= 1:
        return f"the cell state's is {lstm.cell.scale:.3g}"
    pairs = [(x, w) for w in lstm.input_weights] + [(lstm.hidden, w) for w in lstm.recurrent_weights]
    gain = max(source.scale * weights.scale for source, weights in pairs)
    return f"the product is {gain:.3g}" if gain >= (1 / 32 if x.dtype == np.int16 else 1 << 18) else None


def _unless_like(*expectations: tuple[Tensor, str, tuple[int, ...]]) -> str | None:
    for tensor, dtype, shape in expectations:
        if (tensor.dtype.name, tensor.shape) != (dtype, shape):
            return f"{tensor.name!r} is {tensor.dtype}{list(tensor.shape)}, not {dtype}{list(shape)}"
        scales = tensor.quantization.scales if tensor.quantization else []
        if is_quantized(tensor) and not (len(scales) == 1 and 0 < tensor.scale < math.inf):
            return f"{tensor.name!r} does not have one positive scale"
    return None


def svdf_scales(op: Op) -> tuple[Requantization, Requantization]:
    """To the state, before its zero point is added, and to the output. Neither applies the activation."""
    x, features, times, state, output = (t.scale for t in (*map(op.input, (0, 1, 2, 4)), op.output))
    to_state = Requantization(quantize_multiplier(x * features / state), 0, *integer_range(op.input(4).dtype))
    return to_state, requantization(state * times / output, op.output)


@operator(
    "SVDF",
    types=INT8_FLOAT,
    roles=(Role.DATA, Role.CONSTANT, Role.CONSTANT, Role.OPTIONAL, Role.STATE),
    macs=lambda op: _matrix_macs(op, 2),
)
def svdf(op: Op) -> Evaluator:
    features, times = _product(op.input(0), op.input(1)), op.input(2).values
    bias = op.input(3).values if op.optional_input(3) else 0
    scales = svdf_scales(op) if is_quantized(op.output) else None

    def run(x: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        state = operands[3]
        memory = np.roll(state.reshape(*state.shape[:2], *times.shape), -1, axis=-1)
        # As in tflite-micro, the zero point is added after the clamp, and the sum wraps.
        memory[..., -1] = scales[0](features(x)) + op.input(4).zero_point if scales else features(x)
        state[...] = memory.reshape(state.shape)
        products = (centred(memory, op.input(4)) if scales else memory) * times
        sums = products.reshape(len(state), *op.output.shape, -1).sum(axis=-1) + bias
        return scales[1](sums) if scales else activate(op, sums)

    return run


@limit("SVDF")
def svdf_operands(op: Op) -> str | None:
    """Shapes must agree. In int8, the state and the time weights must both be int8 or both int16."""
    (batch, depth), (filters, memory) = op.input().shape, op.input(2).shape
    quantized = is_quantized(op.input())
    state = ("int8" if op.input(4).dtype == np.int8 else "int16") if quantized else "float32"
    units = filters // op.option("rank")
    if quantized and op.input(1).zero_point:
        return "the feature weights have a zero point"
    return _unless_like(
        (op.input(1), op.input().dtype.name, (units * op.option("rank"), depth)),
        (op.input(2), state, (filters, memory)),
        *([(op.input(3), "int32" if quantized else "float32", (units,))] if op.optional_input(3) else []),
        (op.input(4), state, (batch, filters * memory)),
        (op.output, op.input().dtype.name, (batch, units)),
    )


@operator("READ_VARIABLE", types=ANY, quantized=False, scale=Scale.KEPT)
def read_variable(op: Op) -> Evaluator:
    return lambda variable: variable.reshape(len(variable), *op.output.shape).copy()


@operator("ASSIGN_VARIABLE", types=ANY, roles=(Role.DATA, Role.DATA), outputs=0, quantized=False)
def assign_variable(op: Op) -> Evaluator:
    def run(variable: np.ndarray, value: np.ndarray) -> list[np.ndarray]:
        variable[...] = value.reshape(len(value), *variable.shape[1:])
        return []

    return run


@limit("READ_VARIABLE", "ASSIGN_VARIABLE")
def known_variable(op: Op) -> str | None:
    """The variable must come from a VAR_HANDLE, and its first value must be a constant."""
    return None if op.input().is_variable else f"{op.input().name!r} is not such a variable"
