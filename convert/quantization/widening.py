"""Chooses the tensors to hold in 16 bits: those through which the output loses most for what they cost."""

from dataclasses import replace

import numpy as np

from ..building import FLOAT32, INT8
from ..graph.ir import Op, Tensor
from ..graph.operators.definition import count_macs
from ..samples import pixel_range
from .calibration import Calibration, Calibrator, compared_rows
from .losses import Change, output_losses, rounding_to
from .plan import compared_tensors, scale_owners

GOOD_DB = 20.0
_WORTHWHILE_DB = 1.0
_BISECTIONS = 5
_CYCLES_A_VALUE = 8  # what 16 bits add, roughly, beside one cycle for each two products


def widened(calibrator: Calibrator, narrow: Calibration, was_poor: bool) -> Calibration:
    """The outputs that lose their small values and, if the model was poor, the fewest that make it good.

    Where no choice does, those that give nearly all that 16 bits can give.
    """
    groups = _Groups(calibrator)
    close = calibrator.agreement(narrow)
    needed = [groups.owners[tensor] for tensor in calibrator.plan.outputs if tensor.name in close.drowned]
    best = calibrator.build(groups.closed(needed)) if needed else narrow
    close = calibrator.agreement(best) if needed else close
    if not was_poor or close.signal_db >= GOOD_DB or close.within_rounding:
        return best
    order = groups.ranked(narrow)
    widest = calibrator.build(groups.closed(order))
    goal = min(GOOD_DB, calibrator.agreement(widest).signal_db - _WORTHWHILE_DB)
    if goal <= close.signal_db:  # the fault lies elsewhere, as in the weights
        return best
    best, too_few, enough = widest, 0, len(order)
    for _ in range(_BISECTIONS):
        if enough - too_few < 2:
            break
        count = max(round(((too_few**0.5 + enough**0.5) / 2) ** 2), too_few + 1)  # a few often do
        tried = calibrator.build(groups.closed([*needed, *order[:count]]))
        if calibrator.agreement(tried).signal_db >= goal:
            best, enough = tried, count
        else:
            too_few = count
    return best


class _Groups:
    """Tensors that share a scale are widened together. Each group goes by its first tensor."""

    def __init__(self, calibrator: Calibrator) -> None:
        self.calibrator = calibrator
        plan = calibrator.plan
        self.owners = scale_owners(plan)
        pixels = plan.inputs[0] if pixel_range(plan) else None  # they have 8 bits to begin with
        self.members: dict[Tensor, list[Tensor]] = {}
        for tensor, owner in self.owners.items():
            if owner in calibrator.peaks and owner is not pixels:
                self.members.setdefault(owner, []).append(tensor)
        self.touching: dict[Tensor, set[Op]] = {owner: set() for owner in self.members}
        for op in plan.ops:
            for tensor in filter(None, (*op.inputs, *op.outputs)):
                self.touching.get(self.owners[tensor], set()).add(op)
        self.edges = {self.owners[tensor] for tensor in (*plan.inputs, *plan.outputs)}

    def closed(self, chosen: list[Tensor]) -> set[Tensor]:
        """With those that only wide operators touch, which are cheaper wide. Inputs and outputs stay."""
        wide_ops = {op for owner in chosen for op in self.touching[owner]}
        return {*chosen, *(x for x, ops in self.touching.items() if ops <= wide_ops and x not in self.edges)}

    def ranked(self, narrow: Calibration) -> list[Tensor]:
        losses, wide_ops, order = dict(zip(self.members, self._losses(narrow), strict=True)), set[Op](), []
        costs = {op: _cost(op) for op in self.calibrator.plan.ops}
        while losses:
            owner = max(
                losses, key=lambda x: losses[x] / (1 + sum(costs[op] for op in self.touching[x] - wide_ops))
            )
            order.append(owner)
            wide_ops |= self.touching[owner]
            del losses[owner]
        return order

    def _losses(self, narrow: Calibration) -> np.ndarray:
        changes = []
        for owner, members in self.members.items():
            levels = narrow.scales[owner]
            rounding = rounding_to(float(levels.scales[0]), int(levels.zero_points[0]), INT8)
            changes.append(Change({x: rounding for x in members if x.dtype == FLOAT32}))
        graph = self.calibrator.graph
        tensors, are_scores = compared_tensors(graph)
        return output_losses(
            replace(graph, outputs=tensors),
            changes,
            self.calibrator.trial,
            lambda results: compared_rows(results, are_scores),
        )


def _cost(op: Op) -> float:
    return count_macs(op) / 2 + _CYCLES_A_VALUE * sum(tensor.size for tensor in op.outputs)
