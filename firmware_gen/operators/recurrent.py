"""LSTM and SVDF: matrix products on the DSP instructions, then one pass over the units."""

import math
from collections.abc import Iterator

import numpy as np

from ...convert.graph.ir import Op, Tensor
from ...convert.graph.operators.recurrent import LSTM, Lstm, svdf_scales
from ...convert.graph.operators.weighted import reach
from ..layer import ALIGNMENT, Layer, c_type
from ..lowering import lowering
from .c_code import add_statements, block, loop, plus, times, unrolled
from .products import Product, matrix_product, stage
from .scaling import activated, clamped, clamped_float, int16_sigmoid, requantized

_GATES = ("input_gate", "forget_gate", "cell_gate", "output_gate")
_UNIT_CYCLES = 110
_GATE_PRODUCT = (1 << 30) - 1  # a gate is below 2**15, and what it multiplies no more


@lowering(LSTM)
def lstm(op: Op, layer: Layer) -> None:
    cell, source, element = Lstm(op), op.input(), c_type(op.output.dtype)
    batch, units = cell.hidden.shape
    depth, rows = source.shape[2], math.prod(source.shape[:2])

    def stacked(tensors: list[Tensor]) -> np.ndarray:
        """A unit's four gates side by side."""
        return np.stack([tensor.values for tensor in tensors], axis=1).reshape(4 * units, -1)

    of_input = matrix_product(layer, source, stacked(cell.input_weights), stacked(cell.biases), rows)
    of_hidden = matrix_product(layer, cell.hidden, stacked(cell.recurrent_weights), None, rows)
    update = _float_unit if source.dtype == np.float32 else _integer_unit
    sequence = f"n % {batch}" if op.option("time_major") else f"n / {rows // batch}"
    step = [
        f"const {element} *const x = {layer.read(source)} + n * {depth};",
        f"{element} *const y = {layer.write(op.output)} + n * {units};",
        f"{element} *const hidden = {layer.write(cell.hidden)} + {sequence} * {units};",
        f"{c_type(cell.cell.dtype)} *const cell = {layer.write(cell.cell)} + {sequence} * {units};",
        stage(of_input.vector, "x", depth, source),
        stage(of_hidden.vector, "hidden", units, cell.hidden),
        of_input.run("0"),
        of_hidden.run("0"),
        loop("u", units, *update(cell, layer, of_input, of_hidden)),
    ]
    add_statements(layer, loop("n", rows, *step))
    layer.cycles = rows * (of_input.cycles + of_hidden.cycles + _UNIT_CYCLES * units)


def _gate_total(product: Product, gate: int) -> str:
    return product.total(plus("4 * u", gate), plus("4 * u", gate))


def _float_unit(cell: Lstm, _: Layer, of_input: Product, of_hidden: Product) -> Iterator[str]:
    for gate, name in enumerate(_GATES):
        function = "tanh_float" if name == "cell_gate" else "logistic_float"
        argument = f"{_gate_total(of_input, gate)} + {_gate_total(of_hidden, gate)}"
        yield f"const float {name} = {function}({argument});"
    state = "add_product(add_product(0, forget_gate, cell[u]), input_gate, cell_gate)"
    yield f"cell[u] = {clamped_float(state, -cell.cell_clip, cell.cell_clip)};"
    yield "y[u] = hidden[u] = tanh_float(cell[u]) * output_gate;"


def _integer_unit(cell: Lstm, layer: Layer, of_input: Product, of_hidden: Product) -> Iterator[str]:
    sides = [
        (of_input, cell.op.input(), cell.input_weights),
        (of_hidden, cell.hidden, cell.recurrent_weights),
    ]
    for gate, name in enumerate(_GATES):
        terms = [
            requantized(
                layer, _gate_total(product, gate), cell.gate_scale(source, weights[gate]), product.bound
            )
            for product, source, weights in sides
        ]
        argument = f"saturate16({' + '.join(terms)})"
        function = "TANH" if name == "cell_gate" else "LOGISTIC"
        yield f"const int32_t {name} = {int16_sigmoid(layer, function, argument, 3, 0)};"
    kept, added, emitted = cell.product_scales()
    yield f"const int32_t kept = {requantized(layer, 'forget_gate * cell[u]', kept, _GATE_PRODUCT)};"
    yield f"const int32_t added = {requantized(layer, 'input_gate * cell_gate', added, _GATE_PRODUCT)};"
    bounds = int(max(-cell.cell_clip, -32768)), int(min(cell.cell_clip, 32767))
    yield f"const int32_t state = {clamped('kept + added', *bounds)};"
    yield f"const int32_t squashed = {int16_sigmoid(layer, 'TANH', 'state', *cell.cell_tanh_argument)};"
    yield "cell[u] = (int16_t)state;"
    result = requantized(layer, "squashed * output_gate", emitted, _GATE_PRODUCT)
    yield f"y[u] = hidden[u] = ({c_type(cell.hidden.dtype)})({result});"


@lowering("SVDF")
def svdf(op: Op, layer: Layer) -> None:
    source, time_weights, bias, state = op.input(), op.input(2), op.optional_input(3), op.input(4)
    (batch, depth), (filters, memory), units = source.shape, time_weights.shape, op.output.shape[1]
    features = matrix_product(layer, source, op.input(1).values, None, batch)
    element, remembered = c_type(source.dtype), c_type(state.dtype)
    biases = bias.values if bias else np.zeros(units, np.float32)
    newest = features.total("f", "f")
    if source.dtype == np.float32:
        held_as, add_filter, result = "float", "total + sum", activated(op, "total")
    else:
        to_state, to_output = svdf_scales(op)
        weights = time_weights.values.reshape(units, -1).astype(np.int64)
        bound = int((np.abs(weights).sum(axis=1) * reach(state) + np.abs(biases.astype(np.int64))).max())
        biases = (biases.astype(np.int64) - state.zero_point * weights.sum(axis=1)).astype(np.int32)
        newest = plus(requantized(layer, newest, to_state, features.bound), state.zero_point)
        held_as, add_filter = "int32_t", "add_wrapping(total, sum)"
        result = requantized(layer, "total", to_output, bound)

    rank = filters // units
    one_filter = [
        f"const int f = {plus(times('u', rank), 'r')};",
        f"const {remembered} newest = ({remembered})({newest});",
        f"{held_as} sum = 0;",
        *_remember(
            state,
            memory,
            past=f"{layer.write(state)} + (n * {filters} + f) * {memory}",
            weights=f"{layer.read(time_weights)} + f * {memory}",
        ),
        f"total = {add_filter};",
    ]
    unit = [
        f"{held_as} total = {layer.constant(biases, 'biases')}[u];",
        loop("r", rank, *one_filter),
        f"{layer.write(op.output)}[n * {units} + u] = ({element})({result});",
    ]
    sample = [
        f"const {element} *const x = {layer.read(source)} + n * {depth};",
        stage(features.vector, "x", depth, source),
        features.run("0"),
        loop("u", units, *unit),
    ]
    add_statements(layer, loop("n", batch, *sample))
    layer.cycles = batch * (features.cycles + filters * (2 * memory + 16))


def _remember(state: Tensor, memory: int, past: str, weights: str) -> Iterator[str]:
    """Move a filter's past one place down, with `newest` last, and add it up in `sum` by its weights."""
    size = state.dtype.itemsize
    if size < ALIGNMENT and memory * size % ALIGNMENT == 0:
        cell, count = "four_bytes", memory * size // ALIGNMENT
        moved = f"{{0}} >> {8 * size} | (uint32_t){{1}} << {32 - 8 * size}"
        weigh = f"add_{'two' if size == 2 else 'four'}_products(sum, {{}}, {{}})"
    else:
        cell, count, moved = c_type(state.dtype), memory, "{1}"
        weigh = "add_product(sum, {}, {})" if state.dtype == np.float32 else "add_wrapping(sum, {} * {})"

    def step(places: list[str], following: list[str]) -> Iterator[str]:
        for turn, (k, later) in enumerate(zip(places, following, strict=True)):
            yield f"const {cell} v{turn} = {moved.format(f'past[{k}]', later)};"
        yield from (f"sum = {weigh.format(f'v{turn}', f'w[{k}]')};" for turn, k in enumerate(places))
        yield from (f"past[{k}] = v{turn};" for turn, k in enumerate(places))

    yield f"const {cell} *const w = (const {cell} *)({weights});"
    yield f"{cell} *const past = ({cell} *)({past});"
    yield unrolled(
        "k", count - 1, lambda places: step(places, [f"past[{plus(k, 1)}]" for k in places]), width=4
    )
    yield block("", *step([str(count - 1)], ["newest"]))
