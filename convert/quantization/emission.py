"""Writes out the integer graph, once every scale is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...common.preprocessing import quantize
from ..building import FLOAT32, INT8, INT16, INT32, Builder, constant, integers
from ..graph.ir import Graph, Op, Quantization, Tensor
from ..graph.operators.arithmetic import COMPARISONS
from ..graph.operators.definition import Scale, scale_rule
from ..graph.operators.recurrent import LSTM
from ..rewrites.pins import same_levels
from ..weights import data_input, is_weighted
from .parameters import quantize_lstm, quantize_weighted, symmetric
from .plan import FUNCTION, value_operands
from .ranges import Range
from .subgraphs import Surroundings, quantized_control
from .widths import INT16_MAX, Wide, int16_scales, operator_types


@dataclass
class Quantized:
    """An integer graph, and how it corresponds to the float one."""

    graph: Graph
    source: Graph
    twins: dict[Tensor, Tensor] = field(default_factory=dict)  # float tensor -> the one that stands for it
    steps: dict[Op, list[Op]] = field(default_factory=dict)  # planned operator -> its operators


def integer_graph(
    source: Graph,
    plan: Graph,
    scales: Mapping[Tensor, Quantization],
    ranges: Mapping[Tensor, Range],
    wide: Wide,
    keep_grid: bool,
    inner: Callable[[Graph, Wide], Graph],
) -> Quantized:
    """`inner` quantizes the graphs inside loops and branches."""
    levels = {INT8: scales, INT16: int16_scales(plan, scales, wide) if wide else {}}
    emitter, steps = _Emitter(levels, ranges, keep_grid), {}

    def edge(tensor: Tensor) -> Tensor:
        return emitter.twin(tensor, INT16 if tensor in wide else INT8)

    inputs = [edge(tensor) for tensor in plan.inputs]
    needed = {*plan.outputs, *(tensor for op in plan.ops for tensor in op.inputs if tensor)}
    for op, emitter.dtype in operator_types(plan, wide).items():
        emitter.layer, start = op.name, len(emitter.ops)
        if op.subgraphs:
            emitter.ops.extend(quantized_control(op, Surroundings(edge, needed, wide, ranges, inner)))
        else:
            emitter.restate(op)
        for tensor in op.outputs:
            if tensor in plan.outputs:
                edge(tensor)
        steps[op] = emitter.ops[start:]
    outputs = [edge(tensor) for tensor in plan.outputs]
    return Quantized(
        replace(plan, ops=emitter.ops, inputs=inputs, outputs=outputs), source, emitter.twins, steps
    )


class _Emitter(Builder):
    def __init__(
        self,
        levels: Mapping[np.dtype[Any], Mapping[Tensor, Quantization]],
        ranges: Mapping[Tensor, Range],
        keep_grid: bool,
    ) -> None:
        super().__init__()
        self.levels = levels
        self.ranges = ranges
        self.keep_grid = keep_grid
        self.dtype: np.dtype[Any] = INT8  # of the operator that is being written
        self.twins: dict[Tensor, Tensor] = {}  # in the type that each is made in
        self._converted: dict[tuple[Tensor, np.dtype[Any]], Tensor] = {}

    @property
    def scales(self) -> Mapping[Tensor, Quantization]:
        return self.levels[self.dtype]

    def twin(self, tensor: Tensor, dtype: np.dtype[Any] | None = None) -> Tensor:
        """`tensor` in the current operator's type, or in `dtype`: converted, if it was made in another."""
        dtype = dtype or self.dtype
        if tensor.dtype != FLOAT32:
            return self.twins.setdefault(tensor, tensor)
        made = self.twins.get(tensor)
        if made and made.dtype == dtype:
            return made
        if (tensor, dtype) not in self._converted:
            twin = (
                replace(tensor) if dtype == FLOAT32 else _quantized(tensor, self.levels[dtype][tensor], dtype)
            )
            if made and not tensor.is_constant:
                self.append(
                    Op("DEQUANTIZE" if dtype == FLOAT32 else "QUANTIZE", [made], [twin], name=self.layer)
                )
            self._converted[tensor, dtype] = twin
            self.twins.setdefault(tensor, twin)
        return self._converted[tensor, dtype]

    def restate(self, op: Op) -> None:
        if self.dtype == FLOAT32:
            for step in op.option("function").ops if op.kind == FUNCTION else [op]:
                self.in_float(step)
        elif op.kind == "DEQUANTIZE":
            self.twins[op.output] = self.twin(op.input())
        elif op.kind == "QUANTIZE":
            self.twins[op.output] = self.rescaled(op.input(), self.scales[op.output])
        elif op.kind == FUNCTION:
            self.table(op)
        elif op.kind == "HARD_SWISH" and self.dtype == INT16:
            self.wide_hard_swish(op)
        elif op.kind == "CAST" and op.output.dtype == FLOAT32:
            whole = Tensor(self.layer, op.output.shape, INT32, Quantization.per_tensor(1.0))
            self.append(replace(op, inputs=[self.twin(op.input())], outputs=[whole]))
            self.append(Op("QUANTIZE", [whole], [self.twin(op.output)], name=self.layer))
        else:
            op = self.with_integer_operands(op)
            self.append(replace(op, outputs=[self.twin(tensor) for tensor in op.outputs]))

    def in_float(self, op: Op) -> None:
        if op.output not in self.twins:  # else it is a step of a function, and a layer of its own too
            inputs = [tensor and self.twin(tensor) for tensor in op.inputs]
            self.append(replace(op, inputs=inputs, outputs=[self.twin(tensor) for tensor in op.outputs]))

    def with_integer_operands(self, op: Op) -> Op:
        if is_weighted(op):
            return quantize_weighted(op, self.twin(data_input(op)), self.keep_grid)
        if op.kind == LSTM:
            return quantize_lstm(op, self.twin(op.input()), self.twin(op.output))
        special: dict[Tensor, Tensor] = {}
        if scale_rule(op) is Scale.JOINED and op.output in self.scales:
            special = {tensor: self.rescaled(tensor, self.scales[op.output]) for tensor in value_operands(op)}
        elif op.kind == "ASSIGN_VARIABLE" and op.input() in self.scales:
            special = {op.input(1): self.rescaled(op.input(1), self.scales[op.input()])}
        elif op.kind == "PADV2" and op.output in self.scales:
            special = {op.input(2): self.rescaled(op.input(2), self.scales[op.output])}
        elif op.kind in COMPARISONS and op.input().dtype == FLOAT32:
            special = self.comparable(value_operands(op), is_equality=op.kind in ("EQUAL", "NOT_EQUAL"))
        elif op.kind == "PRELU":
            special = {op.input(1): self.twin(op.input(1), INT8)}
        elif op.kind == "BATCH_MATMUL" and self.dtype == INT8:
            special = {tensor: symmetric(tensor) for tensor in value_operands(op) if tensor.is_constant}
            special = {tensor: self.twins.setdefault(tensor, twin) for tensor, twin in special.items()}
        return replace(
            op, inputs=[tensor and (special.get(tensor) or self.twin(tensor)) for tensor in op.inputs]
        )

    def rescaled(self, tensor: Tensor, quantization: Quantization) -> Tensor:
        if tensor.is_constant:
            return _quantized(tensor, quantization, self.dtype)
        twin = self.twins.get(tensor) or self.twin(tensor)
        if twin.dtype == self.dtype and twin.quantization and same_levels(twin.quantization, quantization):
            return twin
        output = Tensor(self.layer, twin.shape, self.dtype, quantization)
        self.append(Op("QUANTIZE", [twin], [output], name=self.layer))
        return output

    def wide_hard_swish(self, op: Op) -> None:
        """tflite-micro has none in int16."""

        def applied(kind: str, x: Tensor, value: float, peak: float, **options: str) -> Tensor:
            operand = _quantized(constant(value), Quantization.per_tensor(value / INT16_MAX), INT16)
            result = Tensor(self.layer, x.shape, INT16, Quantization.per_tensor(peak / INT16_MAX))
            self.append(Op(kind, [x, operand], [result], options, op.name))
            return result

        x = self.twin(op.input())
        gate = applied("MUL", applied("ADD", x, 3, 6, fused_activation_function="RELU6"), 1 / 6, 1)
        self.append(Op("MUL", [x, gate], [self.twin(op.output)], name=op.name))

    def comparable(self, operands: list[Tensor], is_equality: bool) -> dict[Tensor, Tensor]:
        """tflite-micro compares in 256ths, and aborts at a scale of 1. A common factor changes no answer."""
        twins = {tensor: self.twin(tensor) for tensor in operands}
        computed, other = sorted(operands, key=lambda tensor: tensor.is_constant)
        if is_equality and other.is_constant:  # such as the value that marks a masked step
            twins[other] = _quantized(other, self.scales[computed], INT8)
        widest = max(twin.scale for twin in twins.values())
        if 1 / 256 <= widest < 1:
            return twins
        for tensor, twin in twins.items():
            levels = Quantization.per_tensor(twin.scale / widest / 2, twin.zero_point)
            twins[tensor] = replace(twin, quantization=levels)
            if not twin.is_constant:
                self.append(Op("RESHAPE", [twin, integers(twin.shape)], [twins[tensor]], name=self.layer))
        return twins

    def table(self, op: Op) -> None:
        """Any function of one value, exactly rounded, in operators that tflite-micro has."""
        x, output = self.twin(op.input()), self.twin(op.output)
        arguments = (np.arange(-128, 128) - x.zero_point) * x.scale
        # The level at zero also stands for the small values around it, where 1/x and log x have no value.
        low, high = self.ranges.get(op.input(), (-np.inf, np.inf))
        arguments = arguments.clip(min(low, x.scale / 2), max(high, -x.scale / 2))
        results = op.option("function")(arguments[:, None]).ravel()
        nearby = op.option("function")(arguments[:, None] + x.scale / 4).ravel()
        results = np.nan_to_num(np.where(np.isfinite(results), results, nearby), posinf=1e30, neginf=-1e30)
        entries = Tensor(f"{op.name}/table", (256,), FLOAT32, data=results)
        indices = self.binary(
            "ADD", self.add("CAST", [x], x.shape, INT32), integers([128] if x.shape else 128)
        )
        self.append(
            Op("GATHER", [_quantized(entries, self.scales[op.output], INT8), indices], [output], name=op.name)
        )


def _quantized(tensor: Tensor, quantization: Quantization, dtype: np.dtype[Any]) -> Tensor:
    twin = replace(tensor, dtype=dtype, quantization=quantization)
    with np.errstate(over="ignore"):  # a fill of minus infinity saturates
        return twin if tensor.data is None else replace(twin, data=np.asarray(quantize(tensor.data, twin)))
