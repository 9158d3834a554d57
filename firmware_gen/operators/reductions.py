"""Sums, extremes and their like along any axes."""

from collections.abc import Callable, Iterator

import numpy as np

from ...convert.graph.fixed_point import integer_range
from ...convert.graph.ir import Op
from ...convert.graph.operators.arithmetic import SUM_SHIFT, sum_requantization
from ...convert.graph.operators.definition import is_quantized, reduced_axes
from ...convert.graph.operators.reductions import reduced_count, total_requantization
from ...convert.graph.operators.weighted import reach
from ..emit import c_literal
from ..layer import Layer, c_type
from ..lowering import lowering
from ..strides import Axis, broadcast_axes
from .c_code import add_statements, loop, nest, offset, plus, times, unrolled
from .scaling import UNBOUNDED, requantized

_STEPS = {
    "MEAN": "{0} + {1}",
    "SUM": "{0} + {1}",
    "REDUCE_PROD": "{0} * {1}",
    "REDUCE_MAX": "{1} > {0} ? {1} : {0}",
    "REDUCE_MIN": "{1} < {0} ? {1} : {0}",
    "REDUCE_ALL": "{0} & ({1} != 0)",
    "REDUCE_ANY": "{0} | ({1} != 0)",
}
_WRAPPING_STEPS = {
    "SUM": "add_wrapping({0}, {1})",
    "MEAN": "add_wrapping({0}, {1})",
    "REDUCE_PROD": "multiply_wrapping({0}, {1})",
}


def _split_axes(op: Op) -> tuple[list[Axis], list[Axis]]:
    """The loops over what is kept and over what is reduced, with the strides of input and output."""
    shape, reduced = op.input().shape, reduced_axes(op)
    axes = broadcast_axes(shape, [shape, [1 if axis in reduced else size for axis, size in enumerate(shape)]])
    single = [Axis(1, (1, 1))]
    return [a for a in axes if a.strides[1]] or single, [a for a in axes if not a.strides[1]] or single


def _keeps_rows(op: Op, axis: int) -> list[int] | None:
    return [0] if min(reduced_axes(op), default=0) > axis else None


def _pointers(op: Op, layer: Layer, axes: list[Axis], output_operand: int = 1) -> list[str]:
    return [
        f"const {c_type(op.input().dtype)} *const x = {plus(layer.read(op.input()), offset(axes, 0))};",
        f"{c_type(op.output.dtype)} *const y = {plus(layer.write(op.output), offset(axes, output_operand))};",
    ]


@lowering(*_STEPS, by_rows=_keeps_rows)
def reduce(op: Op, layer: Layer) -> None:
    (*outer, row), (*slow, fast) = _split_axes(op)
    is_float = op.output.dtype == np.float32
    step = (_STEPS if is_float else _STEPS | _WRAPPING_STEPS)[op.kind]
    end = _ending(op, layer)

    def outputs(indices: list[str]) -> Iterator[str]:
        def values(turns: list[str]) -> Iterator[str]:
            for turn in turns:
                for lane, index in enumerate(indices):
                    at = plus(
                        offset(slow, 0, "k"), times(index, row.strides[0]), times(turn, fast.strides[0])
                    )
                    yield f"s{lane} = {step.format(f's{lane}', f'x[{at}]')};"

        sums = ", ".join(f"s{lane} = {c_literal(_first_value(op))}" for lane in range(len(indices)))
        yield f"{'float' if is_float else 'int32_t'} {sums};"
        yield nest(slow, unrolled("k", fast.count, values), prefix="k")
        yield from (
            f"y[{index}] = ({c_type(op.output.dtype)})({end(f's{lane}')});"
            for lane, index in enumerate(indices)
        )

    add_statements(layer, nest(outer, *_pointers(op, layer, outer), unrolled("i", row.count, outputs)))
    layer.cycles = 2 * op.input().size + 8 * op.output.size


def _first_value(op: Op) -> float:
    dtype = op.output.dtype
    if op.kind in ("REDUCE_MAX", "REDUCE_MIN"):
        bounds = (-np.inf, np.inf) if dtype == np.float32 else integer_range(dtype)
        return bounds[op.kind == "REDUCE_MIN"]
    if is_quantized(op.output):
        return int(np.int64(-op.input().zero_point * reduced_count(op)).astype(np.int32))
    return int(op.kind in ("REDUCE_PROD", "REDUCE_ALL"))


def _ending(op: Op, layer: Layer) -> Callable[[str], str]:
    if op.kind in ("MEAN", "SUM") and is_quantized(op.output):
        scale, bound = total_requantization(op), reach(op.input()) * reduced_count(op)
        return lambda total: requantized(layer, total, scale, bound)
    return (lambda total: f"{total} / {reduced_count(op)}.0f") if op.kind == "MEAN" else str


@lowering("ARG_MAX", "ARG_MIN", by_rows=_keeps_rows)
def arg_extreme(op: Op, layer: Layer) -> None:
    kept, (along,) = _split_axes(op)
    value, better = f"x[{times('k', along.strides[0])}]", ">" if op.kind == "ARG_MAX" else "<"
    search = [
        f"{c_type(op.input().dtype)} best = x[0];",
        "int where = 0;",
        loop("k", along.count, f"if ({value} {better} best) {{ best = {value}; where = k; }}", start=1),
        "*y = where;",
    ]
    add_statements(layer, nest(kept, *_pointers(op, layer, kept), *search))
    layer.cycles = 4 * op.input().size


@lowering("CUMSUM")
def cumsum(op: Op, layer: Layer) -> None:
    kept, (along,) = _split_axes(op)
    held_as, result = "float", "total"
    if is_quantized(op.output):
        raised = f"multiply_wrapping(total, {1 << SUM_SHIFT})"
        held_as, result = (
            "int32_t",
            f"(int8_t)({requantized(layer, raised, sum_requantization(op), UNBOUNDED)})",
        )
    at = times(f"{along.count - 1} - k" if op.option("reverse") else "k", along.strides[0])
    steps = [f"total += x[{at}];", f"y[{at}] = {result};"][:: -1 if op.option("exclusive") else 1]
    add_statements(
        layer,
        nest(kept, *_pointers(op, layer, kept, 0), f"{held_as} total = 0;", loop("k", along.count, *steps)),
    )
