"""Finds rounds of dynamic routing that never form their votes, and makes each one operator.

With weights W [class, term, lane], capsules u and the outputs so far v, a round is
    couplings = softmax over the classes of (the sum over a capsule's terms of (v Wᵀ) u)
    result = (couplings u) W
Reshapes and transposes between the steps are followed by where each element comes from.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.reductions import reduced_axes
from ...convert.graph.requantization import weights_zero_point
from ..kernels.routing import Votes
from ..layer import FUSED_PARTS
from ..operators.routing import KIND, Coupling, Round
from .addressing import keeps_values

MOST_DEPTH, MOST_LANES = 32, 256  # keeps unrolled loops short, and weights within the reach of a load


@dataclass(frozen=True)
class _Origin:
    """`places` says where each of some elements lies in `tensor`, which `op` makes."""

    tensor: Tensor
    op: Op | None
    places: np.ndarray

    def is_all_in_order(self) -> bool:
        return np.array_equal(self.places.ravel(), np.arange(self.tensor.size))

    def made_by(self, kind: str) -> Op | None:
        return self.op if self.op and self.op.kind == kind and not self.op.has_state else None


def fuse_routing(graph: Graph) -> Graph:
    producers = graph.producers()
    fused = {op: found for op in graph.ops if _is_product(op) and (found := _round(op, producers))}
    layouts = {op.input(1): new.options["round"].votes for op, new in fused.items()}
    for op in graph.ops:
        if op not in fused and _is_product(op) and (votes := layouts.get(op.input(1))):
            fused |= _even_round(op, votes)
    if not fused:
        return graph
    for weights in layouts:
        for op in [op for op in graph.ops if op in fused and op.input(1) is weights][1::2]:
            fused[op].options["round"] = replace(fused[op].options["round"], backwards=True)

    def with_rounds(rounds: Mapping[Op, Op]) -> Graph:
        return remove_unused(replace(graph, ops=[rounds.get(op, op) for op in graph.ops]))

    still_read = set(with_rounds(fused).tensors())  # such weights would be stored twice
    return with_rounds({op: new for op, new in fused.items() if op.input(1) not in still_read})


def _is_product(op: Op) -> bool:
    """One row for each class, times that class's constant matrix."""
    if op.kind != "BATCH_MATMUL" or op.has_state or op.output.dtype != np.int8 or op.input().is_constant:
        return False
    weights = op.input(1)
    plain = weights.is_constant and len(weights.shape) == 3 and not weights_zero_point(op)
    one_scale = weights.quantization is not None and weights.quantization.scales.size == 1
    return plain and one_scale and op.output.size == weights.shape[0] * op.output.shape[-1]


def _even_round(gather: Op, votes: Votes) -> dict[Op, Op]:
    """The first round, whose couplings are all alike, so that the classes share one row."""
    if gather.option("adj_y") or gather.input().size != votes.capsules * votes.depth:
        return {}
    options = {"round": Round(votes, gather, (1, votes.capsules), None), FUSED_PARTS: [gather]}
    return {gather: Op(KIND, [gather.input()], gather.outputs, options, gather.name)}


def _round(gather: Op, producers: Mapping[Tensor, Op]) -> Op | None:
    """Walks back from the last product. Every array of places is [class, component, capsule]."""
    classes, terms, size = gather.input(1).shape
    if gather.option("adj_y") or gather.input().size != classes * terms or size > MOST_LANES:
        return None
    weighted = _trace(gather.input(), np.arange(classes * terms), producers)
    if not (weighting := weighted.made_by("MUL")):
        return None
    shares, capsules = _factors(weighting, weighted.places, "SOFTMAX", producers)
    softmax = shares.made_by("SOFTMAX")
    if not softmax or softmax.input().dtype != np.int8 or softmax.output.zero_point != -128:
        return None
    count = softmax.output.size // classes
    if softmax.output.shape[-1] != classes or terms % count or terms // count > MOST_DEPTH:
        return None
    depth = terms // count
    of_class, component, capsule = np.indices((classes, depth, count)).reshape(3, -1)
    if not np.array_equal(shares.places, capsule * classes + of_class):
        return None

    logits = _trace(softmax.input(), shares.places, producers)
    if not (total := logits.made_by("SUM")) or total.input().size != total.output.size * depth:
        return None
    products = _trace(total.input(), _summed_places(total)[logits.places, component], producers)
    if not (product := products.made_by("MUL")):
        return None
    wanted, same_capsules = _factors(product, products.places, "BATCH_MATMUL", producers)
    agreement = wanted.made_by("BATCH_MATMUL")
    if not agreement or not _is_product(agreement) or not wanted.is_all_in_order():
        return None
    if agreement.input(1) is not gather.input(1) or not agreement.option("adj_y"):
        return None
    if agreement.input().size != classes * size or not _same_capsules(capsules, same_capsules):
        return None

    layouts = [
        s
        for s in ((depth, 1), (1, count))
        if np.array_equal(capsules.places, capsule * s[0] + component * s[1])
    ]
    coupling = Coupling.prove(agreement, product, total, softmax, weighting) if layouts else None
    if coupling is None:
        return None
    votes = Votes(gather.input(1).values.reshape(classes, depth, count, size))
    options = {"round": Round(votes, gather, layouts[0], coupling), FUSED_PARTS: [agreement, gather]}
    return Op(KIND, [capsules.tensor, agreement.input()], gather.outputs, options, gather.name)


def _same_capsules(a: _Origin, b: _Origin) -> bool:
    usable = not a.tensor.is_constant and not a.tensor.is_variable
    return usable and a.tensor is b.tensor and np.array_equal(a.places, b.places)


def _trace(tensor: Tensor, places: np.ndarray, producers: Mapping[Tensor, Op]) -> _Origin:
    while (op := producers.get(tensor)) and op.kind in ("RESHAPE", "TRANSPOSE") and keeps_values(op):
        tensor = op.input()
        if op.kind == "TRANSPOSE":
            places = _places_in(tensor).transpose(op.input(1).values.ravel()).ravel()[places]
    return _Origin(tensor, op, places)


def _factors(product: Op, places: np.ndarray, first: str, producers: Mapping[Tensor, Op]) -> list[_Origin]:
    """The two factors of some elements of a MUL, beginning with one that a `first` makes."""
    factors = [
        _trace(factor, np.broadcast_to(_places_in(factor), product.output.shape).ravel()[places], producers)
        for factor in (product.input(0), product.input(1))
    ]
    return factors if factors[0].made_by(first) else factors[::-1]


def _summed_places(total: Op) -> np.ndarray:
    """[output, addend]"""
    axes = sorted(reduced_axes(total))
    return np.moveaxis(_places_in(total.input()), axes, range(-len(axes), 0)).reshape(total.output.size, -1)


def _places_in(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.size).reshape(tensor.shape)
