"""Cycles that the core itself takes over a run of blocks: issue, and mispredicted branches."""

from collections.abc import Sequence

import numpy as np

from ....firmware_gen.targets.pipeline import MISPREDICT_CYCLES, Pipeline, Timing, Unit
from .decode import PC, Instruction

LEAD_IN = 6  # instructions of the block before that can still hold this one up
LATE_FLAGS_DISTANCE = 5  # a branch this soon after its comparison learns of a miss later
LATE_FLAGS_CYCLES = 2
_WEAKLY_NOT_TAKEN, _STRONGLY_TAKEN = 1, 3


class Core:
    """Blocks are numbered in the order in which they are added."""

    def __init__(self) -> None:
        self._timings: list[list[Timing]] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._penalties: list[int] = []  # of a misprediction; 0 for a block that ends in no decision
        self._edges: dict[int, float] = {}
        self._predictors: dict[int, int] = {}

    def add(self, start: int, end: int, block: Sequence[Instruction]) -> None:
        self._timings.append([instruction.timing for instruction in block])
        self._starts.append(start)
        self._ends.append(end)
        last = block[-1] if block else None
        decides = last and last.is_conditional and (last.timing.unit is Unit.BRANCH or PC in last.writes)
        late = any(instruction.sets_flags for instruction in block[-1 - LATE_FLAGS_DISTANCE :])
        self._penalties.append(MISPREDICT_CYCLES + late * LATE_FLAGS_CYCLES if decides else 0)

    def issue_cycles(self, before: int, blocks: np.ndarray) -> float:
        """Of `blocks`, run in turn after block `before`."""
        edges = np.concatenate(([before], blocks[:-1])) << 32 | blocks
        distinct, counts = np.unique(edges, return_counts=True)
        return sum(
            self._edge(edge) * count for edge, count in zip(distinct.tolist(), counts.tolist(), strict=True)
        )

    def branch_cycles(self, blocks: list[int]) -> int:
        """Of the decision at the end of each block but the last. A branch has a two-bit counter."""
        starts, ends, penalties, predictors = self._starts, self._ends, self._penalties, self._predictors
        cycles = 0
        for block, following in zip(blocks, blocks[1:], strict=False):  # noqa: RUF007 (twice as fast)
            if penalty := penalties[block]:
                end = ends[block]
                state = predictors.get(end, _WEAKLY_NOT_TAKEN)
                taken = starts[following] != end
                if state != (_STRONGLY_TAKEN if taken else 0):
                    predictors[end] = state + 1 if taken else state - 1
                    cycles += penalty * (taken != (state > _WEAKLY_NOT_TAKEN))
        return cycles

    def _edge(self, edge: int) -> float:
        if edge not in self._edges:
            pipeline = Pipeline()
            for timing in self._timings[edge >> 32][-LEAD_IN:]:
                pipeline.issue(timing)
            start = pipeline.elapsed
            for timing in self._timings[edge & 0xFFFFFFFF]:
                pipeline.issue(timing)
            self._edges[edge] = pipeline.elapsed - start
        return self._edges[edge]
