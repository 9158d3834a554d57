"""Operators that the compiler's passes make. No file holds one, and each has a meaning to check it by."""

from dataclasses import replace

import numpy as np

from ..geometry import windows
from ..ir import Op
from ..requantization import weighted_requantization
from .arithmetic import product_requantization
from .definition import ANY, DEFINITIONS, Evaluator, Role, centred, count_macs, operator
from .reductions import total_requantization

TABLE, ROUTING, APPEND = "TABLE", "ROUTING", "APPEND"
# Forms of a convolution or a dense layer, which keeps its kind.
PADDED, SHARED_VECTOR = "PADDED", "SHARED_VECTOR"
FROM_UINT8 = "FROM_UINT8"  # as PADDED, with an input whose values and zero point are 128 higher
PADDED_POOL = "PADDED_POOL"  # a form of MAX_POOL_2D
FROM_FLOAT, RESIDUAL = "FROM_FLOAT", "RESIDUAL"  # with the QUANTIZE before it; with the ADD or SUB after it
CHAINS = (FROM_FLOAT, RESIDUAL)  # these are the sum of their parts
FUSED_PADDING = "fused_padding"  # an option: (top, left), once a PAD has been taken into the layer
FUSED_PARTS = "parts"  # an option: the products, or the chain, that one operator stands for

_WEIGHTED = (Role.DATA, Role.CONSTANT, Role.OPTIONAL)


@operator(
    TABLE,
    types=dict.fromkeys(("int8", "uint8"), ANY),
    roles=(Role.DATA, Role.CONSTANT),
    quantized=False,
    keeps_points=True,
)
def table(op: Op) -> Evaluator:
    """The table is indexed by the input's bit pattern."""
    return lambda x, _: op.input(1).values.take(x.view(np.uint8))


@operator(APPEND, types=ANY, roles=(Role.DATA, Role.DATA, Role.UNUSED), outputs=0, quantized=False)
def append(op: Op) -> Evaluator:
    """A variable drops its oldest values and takes the second input at its end.

    A third input is a variable for the compiled code alone, which then keeps the first in a ring.
    """

    def run(window: np.ndarray, new: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        values = np.concatenate([window.ravel()[new.size :], new.ravel()])
        window[...] = values.reshape(window.shape)
        return []

    return run


def _macs_of_kind(op: Op) -> int:
    return DEFINITIONS[op.kind].macs(op)


@operator(PADDED, types=("int8", "int16", "float32"), roles=_WEIGHTED, macs=_macs_of_kind)
@operator(FROM_UINT8, types={"uint8": ("int8",)}, roles=_WEIGHTED, macs=_macs_of_kind)
@operator(PADDED_POOL, types=("int8",))
def padded(op: Op) -> Evaluator:
    """Windows start (top, left) before the input. Outside it they find the zero point, or a pool nothing."""
    outside = -128 if op.form == PADDED_POOL else op.input().zero_point
    source, (top, left) = op.input(), op.options[FUSED_PADDING]
    height, width = (
        (outputs - 1) * axis.stride + axis.span
        for outputs, axis in zip(op.output.shape[1:3], windows(op), strict=True)
    )
    canvas = replace(source, shape=(source.shape[0], height, width, source.shape[3]))
    plain = replace(op, inputs=[canvas, *op.inputs[1:]], options=op.options | {"padding": "VALID"})
    convolve = DEFINITIONS[op.kind].prepare(plain)

    def run(x: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        margins = [(0, 0), (0, 0), (top, height), (left, width), (0, 0)]
        return convolve(np.pad(x, margins, constant_values=outside)[:, :, :height, :width], *operands)

    return run


@operator(SHARED_VECTOR, types=("int8",), roles=(*_WEIGHTED, Role.OTHER), macs=_macs_of_kind)
def shared_vector(op: Op) -> Evaluator:
    """A dense layer on each point's features, followed by the one vector that is the fourth input."""
    (points, _), weights = op.input().shape, op.input(1)
    matrix = weights.values.reshape(len(weights.values), -1)
    operands = [replace(op.input(), shape=(points, matrix.shape[1]))]
    operands.append(replace(weights, shape=matrix.shape, data=matrix))
    dense = DEFINITIONS["FULLY_CONNECTED"].prepare(
        Op("FULLY_CONNECTED", [*operands, op.optional_input(2)], op.outputs, op.options)
    )

    def run(x: np.ndarray, w: np.ndarray, _bias: np.ndarray, vector: np.ndarray) -> np.ndarray:
        repeated = np.repeat(vector.reshape(len(vector), 1, -1), points, axis=1)
        return dense(np.concatenate([x, repeated], axis=2), w)

    return run


def _macs_of_parts(op: Op) -> int:
    return sum(map(count_macs, op.options[FUSED_PARTS]))


@operator(FROM_FLOAT, types={"float32": ("int8",)}, roles=_WEIGHTED, macs=_macs_of_parts)
@operator(
    RESIDUAL,
    types=dict.fromkeys(("int8", "uint8"), ("int8",)),
    roles=(*_WEIGHTED, Role.OTHER),
    macs=_macs_of_parts,
)
def chain(op: Op) -> Evaluator:
    """A fourth input is the other operand of the ADD or SUB."""
    steps = [(part, DEFINITIONS[part.form].prepare(part)) for part in op.options[FUSED_PARTS]]

    def run(*operands: np.ndarray | None) -> np.ndarray | None:
        values = dict(zip(op.inputs, operands, strict=True))
        for part, step in steps:
            result = step(*map(values.get, part.inputs))
            values[part.output] = result.astype(part.output.dtype).reshape(-1, *part.output.shape)
        return values[op.output]

    return run


@operator(ROUTING, types=("int8",), variadic=True, macs=_macs_of_parts)
def routing(op: Op) -> Evaluator:
    """A round of dynamic routing, on the capsules and, after the first round, the outputs so far.

    The options hold the operators that it replaces, which give each step its scales.
    """
    gather, (across, along) = op.options[FUSED_PARTS][-1], op.options["strides"]
    classes, _, size = gather.input(1).shape
    weights = gather.input(1).values.reshape(classes, op.options["depth"], -1, size).astype(np.int64)
    component, capsule = np.indices(weights.shape[1:3])
    finish = weighted_requantization(gather)

    def run(capsules: np.ndarray, outputs: np.ndarray | None = None) -> np.ndarray:
        terms = centred(capsules.reshape(len(capsules), 1, -1), op.input())
        terms = terms[..., capsule * across + component * along]  # [sample, class, component, capsule]
        if outputs is not None:
            terms = _weighted_terms(op.options["coupling"], weights, terms, outputs)
        return finish((terms[..., None] * weights).sum(axis=(2, 3))).reshape(-1, *op.output.shape)

    return run


def _weighted_terms(
    steps: list[Op], weights: np.ndarray, terms: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    agreement, product, total, softmax, weighting = steps
    classes, depth, count, size = weights.shape
    so_far = centred(outputs.reshape(-1, classes, size), agreement.input())
    sums = np.einsum("bcs,cdns->bcdn", so_far, weights).reshape(-1, classes, depth * count)
    wanted = centred(weighted_requantization(agreement)(sums), agreement.output)
    products = product_requantization(product)(wanted.reshape(-1, classes, depth, count) * terms)
    logits = total_requantization(total)(centred(products, total.input()).sum(axis=2))
    couplings = DEFINITIONS["SOFTMAX"].prepare(softmax)(logits.swapaxes(1, 2).astype(np.int8))
    shares = centred(couplings, softmax.output).swapaxes(1, 2)[:, :, None]
    return centred(product_requantization(weighting)(shares * terms), weighting.output)
