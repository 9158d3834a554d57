"""Writes out the int8 graph, once every scale is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...common.preprocessing import quantize
from ..building import FLOAT32, INT8, INT32, Builder, integers
from ..graph.ir import Graph, Op, Quantization, Tensor
from ..graph.operators.arithmetic import COMPARISONS
from ..graph.operators.definition import Scale, scale_rule
from ..graph.operators.recurrent import LSTM
from ..rewrites.pins import same_levels
from ..weights import data_input, is_weighted
from .parameters import quantize_lstm, quantize_weighted, symmetric
from .plan import FUNCTION, value_operands
from .ranges import Range


@dataclass
class Quantized:
    """An int8 graph, and how it corresponds to the float one."""

    graph: Graph
    source: Graph
    twins: dict[Tensor, Tensor] = field(default_factory=dict)  # float tensor -> int8 tensor
    steps: dict[Op, list[Op]] = field(default_factory=dict)  # planned operator -> int8 operators


def emit(
    source: Graph,
    plan: Graph,
    scales: Mapping[Tensor, Quantization],
    ranges: Mapping[Tensor, Range],
    keep_grid: bool,
) -> Quantized:
    emitter = _Emitter(scales, ranges, keep_grid)
    steps = {}
    for op in plan.ops:
        emitter.layer, start = op.name, len(emitter.ops)
        emitter.emit(op)
        steps[op] = emitter.ops[start:]
    inputs, outputs = ([emitter.twin(tensor) for tensor in edge] for edge in (plan.inputs, plan.outputs))
    return Quantized(
        replace(plan, ops=emitter.ops, inputs=inputs, outputs=outputs), source, emitter.twins, steps
    )


class _Emitter(Builder):
    def __init__(
        self, scales: Mapping[Tensor, Quantization], ranges: Mapping[Tensor, Range], keep_grid: bool
    ) -> None:
        super().__init__()
        self.scales = scales
        self.ranges = ranges
        self.keep_grid = keep_grid
        self.twins: dict[Tensor, Tensor] = {}

    def twin(self, tensor: Tensor) -> Tensor:
        if tensor not in self.twins:
            self.twins[tensor] = _as_int8(tensor, self.scales[tensor]) if tensor.dtype == FLOAT32 else tensor
        return self.twins[tensor]

    def emit(self, op: Op) -> None:
        if op.kind == "DEQUANTIZE":
            self.twins[op.output] = self.twin(op.input())
        elif op.kind == "QUANTIZE":
            self.twins[op.output] = self.rescaled(op.input(), self.scales[op.output])
        elif op.kind == FUNCTION:
            self.table(op)
        elif op.kind == "CAST" and op.output.dtype == FLOAT32:
            whole = Tensor(self.layer, op.output.shape, INT32, Quantization.per_tensor(1.0))
            self.append(replace(op, inputs=[self.twin(op.input())], outputs=[whole]))
            self.append(Op("QUANTIZE", [whole], [self.twin(op.output)], name=self.layer))
        else:
            outputs = [self.twin(tensor) for tensor in op.outputs]
            self.append(replace(self.with_int8_operands(op), outputs=outputs))

    def with_int8_operands(self, op: Op) -> Op:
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
            special = self.comparable(value_operands(op))
        elif op.kind == "BATCH_MATMUL":
            special = {tensor: symmetric(tensor) for tensor in value_operands(op) if tensor.is_constant}
            special = {tensor: self.twins.setdefault(tensor, twin) for tensor, twin in special.items()}
        return replace(
            op, inputs=[tensor and (special.get(tensor) or self.twin(tensor)) for tensor in op.inputs]
        )

    def rescaled(self, tensor: Tensor, quantization: Quantization) -> Tensor:
        if tensor.is_constant:
            return _as_int8(tensor, quantization)
        twin = self.twin(tensor)
        if twin.quantization and same_levels(twin.quantization, quantization):
            return twin
        output = Tensor(self.layer, twin.shape, INT8, quantization)
        self.append(Op("QUANTIZE", [twin], [output], name=self.layer))
        return output

    def comparable(self, operands: list[Tensor]) -> dict[Tensor, Tensor]:
        """tflite-micro compares in 256ths, and aborts at a scale of 1. A common factor changes no answer."""
        twins = {tensor: self.twin(tensor) for tensor in operands}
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
            Op("GATHER", [_as_int8(entries, self.scales[op.output]), indices], [output], name=op.name)
        )


def _as_int8(tensor: Tensor, quantization: Quantization) -> Tensor:
    twin = replace(tensor, dtype=INT8, quantization=quantization)
    with np.errstate(over="ignore"):  # a fill of minus infinity saturates
        return twin if tensor.data is None else replace(twin, data=np.asarray(quantize(tensor.data, twin)))
