"""Which generated kernels take which operators."""

from collections.abc import Callable

from ....convert.graph.ir import Op
from ...layer import Variant
from ...targets.target import Target
from .kernels.bilinear import bilinear_variants
from .kernels.binary import byte_product, byte_sum, float_arithmetic
from .kernels.broadcasts import Operands
from .kernels.convolution import convolution_variants, takes_convolution
from .kernels.pooling import pooling_variants, takes_pooling
from .kernels.quantize import quantize_variants
from .kernels.reduction import reduction_variants
from .kernels.shared_vector import shared_vector_variants, takes_shared_vector
from .kernels.stepwise import halfword_sum, stepwise_product, stepwise_sum


def binary_variants(op: Op, target: Target) -> list[Variant]:
    dtype, operands = op.output.dtype.name, Operands.of(op)
    if operands is None or dtype not in ("int8", "int16", "float32"):
        return []
    if dtype == "float32":
        return float_arithmetic(operands).variants(target)
    if op.kind == "MUL":
        kernel = byte_product(operands) if dtype == "int8" else None
        return (kernel or stepwise_product(operands)).variants(target)
    kernel = byte_sum(operands) if dtype == "int8" else halfword_sum(operands)
    return (kernel or stepwise_sum(operands)).variants(target)


FAMILIES: dict[str, tuple[Callable[[Op, Target], list[Variant]], ...]] = {
    "CONV_2D": (convolution_variants, shared_vector_variants),
    "FULLY_CONNECTED": (convolution_variants, shared_vector_variants),
    "QUANTIZE": (quantize_variants,),
    "RESIZE_BILINEAR": (bilinear_variants,),
    "DEPTHWISE_CONV_2D": (convolution_variants,),
    **dict.fromkeys(("ADD", "SUB", "MUL"), (binary_variants,)),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), (pooling_variants,)),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX"), (reduction_variants,)),
}


def variants(op: Op, target: Target) -> list[Variant]:
    """Empty where no kernel can be proven exact for the operator."""
    return [variant for family in FAMILIES.get(op.kind, ()) for variant in family(op, target)]


def takes(op: Op) -> bool:
    """Whether a layer that a pass has fused is within the kernels' limits. This generates nothing."""
    if op.kind == "MAX_POOL_2D":
        return takes_pooling(op)
    return takes_convolution(op) or takes_shared_vector(op)
