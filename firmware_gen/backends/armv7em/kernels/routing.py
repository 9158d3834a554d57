"""The loops of a round of dynamic routing, over one block of capsules.

A term is one component of one capsule, and a lane one component of an output. A word of vote weights is
packed as `products.py` describes, with lanes for filters and terms for taps. `gather` reads it as it is, and
`agree` regroups it, so one copy serves both.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np

from .....convert.graph.requantization import Requantization
from ....layer import round_up
from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from .products import multiply, unroll_budget
from .requantize import PACKED_BITS, Requantizer, requantizer_of_doubled

STEP = 4  # terms that a turn of each loop takes
GROUP = 4  # lanes whose sums are in registers at once; eight would leave too few to load ahead
GROUP_FACTORS = 6  # halfwords that `agree` takes for a group
MOST_DEPTH = 32  # of a capsule, whose terms are unrolled whole
MOST_LANES = 256  # with more, a sum of `agree` could outgrow 32 bits
MOST_TERMS = 96  # in a block; more would only cost scratch memory


@dataclass(frozen=True)
class Votes:
    """The weights [class, component, capsule, lane], none of them -128, in blocks of capsules."""

    weights: np.ndarray
    block_bytes: int  # at most one way of the cache, so that no line of a block pushes out another

    @property
    def classes(self) -> int:
        return self.weights.shape[0]

    @property
    def depth(self) -> int:
        return self.weights.shape[1]

    @property
    def capsules(self) -> int:
        return self.weights.shape[2]

    @property
    def lanes(self) -> int:
        return round_up(self.weights.shape[3], GROUP)

    @property
    def together(self) -> int:
        """The fewest capsules that make whole steps."""
        return STEP // gcd(STEP, self.depth)

    @property
    def block(self) -> int:
        """Capsules in a block. The last block is filled with capsules whose weights are zero."""
        most = min(MOST_TERMS, self.block_bytes // (self.classes * self.lanes)) // self.depth
        blocks = -(-self.capsules // max(most - most % self.together, self.together))
        return round_up(-(-self.capsules // blocks), self.together)

    @property
    def terms(self) -> int:
        return self.block * self.depth

    @property
    def products(self) -> int:
        """Of a term with a value of each class."""
        return self.classes * self.depth * self.capsules

    def padded(self) -> np.ndarray:
        filling = [(0, 0), (0, 0), (0, -self.capsules % self.block), (0, self.lanes - self.weights.shape[3])]
        return np.pad(self.weights, filling)

    def words(self) -> np.ndarray:
        """[block, word], in the order: class, group of lanes, pair of terms, pair of lanes."""
        by_term = self.padded().swapaxes(1, 2).astype("<i2")
        halves = by_term[..., 0::2] + (by_term[..., 1::2] << PACKED_BITS)
        split = halves.reshape(self.classes, -1, self.terms // 2, 2, self.lanes // GROUP, GROUP // 2)
        ordered = np.ascontiguousarray(split.transpose(1, 0, 4, 2, 5, 3), "<i2")
        return ordered.reshape(len(ordered), -1).view("<u4")


def product_requantizer(scale: Requantization, bound: int) -> Requantizer | None:
    """For one multiplier, and sums at most `bound` in size."""
    return requantizer_of_doubled(Scaling.of_one(scale, 0, -bound, bound))


def agree(votes: Votes) -> Routine:
    """(factors [class, group], weights, sums [class, term]): 256 times a term's weights dot the output.

    A half holds low + 256 * high. Times the output's odd lane it gives too much of `low`, which the even
    lane's factor takes back: 256 * even - odd. That needs 17 bits, so it comes as two halfwords.
    """
    code = Routine("agree", unroll_budget(votes.weights.size))
    factors, weights, out = code.source("factors"), code.source("weights"), code.target("sums", cold=True)
    groups = votes.lanes // GROUP
    with code.repeat(votes.classes):
        with code.repeat(votes.terms // STEP):
            sums = [code.number(0) for _ in range(STEP)]
            with code.repeat(groups):
                odd, *even_parts = (code.do("ldr", factors, n=at) for at in range(0, 2 * GROUP_FACTORS, 4))
                for pair in range(STEP // 2):
                    a, b = code.do("ldr", weights, n=8 * pair), code.do("ldr", weights, n=8 * pair + 4)
                    for index, regrouping in enumerate((("pkhbt", a, b), ("pkhtb", b, a))):
                        word, total = code.do(*regrouping), sums[2 * pair + index]
                        code.update(total, "smlad", odd, word, total)
                        low = code.do("sxtb16", word)
                        for part in even_parts:
                            code.update(total, "smlad", part, low, total)
                code.advance(factors, 2 * GROUP_FACTORS)
                code.advance(weights, votes.terms * GROUP)
            for index, total in enumerate(sums):
                code.store("str", total, out, 4 * index)
            code.advance(out, 4 * STEP)
            code.advance(factors, -2 * GROUP_FACTORS * groups)
            code.advance(weights, STEP * GROUP - votes.terms * votes.lanes)
        code.advance(factors, 2 * GROUP_FACTORS * groups)
        code.advance(weights, votes.terms * (votes.lanes - GROUP))
    return code


def logits(votes: Votes, wanted: Requantizer, zero_point: int, product: Requantizer) -> Routine:
    """(sums of `agree`, doubled terms, scales, totals [class, capsule]): each times its term, added up."""
    code = Routine("logits", unroll_budget(votes.products))
    sums, terms = code.source("sums"), code.source("terms")
    scales, out = code.source("scales"), code.target("totals")
    unit = votes.together * votes.depth
    with code.repeat(votes.classes):
        with code.repeat(votes.terms // unit):
            total = None
            for first in range(0, unit, STEP):
                loaded = [code.do("ldr", sums, n=4 * (first + index)) for index in range(STEP)]
                scaled = wanted.apply(code, loaded, scales, PACKED_BITS)
                factors = [code.add_number(value, -zero_point) for value in scaled]
                values = product.apply(code, _times_terms(code, factors, terms, first), scales, gain=1)
                code.advance(scales, -wanted.parameter_bytes - product.parameter_bytes)
                for term, value in enumerate(values, first):
                    total = value if total is None else code.do("add", total, value)
                    if (term + 1) % votes.depth == 0:
                        code.store("str", total, out, 4 * (term // votes.depth))
                        total = None
            code.advance(sums, 4 * unit)
            code.advance(terms, 2 * unit)
            code.advance(out, 4 * votes.together)
        code.advance(terms, -2 * votes.terms)
    return code


def weigh(votes: Votes, product: Requantizer) -> Routine:
    """(unsigned couplings [class, capsule], doubled terms, scales, halfwords [class, term])."""
    code = Routine("weigh", unroll_budget(6 * votes.products))
    couplings, terms = code.source("couplings"), code.source("terms")
    scales, out = code.source("scales"), code.target("out")
    unit = votes.together * votes.depth
    with code.repeat(votes.classes):
        with code.repeat(votes.terms // unit):
            for first in range(0, unit, STEP):
                owners = [term // votes.depth for term in range(first, first + STEP)]
                loaded = {owner: code.do("ldrb", couplings, n=owner) for owner in dict.fromkeys(owners)}
                products = _times_terms(code, [loaded[owner] for owner in owners], terms, first)
                values = product.apply(code, products, scales, gain=1)
                code.advance(scales, -product.parameter_bytes)
                for index in range(0, STEP, 2):
                    code.store("str", code.do("pkhbt", *values[index : index + 2]), out, 2 * (first + index))
            code.advance(couplings, votes.together)
            code.advance(terms, 2 * unit)
            code.advance(out, 2 * unit)
        code.advance(terms, -2 * votes.terms)
    return code


def _times_terms(code: Routine, factors: list[Variable], terms: Variable, first: int) -> list[Variable]:
    zero, products = code.number(0), []
    for index in range(0, STEP, 2):
        pair = code.do("ldr", terms, n=2 * (first + index))
        products.append(code.do("smlabb", factors[index], pair, zero))
        products.append(code.do("smlabt", factors[index + 1], pair, zero))
    return products


def gather(votes: Votes, shared: bool) -> Routine:
    """(terms [class, term], weights, totals [class, lane]): add each term's votes. Classes may share terms.

    Packed sums are parted after each block, before 256 times one of them could outgrow 32 bits.
    """
    code = Routine("gather_votes", unroll_budget(votes.weights.size))
    terms, weights, totals = code.source("terms"), code.source("weights"), code.target("totals")
    with code.repeat(votes.classes):
        with code.repeat(votes.lanes // GROUP):
            sums = [[code.do("ldr", totals, n=8 * (lane // 2))] for lane in range(GROUP)]
            with code.repeat(votes.terms // 2):
                multiply(code, sums, weights, True, lambda _: code.do("ldr", terms))
                code.advance(terms, 4)
            for (low,), (both,) in zip(sums[0::2], sums[1::2], strict=True):
                high = code.do(
                    "add_asr", code.do("ldr", totals, n=4), code.do("sub", both, low), n=PACKED_BITS
                )
                code.store("str", low, totals)
                code.store("str", high, totals, 4)
                code.advance(totals, 8)
            code.advance(terms, -2 * votes.terms)
        code.advance(terms, 0 if shared else 2 * votes.terms)
    return code
