"""ROUTING: a round of dynamic routing, a block of capsules at a time.

It holds no vote and no logit beyond the block, and fetches each weight once for its two uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...convert.graph.ir import Op, Tensor
from ...convert.graph.operators.arithmetic import product_requantization
from ...convert.graph.operators.fused import FUSED_PARTS, ROUTING
from ...convert.graph.operators.reductions import total_requantization
from ...convert.graph.operators.weighted import reach
from ...convert.graph.requantization import weighted_requantization
from ..backends.armv7em.kernels import routing as kernels
from ..backends.armv7em.kernels.requantize import Requantizer
from ..backends.armv7em.kernels.routing import GROUP, GROUP_FACTORS, Votes, product_requantizer
from ..layer import Layer
from ..lowering import lowering
from .c_code import add_statements, loop, plus, times, unrolled
from .normalizations import int8_softmax, unroll_width
from .scaling import centred, finisher, requantized

PIECE_BYTES = 32 * 1024  # placement moves the weights in pieces of this size


@dataclass(frozen=True)
class Coupling:
    """The operators that turn the last round's outputs into weighted terms, and their proven scalings."""

    agreement: Op
    product: Op
    total: Op
    softmax: Op
    weighting: Op
    scalings: tuple[Requantizer, Requantizer, Requantizer]  # of agreement, product and weighting

    @property
    def steps(self) -> list[Op]:
        return [self.agreement, self.product, self.total, self.softmax, self.weighting]

    @staticmethod
    def prove(agreement: Op, product: Op, total: Op, softmax: Op, weighting: Op) -> "Coupling | None":
        weights = np.abs(agreement.input(1).values.astype(np.int16))
        depth = total.input().size // total.output.size
        if depth > kernels.MOST_DEPTH or weights.shape[-1] > kernels.MOST_LANES:
            return None
        # A weight of -128 cannot be packed, and a distance of 255 makes a factor of `agree` too wide.
        if weights.max() > 127 or reach(agreement.input()) > 254:
            return None
        wanted = product_requantizer(
            weighted_requantization(agreement), int(weights.sum(-1).max()) * reach(agreement.input())
        )
        products, weighted = (
            product_requantizer(product_requantization(op), reach(op.input(0)) * reach(op.input(1)))
            for op in (product, weighting)
        )
        if wanted is None or products is None or weighted is None:
            return None
        return Coupling(agreement, product, total, softmax, weighting, (wanted, products, weighted))


@dataclass(frozen=True)
class Round:
    weights: np.ndarray  # [class, component, capsule, lane]
    gather: Op  # the last product, whose output is the round's
    capsules: Tensor
    strides: tuple[int, int]  # in `capsules`: from one to the next, and from one of its components
    coupling: Coupling | None  # None where all couplings are even
    backwards: bool = False  # every other round is, so that it starts on the weights that are still cached

    def as_operator(self) -> Op:
        """Its inputs are the capsules and, with a coupling, the outputs so far."""
        agreements = [self.coupling.agreement] if self.coupling else []
        options = {
            "round": self,
            FUSED_PARTS: [*agreements, self.gather],
            "coupling": self.coupling and self.coupling.steps,
            "strides": self.strides,
            "depth": self.weights.shape[1],
        }
        inputs: list[Tensor | None] = [self.capsules, *(op.input() for op in agreements)]
        return Op(ROUTING, inputs, self.gather.outputs, options, self.gather.name)


@lowering(ROUTING)
def routing(op: Op, layer: Layer) -> None:
    round_: Round = op.options["round"]
    cache, coupling = layer.target.chip.data_cache, round_.coupling
    votes = Votes(round_.weights, block_bytes=cache.size // cache.ways)
    words = votes.words()
    blocks, per_piece = len(words), max(PIECE_BYTES // words[0].nbytes, 1)
    pieces = [layer.constant(words[at : at + per_piece], "votes") for at in range(0, blocks, per_piece)]
    terms, totals = layer.scratch(np.int16, votes.terms), layer.scratch(np.int32, votes.classes * votes.lanes)

    before = [
        f"static const uint32_t *const pieces[] = {{{', '.join(pieces)}}};",
        _start_totals(round_, votes, layer, totals),
    ]
    each_block = [
        f"const int b = {f'{blocks - 1} - turn' if round_.backwards else 'turn'};",
        f"const uint32_t *const weights = pieces[b / {per_piece}] + b % {per_piece} * {words.shape[1]};",
        _stage_terms(round_, votes, layer.read(op.input()), terms),
    ]
    if coupling:
        factors = layer.scratch(np.int16, votes.classes * votes.lanes // GROUP * GROUP_FACTORS)
        weighted = layer.scratch(np.int16, votes.classes * votes.terms)
        before.append(_stage_factors(votes, layer.read(op.input(1)), op.input(1), factors))
        each_block += _couple(votes, coupling, layer, (factors, terms, weighted), blocks)
        terms = weighted
    add = layer.call(kernels.gather(votes, shared=coupling is None), blocks)
    each_block.append(f"{add}({terms}, weights, {totals});")

    gather, size = round_.gather, op.output.shape[-1]
    finish = finisher(gather, layer, votes.capsules * votes.depth * reach(gather.input()) * 128)
    result = f"{layer.write(op.output)}[c * {size} + s] = {finish(f'{totals}[c * {votes.lanes} + s]', 's')};"
    add_statements(
        layer, *before, loop("turn", blocks, *each_block), loop("c", votes.classes, loop("s", size, result))
    )
    macs = votes.weights.size
    layer.cycles = macs * 8 // 5 + 25 * votes.products if coupling else macs * 2 // 3


def _start_totals(round_: Round, votes: Votes, layer: Layer, totals: str) -> str:
    """Weighted terms keep their zero point, so the totals start by taking it off."""
    zero_point = round_.gather.input().zero_point if round_.coupling else 0
    starts = -zero_point * votes.padded().sum((1, 2), np.int32)
    seeds = layer.constant(starts, "seeds") if starts.any() else None

    def fill(turns: list[str]) -> Iterator[str]:
        return (f"{totals}[{i}] = {f'{seeds}[{i}]' if seeds else 0};" for i in turns)

    return unrolled("i", starts.size, fill)


def _stage_terms(round_: Round, votes: Votes, source: str, terms: str) -> str:
    """Past the last capsule it repeats the first, which meets zero weights."""
    capsules, (across, along) = round_.capsules, round_.strides
    number, gain = f"b * {votes.block} + n", 2 if round_.coupling else 1

    def copy(turns: list[str]) -> Iterator[str]:
        yield from (
            f"const int v{n} = {centred(f'u[{times(d, along)}]', capsules)};" for n, d in enumerate(turns)
        )
        yield from (
            f"{terms}[{plus(times('n', votes.depth), d)}] = (int16_t)({times(f'v{n}', gain)});"
            for n, d in enumerate(turns)
        )

    start = f"const int8_t *const u = {source} + ({number} < {votes.capsules} ? {times(number, across)} : 0);"
    return loop("n", votes.block, start, unrolled("d", votes.depth, copy))


def _stage_factors(votes: Votes, source: str, outputs: Tensor, factors: str) -> str:
    """The outputs so far, as `agree` takes them."""
    size, groups = outputs.size // votes.classes, votes.lanes // GROUP
    statements = [f"int16_t *const f = {factors} + (c * {groups} + g) * {GROUP_FACTORS};"]
    for lane in range(GROUP):
        value = centred(f"{source}[c * {size} + g * {GROUP} + {lane}]", outputs)
        statements.append(f"const int v{lane} = g * {GROUP} + {lane} < {size} ? {value} : 0;")
    halves = ("v1", "v3", "128 * v0", "128 * v2", "128 * v0 - v1", "128 * v2 - v3")
    statements += [f"f[{index}] = (int16_t)({half});" for index, half in enumerate(halves)]
    return loop("c", votes.classes, loop("g", groups, *statements))


def _fetch(votes: Votes, line_bytes: int) -> str:
    """`agree` jumps about in a block, and external memory is fastest when it is read in order."""
    lines = votes.classes * votes.terms * votes.lanes // line_bytes
    touch = f"(void)((const volatile uint32_t *)weights)[({{}}) * {line_bytes // 4}];"
    return unrolled("i", lines, lambda turns: map(touch.format, turns), width=8)


def _couple(
    votes: Votes, coupling: Coupling, layer: Layer, buffers: tuple[str, str, str], blocks: int
) -> list[str]:
    """From a block's terms and the outputs so far to its weighted terms."""
    (factors, terms, weighted), (wanted, product, weighting) = buffers, coupling.scalings
    sums = layer.scratch(np.int32, votes.classes * votes.terms)
    couplings = layer.scratch(np.uint8, votes.classes * votes.block)

    def scales(*requantizers: Requantizer) -> str:
        words = np.concatenate([each.parameters.ravel() for each in requantizers]).astype(np.uint32)
        return layer.constant(words, "scales", bytes_read=votes.classes * votes.capsules * words.nbytes)

    agree = layer.call(kernels.agree(votes), blocks)
    logits = layer.call(kernels.logits(votes, wanted, coupling.agreement.output.zero_point, product), blocks)
    weigh = layer.call(kernels.weigh(votes, weighting), blocks)

    summed, scale = coupling.total.input(), total_requantization(coupling.total)

    def logit(turns: list[str]) -> Iterator[str]:
        for n, c in enumerate(turns):
            total = plus(f"{sums}[{plus(times(c, votes.block), 'n')}]", -summed.zero_point * votes.depth)
            yield f"const int32_t s{n} = {total};"
        for n, c in enumerate(turns):
            yield f"x[{c}] = {requantized(layer, f's{n}', scale, reach(summed) * votes.depth)};"

    def store(index: str, value: str) -> str:
        return f"{couplings}[{plus(times(index, votes.block), 'n')}] = (uint8_t)saturate_unsigned8({value});"

    is_long = unroll_width(coupling.softmax) < votes.classes  # a short row stays in registers
    layer.stack_bytes = 0 if is_long else 4 * votes.classes
    each_capsule = [
        f"int32_t *const x = {layer.scratch(np.int32, votes.classes)};"
        if is_long
        else f"int32_t x[{votes.classes}];",
        unrolled("c", votes.classes, logit, unroll_width(coupling.softmax)),
        *int8_softmax(coupling.softmax, layer, store),
    ]
    return [
        _fetch(votes, layer.target.chip.data_cache.line),
        f"{agree}({factors}, weights, {sums});",
        f"{logits}({sums}, {terms}, {scales(wanted, product)}, {sums});",
        loop("n", votes.block, *each_capsule),
        f"{weigh}({couplings}, {terms}, {scales(weighting)}, {weighted});",
    ]
