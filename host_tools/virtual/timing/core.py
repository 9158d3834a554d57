"""Cycles that the core itself takes over a run of blocks: issue, and mispredicted branches."""

from collections.abc import Sequence

import numpy as np

from ....firmware_gen.targets.pipeline import Core, Kind, Pipeline, Timing
from .decode import PC, Instruction

LEAD_IN = 24  # instructions before a block that can still hold it up
LATE_FLAGS_DISTANCE = 5  # a branch this soon after its comparison learns of a miss later
LATE_FLAGS_CYCLES = 2
_WEAKLY_NOT_TAKEN, _STRONGLY_TAKEN = 1, 3


class CoreCycles:
    """Blocks are numbered in the order in which they are added."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._timings: list[list[Timing]] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._penalties: list[int] = []  # of a misprediction; 0 for a block that ends in no decision
        self._loads_pc: list[bool] = []  # as POP does, which is never predicted
        self._edges: dict[int, float] = {}
        self._issues: dict[object, float] = {}
        self._predictors: dict[int, int] = {}

    def add(self, start: int, end: int, block: Sequence[Instruction]) -> None:
        self._timings.append([instruction.timing for instruction in block])
        self._starts.append(start)
        self._ends.append(end)
        last = block[-1] if block else None
        decides = last and last.is_conditional and (last.timing.kind is Kind.BRANCH or PC in last.writes)
        late = any(instruction.sets_flags for instruction in block[-1 - LATE_FLAGS_DISTANCE :])
        penalty = self._core.mispredict_cycles if decides else 0
        self._penalties.append(penalty and penalty + late * LATE_FLAGS_CYCLES)
        self._loads_pc.append(bool(last and PC in last.writes))

    def issue_cycles(self, before: int, blocks: np.ndarray) -> tuple[list[int], list[float]]:
        """Of `blocks`, run in turn after block `before`: blocks, which may repeat, and their cycles."""
        edges = np.concatenate(([before], blocks[:-1])) << 32 | blocks
        distinct, counts = np.unique(edges, return_counts=True)
        pairs = zip(distinct.tolist(), counts.tolist(), strict=True)
        return (distinct & 0xFFFFFFFF).tolist(), [self._edge(edge) * count for edge, count in pairs]

    def branch_cycles(self, blocks: list[int]) -> tuple[list[int], list[int]]:
        """The same, of the decision at the end of each block but the last. A branch has a two-bit counter."""
        starts, ends, penalties, predictors = self._starts, self._ends, self._penalties, self._predictors
        missed = []
        for block, following in zip(blocks, blocks[1:], strict=False):  # noqa: RUF007 (twice as fast)
            if penalties[block]:
                end = ends[block]
                state = predictors.get(end, _WEAKLY_NOT_TAKEN)
                taken = starts[following] != end
                if state != (_STRONGLY_TAKEN if taken else 0):
                    predictors[end] = state + 1 if taken else state - 1
                    if taken != (state > _WEAKLY_NOT_TAKEN):
                        missed.append(block)
        return missed, [penalties[block] for block in missed]

    def _edge(self, edge: int) -> float:
        if edge not in self._edges:
            before, block = edge >> 32, edge & 0xFFFFFFFF
            jumps = self._starts[block] != self._ends[before]
            cycles = self._core.taken_branch_cycles + self._loads_pc[before] * self._core.mispredict_cycles
            self._edges[edge] = self._issue(before, block) + jumps * cycles
        return self._edges[edge]

    def _issue(self, before: int, block: int) -> float:
        """A short loop is timed over several turns, since its pairs may shift from one turn to the next."""
        timings = self._timings[block]
        turns = 2 * (LEAD_IN // len(timings)) + 1 if before == block and timings else 1
        lead_in = (self._timings[before] * turns)[-LEAD_IN:]
        # Kernels have many equal blocks, and equal instructions share one Timing.
        key = (tuple(map(id, lead_in)), tuple(map(id, timings)), turns)
        if key not in self._issues:
            # Two accesses whose addresses the code does not relate meet in one bank half of the time.
            lucky, has_guessed = self._simulate(lead_in, timings * turns, unlucky=False)
            unlucky = self._simulate(lead_in, timings * turns, unlucky=True)[0] if has_guessed else lucky
            self._issues[key] = (lucky + unlucky) / 2 / turns
        return self._issues[key]

    def _simulate(self, lead_in: list[Timing], timings: list[Timing], unlucky: bool) -> tuple[float, bool]:
        pipeline = Pipeline(self._core, unlucky)
        for timing in lead_in:
            pipeline.issue(timing)
        start = pipeline.elapsed
        for timing in timings:
            pipeline.issue(timing)
        return pipeline.elapsed - start, pipeline.has_guessed
