"""Loops and branches. To the quantizer each is one operator, and its inside is a graph of its own.

A loop's errors add up from step to step, so it computes in int16, with one set of scales for all steps.
Those are powers of two, and alike where values are added, which makes rescaling cheap.
"""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import EdgesmithError
from ...common.preprocessing import quantize
from ..building import FLOAT32
from ..graph.evaluation import prepare_graph
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor, substitute
from ..graph.loop import Loop
from ..graph.operators.control import LoopRunner, Values, branch_turns, branches
from ..graph.operators.definition import Scale, scale_rule
from ..samples import Samples
from .plan import value_operands
from .ranges import Range
from .widths import INT16_MAX, Wide

_MEASURED_SAMPLES = 256
_MEASURED_BYTES = 64 << 20
_HEADROOM = 2.0  # for values that calibration did not meet
_MOST_COARSENING = 16  # by which a tensor's scale may grow to equal its neighbour's


def inner_ranges(graph: Graph, samples: Samples) -> dict[Tensor, Range]:
    """Of the tensors inside loops and branches, over all their steps."""
    ops, ranges = [op for op in graph.ops if op.subgraphs], dict[Tensor, Range]()
    if not ops:
        return ranges
    operands = [tensor for op in ops for tensor in op.inputs if tensor and not tensor.is_constant]
    batch = samples.draw(min(_MEASURED_SAMPLES, Samples.fitting(_MEASURED_BYTES, operands)))
    values = Interpreter(replace(graph, outputs=operands)).tensors(batch, operands)
    for op in ops:
        _observe_inside(op, values, ranges)
    return ranges


def _observe_inside(op: Op, outer: Values, ranges: dict[Tensor, Range]) -> None:
    operands = [t.values[None] if t.is_constant else outer[t] for t in op.inputs if t]
    if op.kind == "IF":
        given = {id(branch): values for branch, _, values in branch_turns(op, *operands)}
        for branch in branches(op):  # one that no sample takes is measured on them all
            values = given.get(id(branch)) or dict(zip(branch.inputs, operands[1:], strict=True))
            _observe(branch, prepare_graph(branch)(values), ranges)
        return
    runner = LoopRunner(op)
    condition = runner.loop.condition
    test = condition and prepare_graph(condition)
    for _, values in runner.turns(*operands):
        _observe(op.options["body"], values, ranges)
        if condition and test:
            _observe(condition, test(values), ranges)
            following = {state.current: values[state.following] for state in runner.loop.states}
            _observe(condition, test(values | following), ranges)


def _observe(graph: Graph, values: Values, ranges: dict[Tensor, Range]) -> None:
    for tensor in (*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs)):
        if tensor.dtype == FLOAT32:
            low, high = ranges.get(tensor, (0.0, 0.0))
            ranges[tensor] = float(values[tensor].min(initial=low)), float(values[tensor].max(initial=high))
            if not math.isfinite(sum(ranges[tensor])):
                raise EdgesmithError(
                    f"Inside {graph.name!r}, {tensor.name!r} is NaN or infinite on the calibration data.",
                    "Check that the data has the range that the model was trained on.",
                )
    for op in graph.ops:
        if op.subgraphs:
            _observe_inside(op, values, ranges)


def kept_states(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, float]:
    """A stateful layer's variables hold its states as the loop does, so they are wide."""
    producers, wide = graph.producers(), dict[Tensor, float]()
    for loop in (Loop.of(op) for op in graph.ops if op.kind == "WHILE"):
        for state in loop.states:
            read = producers.get(state.first)
            if read and read.kind == "READ_VARIABLE" and state.first.dtype == FLOAT32:
                wide |= dict.fromkeys((read.input(), state.last), _loop_peaks(loop, ranges)[state.current])
    return wide


def _loop_peaks(loop: Loop, ranges: Mapping[Tensor, Range]) -> dict[Tensor, float]:
    ops = [*loop.ops, *(loop.condition.ops if loop.condition else [])]
    tensors = [*(inner for _, inner in loop.inputs), *(tensor for op in ops for tensor in op.outputs)]
    own = {tensor: _whole_peak(ranges[tensor]) for tensor in tensors if tensor in ranges}
    fixed = {op.output for op in ops if op.kind in ("LOGISTIC", "TANH", "SOFTMAX")}
    alike = [[state.current, state.following] for state in loop.states]
    for op in ops:
        if op.kind in ("ADD", "SUB") or scale_rule(op) is not Scale.OWN:
            alike.append([tensor for tensor in (*value_operands(op), *op.outputs) if tensor not in fixed])
    peaks = dict(own)
    for group in 2 * [*alike, *alike[::-1]]:
        members = [tensor for tensor in group if tensor in own]
        widest = max((peaks[tensor] for tensor in members), default=0)
        peaks |= {tensor: widest for tensor in members if widest <= _MOST_COARSENING * own[tensor]}
    for state in (state for state in loop.states if state.current in own and state.following in own):
        peaks[state.current] = max(peaks[state.current], peaks[state.following])
    return peaks


def _whole_peak(span: Range) -> float:
    scale = _HEADROOM * max(-span[0], span[1], 1e-4) / INT16_MAX
    return INT16_MAX * 2.0 ** math.ceil(math.log2(scale))


@dataclass
class Surroundings:
    """What the graph around a loop or a branch supplies."""

    twin: Callable[[Tensor], Tensor]  # an outer tensor in its integer type
    needed: Container[Tensor]  # the outer tensors that something reads
    wide: Wide
    ranges: Mapping[Tensor, Range]
    quantize: Callable[[Graph, Wide], Graph]


def quantized_control(op: Op, around: Surroundings) -> list[Op]:
    """The integer operator, with the conversions that it needs before and after it."""
    if any(
        tensor.dtype == FLOAT32 and tensor not in around.ranges for g in op.subgraphs for tensor in g.inputs
    ):
        raise EdgesmithError(
            f"The model is partly quantized, and has no ranges for the inside of layer {op.name!r}.",
            "Give --calibration DATA: a few hundred typical inputs.",
        )
    return [_branching(op, around)] if op.kind == "IF" else _looping(op, around)


def _branching(op: Op, around: Surroundings) -> Op:
    operands = [around.twin(tensor) for tensor in op.inputs if tensor]
    results, options = [around.twin(tensor) for tensor in op.outputs], {}
    is_wide = any(tensor in around.wide for tensor in (*op.inputs, *op.outputs))
    for key in ("then", "else"):
        branch: Graph = op.options[key]
        peaks = {x: _whole_peak(around.ranges[x]) for x in branch.tensors() if is_wide and x in around.ranges}
        options[key] = _with_edges(around.quantize(branch, peaks), operands[1:], results)
    return replace(op, inputs=[*operands], outputs=results, options=options)


def _looping(op: Op, around: Surroundings) -> list[Op]:
    loop, before, after = Loop.of(op), list[Op](), list[Op]()
    peaks = _loop_peaks(loop, around.ranges)
    body = around.quantize(loop.body(op.name), peaks)
    condition = loop.condition and around.quantize(loop.condition, peaks)
    read = {
        tensor
        for each in (*loop.ops, *(loop.condition.ops if loop.condition else []))
        for tensor in each.inputs
    }

    firsts, lasts = [], []
    for state, current in zip(loop.states, body.inputs, strict=False):
        # A state that no step reads only keeps the last result, and can have that result's type at once.
        held = (
            current if state.current in read or state.last not in around.needed else around.twin(state.last)
        )
        first, last = _like(held, state.first), _like(held, state.last)
        if state.first.is_constant:
            first = replace(first, data=np.asarray(quantize(state.first.values, first)))
        elif _are_alike(around.twin(state.first), held):
            first = around.twin(state.first)
        else:
            before.append(Op("QUANTIZE", [around.twin(state.first)], [first], name=op.name))
        if _are_alike(around.twin(state.last), held):
            last = around.twin(state.last)
        elif state.last in around.needed:
            after.append(Op("QUANTIZE", [last], [around.twin(state.last)], name=op.name))
        firsts.append(first)
        lasts.append(last)

    operands = [*firsts, *(around.twin(outer) for outer, _ in loop.inputs[len(firsts) :])]
    results = [*lasts, *(around.twin(rows.whole) for rows in loop.stacks)]
    body, options = _with_edges(body, operands, results), dict(op.options)
    if condition:
        condition = _with_edges(condition, operands, condition.outputs)
        options["condition"] = substitute(condition, dict(zip(condition.inputs, body.inputs, strict=True)))
    return [*before, Op("WHILE", [*operands], results, options | {"body": body}, op.name), *after]


def _with_edges(graph: Graph, operands: list[Tensor], results: list[Tensor]) -> Graph:
    """`graph` takes and gives the types and scales of the outer tensors."""
    read = {*graph.outputs, *(tensor for op in graph.ops for tensor in op.inputs)}
    before, after, inputs, outputs = list[Op](), list[Op](), list[Tensor](), list[Tensor]()
    for inner, outer in zip(graph.inputs, operands, strict=True):
        inputs.append(inner if _are_alike(inner, outer) else _like(outer, inner))
        if inputs[-1] is not inner and inner in read:
            before.append(Op("QUANTIZE", [inputs[-1]], [inner], name=graph.name))
    for inner, outer in zip(graph.outputs, results, strict=True):
        outputs.append(inner if _are_alike(inner, outer) else _like(outer, inner))
        if outputs[-1] is not inner:
            after.append(Op("QUANTIZE", [inner], [outputs[-1]], name=graph.name))
    # With that option and such scales, LiteRT would take an older kernel, which rounds differently.
    ops = [replace(op, options=op.options | {"pot_scale_int16": False}) for op in graph.ops]
    return Graph([*before, *ops, *after], inputs, outputs, graph.name)


def _like(typed: Tensor, shaped: Tensor) -> Tensor:
    return Tensor(shaped.name, shaped.shape, typed.dtype, typed.quantization)


def _are_alike(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.scale, a.zero_point) == (b.dtype, b.scale, b.zero_point)
