"""TensorFlow 1's uint8 models as int8 ones with the bits of LiteRT's reference kernels.

Values and zero points both drop by 128, which changes no result. Weights lose their zero point, and
so need nine bits. The few operators that round differently in uint8 look at the option UNSIGNED.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from .ir import UNSIGNED, Graph, Op, Quantization, Tensor
from .operators.definition import DEFINITIONS
from .operators.weighted import WEIGHTED

_INT8, _INT16 = np.dtype(np.int8), np.dtype(np.int16)


def as_signed(graph: Graph) -> Graph:
    """The same object if uint8 is only at its edges. Inputs and outputs keep their types."""
    if not any(map(_computes_in_uint8, graph.ops)):
        return graph
    signed, readers = cache(_signed), graph.consumers()
    ops = [_flip(tensor, signed(tensor)) for tensor in graph.inputs if _is_unsigned(tensor)]
    for op in graph.ops:
        if op.kind == "CAST":  # it reads or writes the levels themselves
            ops += [op, *(_flip(tensor, signed(tensor)) for tensor in op.outputs if _is_unsigned(tensor))]
        else:
            inputs, outputs = [t and signed(t) for t in op.inputs], [signed(t) for t in op.outputs]
            new = replace(op, inputs=inputs, outputs=outputs)
            ops += [new] if inputs == op.inputs or op.kind.endswith("QUANTIZE") else _restated(op, new)
            for tensor in filter(_is_unsigned, op.outputs):
                if tensor in graph.outputs or any(reader.kind == "CAST" for reader in readers[tensor]):
                    ops.append(_flip(signed(tensor), tensor))
    return replace(graph, ops=ops)


def _is_unsigned(tensor: Tensor) -> bool:
    return (
        tensor.dtype == np.uint8 and tensor.quantization is not None and tensor.quantization.scales.size == 1
    )


def _computes_in_uint8(op: Op) -> bool:
    operands = [tensor for tensor in op.inputs if tensor]
    if op.kind not in DEFINITIONS or not any(_is_unsigned(t) and not t.is_constant for t in operands):
        return False
    if op.kind == "CONCATENATION":
        return any(_differs(tensor, op.output) for tensor in operands)
    results = DEFINITIONS[op.form].types.get("uint8", ())
    return not op.subgraphs and any(tensor.dtype.name not in results for tensor in op.outputs)


def _differs(a: Tensor, b: Tensor) -> bool:
    return (a.scale, a.zero_point) != (b.scale, b.zero_point)


def _signed(tensor: Tensor) -> Tensor:
    if not _is_unsigned(tensor):
        return tensor
    data = None if tensor.data is None else np.asarray(tensor.data ^ np.uint8(0x80)).view(np.int8)
    levels = Quantization.per_tensor(tensor.scale, tensor.zero_point - 128)
    return replace(tensor, dtype=_INT8, quantization=levels, data=data)


def _flip(source: Tensor, target: Tensor) -> Op:
    return Op("QUANTIZE", [source], [target], name=f"{source.name} as {target.dtype}")


def _restated(original: Op, op: Op) -> list[Op]:
    """`op` is `original` with int8 tensors."""
    op, weights = replace(op, options=op.options | {UNSIGNED: True}), original.optional_input(1)
    if op.kind in WEIGHTED and weights and weights.is_constant and _is_unsigned(weights):
        steps = weights.values.astype(np.int16) - np.int16(weights.zero_point)
        op.inputs[1] = Tensor(
            weights.name, weights.shape, _INT16, Quantization.per_tensor(weights.scale), steps
        )
    if op.kind != "CONCATENATION" or len(op.outputs) != 1:
        return [op]
    rescaled = {
        t: replace(t, quantization=op.output.quantization, data=None)
        for t in op.inputs
        if t and _differs(t, op.output)
    }
    rescalings = [Op("QUANTIZE", [old], [new], {UNSIGNED: True}, op.name) for old, new in rescaled.items()]
    return [*rescalings, replace(op, inputs=[t and rescaled.get(t, t) for t in op.inputs])]
