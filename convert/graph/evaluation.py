"""One operator on given arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from .ir import Graph, Op, Tensor
from .operators.definition import definition_of

Operands = Sequence[np.ndarray | None]


class ShapeError(ValueError):
    """An operator's result does not have the shape that the model states."""


def prepare(op: Op) -> Callable[[Operands], list[np.ndarray]]:
    """The operator as a function of arrays that each have a leading axis of samples."""
    with np.errstate(all="ignore"):
        evaluator = definition_of(op).prepare(op)

    def run(operands: Operands) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # infinities and NaNs are values like any other
            results = evaluator(*operands)
            results = results if isinstance(results, list) else [results]
            return [_conform(result, tensor) for result, tensor in zip(results, op.outputs, strict=True)]

    return run


def prepare_graph(graph: Graph) -> Callable[[dict[Tensor, np.ndarray]], dict[Tensor, np.ndarray]]:
    """A graph without state, as a function from the values of its inputs to those of all its tensors."""
    evaluators = [(op, prepare(op)) for op in graph.ops]
    constants = {t: t.values.reshape(1, *t.shape) for t in graph.tensors() if t.is_constant}

    def run(inputs: dict[Tensor, np.ndarray]) -> dict[Tensor, np.ndarray]:
        values = constants | inputs
        for op, evaluator in evaluators:
            values.update(zip(op.outputs, evaluator([t and values[t] for t in op.inputs]), strict=True))
        return values

    return run


def evaluate(op: Op, operands: Operands = ()) -> list[np.ndarray]:
    """One sample. An operand that is None or left off takes the constant or initial value of its tensor."""
    given = [*operands, *[None] * (len(op.inputs) - len(operands))]
    samples = [
        np.array(tensor.initial_value if x is None else x).reshape(1, *tensor.shape) if tensor else None
        for tensor, x in zip(op.inputs, given, strict=True)
    ]
    return [result[0, ...] for result in prepare(op)(samples)]


def _conform(result: np.ndarray, tensor: Tensor) -> np.ndarray:
    shape = result.shape[1:]
    if shape == tensor.shape:
        return result.astype(tensor.dtype, copy=False)
    if [size for size in shape if size != 1] != [size for size in tensor.shape if size != 1]:
        raise ShapeError(f"they give {list(shape)}, and the model states {list(tensor.shape)}")
    return result.astype(tensor.dtype, copy=False).reshape(len(result), *tensor.shape)
