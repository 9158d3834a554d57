"""A pointwise layer whose last taps read one vector at every point. Their sums seed the others, once."""

from dataclasses import replace

from .....convert.graph.ir import Op
from .....convert.graph.operators.fused import SHARED_VECTOR
from ....int8_layers import Axis, filter_weights, layer_scaling
from ....layer import Layer, Sweep, Variant, round_up
from ....targets.target import Target
from .convolution import Banded
from .crossed_products import PAIRS
from .dense import add_piece, word_taps
from .geometry import POINT, Convolution
from .products import pair_filters
from .staging import candidate_heights


def takes_shared_vector(op: Op) -> bool:
    weights = filter_weights(op)
    return bool(op.form == SHARED_VECTOR and pair_filters(weights, layer_scaling(op, weights), groups=1))


def shared_vector_variants(op: Op, target: Target) -> list[Variant]:
    """For the operators of `passes.points`, whose fourth input is the vector."""
    if op.form != SHARED_VECTOR:
        return []
    vector = op.input(3)
    weights, (points, depth) = filter_weights(op), op.input().shape
    if (filters := pair_filters(weights, layer_scaling(op, weights), groups=1)) is None:
        return []
    own = Convolution(op, Axis(points, points), POINT, weights[..., :depth], groups=1)
    seeding = add_piece(filters, round_up(vector.size), weights[..., depth:].size, target)

    def variant(height: int) -> Variant:
        banded = Banded(target, own, filters, height, seeds_in_scratch=True)

        def build() -> Layer:
            layer = Layer()
            seeds = layer.constant(filters.seeds(), "seeds")
            stream = filters.stream(word_taps(weights[..., depth:], 1), PAIRS, with_ends=False)
            arguments = f"{layer.read(vector)}, {layer.constant(stream, 'weights')}, {seeds}, {banded.seeds}"
            layer.add_code(f"if (band == 0) {layer.call(seeding)}({arguments});")
            return banded.build(layer)

        plain = banded.variant()
        return replace(
            plain,
            build=build,
            reads=plain.reads | {vector: Sweep(vector.size)},
            cycles=plain.cycles + int(seeding.cycles(target.core)),
            scratch_bytes=plain.scratch_bytes + filters.seeds().nbytes,
            keeps_scratch=True,
        )

    return [variant(height) for height in candidate_heights(points, is_column=True)]
