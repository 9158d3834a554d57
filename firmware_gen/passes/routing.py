"""Finds rounds of dynamic routing that never form their votes, and makes each one operator.

With weights W [class, term, lane], capsules u and the outputs so far v, a round is
    couplings = softmax over the classes of (the sum over a capsule's terms of (v Wᵀ) u)
    result = (couplings u) W
Reshapes and transposes between the steps are followed by where each element comes from.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.definition import reduced_axes
from ...convert.graph.requantization import weights_zero_point
from ..operators.routing import Coupling, Round
from .tracing import Origin, places_in, trace


def fuse_routing(graph: Graph) -> Graph:
    producers = graph.producers()
    products = [op for op in graph.ops if _is_product(op)]
    coupled = {op: found for op in products if (found := _coupled_round(op, producers))}
    if not coupled:
        return graph

    fused: dict[Op, Op] = {}
    for weights, votes in {op.input(1): found.weights for op, found in coupled.items()}.items():
        rounds = (coupled.get(op) or _even_round(op, votes) for op in products if op.input(1) is weights)
        for number, found in enumerate(filter(None, rounds)):
            fused[found.gather] = replace(found, backwards=number % 2 == 1).as_operator()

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


def _even_round(gather: Op, votes: np.ndarray) -> Round | None:
    """The first round, whose couplings are all alike, so that the classes share one row."""
    if gather.option("adj_y") or gather.input().size != gather.input(1).shape[1]:
        return None
    return Round(votes, gather, gather.input(), (1, votes.shape[2]), None)


def _coupled_round(gather: Op, producers: Mapping[Tensor, Op]) -> Round | None:
    """Walks back from the last product. Every array of places is [class, component, capsule]."""
    classes, terms, size = gather.input(1).shape
    if gather.option("adj_y") or gather.input().size != classes * terms:
        return None

    # The capsules, each times its coupling with each class.
    weighted = trace(gather.input(), np.arange(classes * terms), producers)
    if not (weighting := weighted.made_by("MUL")):
        return None
    shares, capsules = _factors(weighting, weighted.places, "SOFTMAX", producers)
    softmax = shares.made_by("SOFTMAX")
    if not softmax or softmax.input().dtype != np.int8 or softmax.output.zero_point != -128:
        return None
    count = softmax.output.size // classes
    if softmax.output.shape[-1] != classes or terms % count:
        return None
    depth = terms // count
    of_class, component, capsule = np.indices((classes, depth, count)).reshape(3, -1)
    if not np.array_equal(shares.places, capsule * classes + of_class):
        return None
    for across, along in ((depth, 1), (1, count)):
        if np.array_equal(capsules.places, capsule * across + component * along):
            break
    else:
        return None

    # The logits: the same capsules, each dotted with what each class's output wants of it.
    logits = trace(softmax.input(), shares.places, producers)
    if not (total := logits.made_by("SUM")) or total.input().size != total.output.size * depth:
        return None
    products = trace(total.input(), _summed_places(total)[logits.places, component], producers)
    if not (product := products.made_by("MUL")):
        return None
    wanted, same_capsules = _factors(product, products.places, "BATCH_MATMUL", producers)
    if not wanted.is_all_in_order() or not _same_capsules(capsules, same_capsules):
        return None

    # What is wanted: the outputs so far, sent back through the same weights.
    agreement = wanted.made_by("BATCH_MATMUL")
    if not agreement or not _is_product(agreement) or agreement.input(1) is not gather.input(1):
        return None
    if not agreement.option("adj_y") or agreement.input().size != classes * size:
        return None

    coupling = Coupling.prove(agreement, product, total, softmax, weighting)
    votes = gather.input(1).values.reshape(classes, depth, count, size)
    return coupling and Round(votes, gather, capsules.tensor, (across, along), coupling)


def _same_capsules(a: Origin, b: Origin) -> bool:
    usable = not a.tensor.is_constant and not a.tensor.is_variable
    return usable and a.tensor is b.tensor and np.array_equal(a.places, b.places)


def _factors(product: Op, places: np.ndarray, first: str, producers: Mapping[Tensor, Op]) -> list[Origin]:
    """The two factors of some elements of a MUL, beginning with one that a `first` makes."""
    factors = [
        trace(factor, np.broadcast_to(places_in(factor), product.output.shape).ravel()[places], producers)
        for factor in (product.input(0), product.input(1))
    ]
    return factors if factors[0].made_by(first) else factors[::-1]


def _summed_places(total: Op) -> np.ndarray:
    """[output, addend]"""
    axes = reduced_axes(total)
    return np.moveaxis(places_in(total.input()), axes, range(-len(axes), 0)).reshape(total.output.size, -1)
