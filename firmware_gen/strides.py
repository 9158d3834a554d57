"""The loops over tensors that broadcast against each other."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """A loop, and how far each operand moves in one turn."""

    count: int
    strides: tuple[int, ...]


def broadcast_axes(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[Axis]:
    """The fewest loops over `shape`, outermost first, with the strides of operands that broadcast to it."""
    axes: list[Axis] = []
    steps = [1] * len(operands)
    for depth, count in enumerate(reversed(shape), 1):
        moves = [depth <= len(operand) and operand[-depth] > 1 for operand in operands]
        strides = tuple(step * moving for step, moving in zip(steps, moves, strict=True))
        steps = [step * count if moving else step for step, moving in zip(steps, moves, strict=True)]
        if axes and strides == tuple(stride * axes[0].count for stride in axes[0].strides):
            axes[0] = Axis(axes[0].count * count, axes[0].strides)
        elif count > 1:
            axes.insert(0, Axis(count, strides))
    return axes or [Axis(1, (1,) * len(operands))]
