"""Which generated kernels take which operators."""

from collections.abc import Callable

from ....convert.graph.ir import Op
from ...layer import Variant
from ...targets.target import Target
from .kernels.binary import Operands, byte_product, byte_sum
from .kernels.convolution import convolution_variants, takes_convolution
from .kernels.pooling import pooling_variants, takes_pooling
from .kernels.quantize import quantize_variants
from .kernels.reduction import reduction_variants
from .kernels.shared_vector import shared_vector_variants, takes_shared_vector
from .kernels.wide_elementwise import wide_product, wide_sum


def binary_variants(op: Op, target: Target) -> list[Variant]:
    by_type = {"int8": (byte_sum, byte_product), "int16": (wide_sum, wide_product)}
    if op.output.dtype.name not in by_type or (operands := Operands.of(op)) is None:
        return []
    add, multiply = by_type[op.output.dtype.name]
    kernel = multiply(operands) if op.kind == "MUL" else add(operands)
    return kernel.variants(target) if kernel else []


FAMILIES: dict[str, tuple[Callable[[Op, Target], list[Variant]], ...]] = {
    "CONV_2D": (convolution_variants, shared_vector_variants),
    "FULLY_CONNECTED": (convolution_variants, shared_vector_variants),
    "QUANTIZE": (quantize_variants,),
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
