"""WHILE and IF. Each graph inside is planned like a model, and its arena is the operator's scratch."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..convert.graph.ir import Graph, Op, Tensor
from ..convert.graph.loop import Loop, Rows
from ..convert.graph.operators.control import branches
from .emit import layer_function
from .layer import ALIGNMENT, Layer, Sweep, Variant, c_type, round_up
from .lowering import CALL_CYCLES, band_heights
from .memory.storage import in_arena
from .operators.c_code import add_statements, block, loop, plus, times, unrolled
from .program import Program

UNKNOWN_STEPS = 16  # for the planner's figure, where the data decides
CALLER_BYTES = 64  # of stack: saved registers, and arguments past the fourth

Planning = Callable[[Graph], Program]


def control_variants(op: Op, plan: Planning) -> list[Variant]:
    if op.kind == "IF":
        return [_branching(op, [_Inner(plan(branch)) for branch in branches(op)])]
    parts = Loop.of(op)
    inner = [_Inner(plan(graph)) for graph in (op.options["body"], parts.condition) if graph]
    return [_looping(op, inner, height) for height in (parts.steps, *_heights(op, parts))]


class _Inner:
    """A graph's layers as functions of their operands' addresses, so that equal layers share one."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs, self.outputs = program.graph.inputs, program.graph.outputs
        self._used = {*program.graph.outputs, *(tensor for op in program.graph.ops for tensor in op.inputs)}

    def address(self, tensor: Tensor) -> str:
        if tensor.is_constant:
            return self.program.tables[tensor]
        owner, offset = self.program.plan.storage.locate(tensor)
        return plus("scratch", self.program.plan.offsets[owner] + offset)

    def load(self, tensor: Tensor, source: str, is_aligned: bool = True) -> str:
        return _copy(self.address(tensor), source, tensor, is_aligned) if tensor in self._used else ""

    def run(self, layer: Layer, times_run: int) -> Iterator[str]:
        """The statements that run the graph once. `layer` takes in all that they refer to."""
        program = self.program
        layer.support |= program.support
        for name, constant in program.constants.items():
            earlier = layer.constants[name].bytes_read if name in layer.constants else 0
            layer.constants[name] = replace(constant, bytes_read=earlier + times_run * constant.bytes_read)
        for kernel in program.kernels.values():
            layer.call(kernel.routine, times_run * kernel.calls)
        layer.stack_bytes = max(layer.stack_bytes, program.deepest_frame + CALLER_BYTES)
        calls = [self._call(layer, variant, own) for variant, own in program.layers]
        for group in program.plan.groups:
            members, steps = calls[group.first : group.first + len(group.layers)], len(group.steps)
            if order := program.orders.get(group):
                band = f"{order}[turn] / {len(members)}u"
                cases = (f"case {index}: {call.format(band)} break;" for index, call in enumerate(members))
                yield loop("turn", steps, block(f"switch ({order}[turn] % {len(members)}u)", *cases))
            else:
                yield (
                    loop("turn", steps, members[0].format("(uint32_t)turn"))
                    if steps > 1
                    else members[0].format(0)
                )

    def _call(self, layer: Layer, variant: Variant, own: Layer) -> str:
        """With a place for the band."""
        tensors = list(dict.fromkeys(operand.tensor for operand in own.operands))
        arguments = [self.address(tensor) for tensor in tensors]
        if variant.scratch_bytes:
            arguments.append(plus("scratch", self.program.plan.offsets[variant]))
        names = [f"at{index}" for index in range(len(arguments))]
        addresses = dict(zip([*tensors, variant], names, strict=False))
        code = layer_function(self.program.plan, variant, own, addresses.__getitem__)
        name = f"{variant.op.kind.lower()}_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
        parameters = ", ".join([*(f"uint8_t *{each}" for each in names), "uint32_t band"])
        layer.require(name, f"LAYER void {name}({parameters})\n{{\n{code}\n}}")
        return f"{name}({', '.join([*arguments, '{}'])});"


def _branching(op: Op, inner: list[_Inner]) -> Variant:
    layer, blocks = Layer(), []
    for branch in inner:
        operands = zip(branch.inputs, filter(None, op.inputs[1:]), strict=True)
        results = zip(op.outputs, branch.outputs, strict=True)
        blocks.append(
            [
                *(branch.load(tensor, layer.read(outer)) for tensor, outer in operands),
                *branch.run(layer, 1),
                *(_copy(layer.write(outer), branch.address(tensor), outer) for outer, tensor in results),
            ]
        )
    _use_all(layer)
    add_statements(
        layer, block(f"if (*{layer.read(op.input())})", *blocks[0]) + " " + block("else", *blocks[1])
    )
    cycles = max(branch.program.plan.cycles for branch in inner) + _copy_cycles(op.inputs, op.outputs)
    scratch = max(branch.program.arena_bytes for branch in inner)
    return Variant(op, lambda: layer, _whole(op.inputs), _whole(op.outputs), cycles, scratch_bytes=scratch)


def _heights(op: Op, parts: Loop) -> list[int]:
    """Steps in a band, if the loop can stream: stacked recurrent layers then hold a few rows between them."""
    sequences = [*parts.reads, *parts.stacks]
    plain = all(in_arena(rows.whole) and not rows.backwards for rows in sequences)
    if not (sequences and plain and len(set(op.inputs)) == len(op.inputs)):
        return []
    return band_heights(parts.steps, [rows.row.nbytes for rows in sequences])


def _looping(op: Op, inner: list[_Inner], height: int) -> Variant:
    """Between steps the states wait behind the inner arena, where no layer writes."""
    parts, body = Loop.of(op), inner[0]
    bands, steps = parts.steps // height if height else 1, parts.steps or UNKNOWN_STEPS
    held, scratch = [], max(graph.program.arena_bytes for graph in inner)
    for state in parts.states:
        held.append(f"scratch + {scratch}")
        scratch += round_up(state.first.nbytes)

    def build() -> Layer:
        layer = Layer()
        sources = [(address, True) for address in held]
        sources += [_row(layer.read(rows.whole), rows, height) for rows in parts.reads]
        sources += [(layer.read(shared.outer), True) for shared in parts.shared]
        targets = [(address, True) for address in held]
        targets += [_row(layer.write(rows.whole), rows, height) for rows in parts.stacks]

        def once(graph: _Inner) -> list[str]:
            loads = (
                graph.load(tensor, *source) for tensor, source in zip(graph.inputs, sources, strict=True)
            )
            return [*loads, *graph.run(layer, steps)]

        step = (
            [*once(inner[1]), f"if (!*({inner[1].address(inner[1].outputs[0])})) break;"] if inner[1:] else []
        )
        step += once(body)
        for tensor, (target, is_aligned) in zip(body.outputs, targets, strict=True):
            step.append(_copy(target, body.address(tensor), tensor, is_aligned))
        states = list(zip(parts.states, held, strict=True))
        start = [_copy(address, layer.read(state.first), state.first) for state, address in states]
        end = [_copy(layer.write(state.last), address, state.last) for state, address in states]
        _use_all(layer)
        add_statements(
            layer,
            block("if (band == 0)", *start),
            loop("step", height, *step) if height else block("for (;;)", *step),
            block(f"if (band == {bands - 1})", *end),
        )
        return layer

    reads, writes = (
        _whole(op.inputs),
        {s.last: Sweep.at_last_band(s.last.nbytes, bands) for s in parts.states},
    )
    for sweeps, sequences in ((reads, parts.reads), (writes, parts.stacks)):
        for rows in (rows for rows in sequences if not rows.whole.is_constant):
            sweeps[rows.whole] = Sweep(height * rows.row.nbytes, step=height * rows.row.nbytes)
    each_step = sum(graph.program.plan.cycles + _copy_cycles(graph.inputs, graph.outputs) for graph in inner)
    variant = Variant(op, build, reads, writes, steps * each_step + bands * CALL_CYCLES, bands)
    variant = replace(variant, scratch_bytes=scratch, keeps_scratch=True)
    if bands == 1:
        return variant
    weight_bytes = sum(constant.data.nbytes for constant in body.program.constants.values())
    return replace(variant, rows=height, weight_bytes=weight_bytes)


def _row(pointer: str, rows: Rows, height: int) -> tuple[str, bool]:
    """The address of a step's row, and whether it is aligned."""
    index = f"{height - 1} - step" if rows.backwards else "step"
    return plus(pointer, times(index, rows.row.size)), rows.row.nbytes % ALIGNMENT == 0


def _copy(target: str, source: str, tensor: Tensor, is_aligned: bool = True) -> str:
    in_words = is_aligned and tensor.nbytes % ALIGNMENT == 0
    element, count = (
        ("four_bytes", tensor.nbytes // ALIGNMENT) if in_words else (c_type(tensor.dtype), tensor.size)
    )

    def turns(indices: list[str]) -> Iterator[str]:
        yield from (f"const {element} v{turn} = x[{index}];" for turn, index in enumerate(indices))
        yield from (f"y[{index}] = v{turn};" for turn, index in enumerate(indices))

    return block(
        "",
        f"const {element} *const x = (const {element} *)(const void *)({source});",
        f"{element} *const y = ({element} *)(void *)({target});",
        "BEGIN_LAYER();",
        unrolled("i", count, turns),
    )


def _use_all(layer: Layer) -> None:
    """A branch or a body need not read every operand."""
    add_statements(layer, *(f"(void){operand.name};" for operand in layer.operands), "(void)scratch;")


def _whole(tensors: list[Tensor] | list[Tensor | None]) -> dict[Tensor, Sweep]:
    return {tensor: Sweep(tensor.nbytes) for tensor in tensors if tensor and not tensor.is_constant}


def _copy_cycles(*edges: list[Tensor] | list[Tensor | None]) -> int:
    return sum(tensor.nbytes // 2 for edge in edges for tensor in edge if tensor)
