"""Fits a model to a budget: a smaller picture, rounds of pruning, and training in between."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...common.console import note
from ..graph.ir import Graph
from ..quantization.calibration import with_ranges
from ..rewrites.pipeline import prepare_for_int8
from ..training.lessons import MANY_SAMPLES
from .prices import Cycles, rough_ranges
from .pruning import Pruning
from .school import School, usual_rate
from .surgery import resized

_KEPT_A_ROUND = 0.8
_MOST_ROUNDS = 6
_TRIAL_SHARE = 0.03  # of the steps, for each size of picture
_ROUNDS_SHARE = 0.2  # for all the rounds but the last
_LEAST_STEPS = 20
_RATE = 0.3
_OBSERVED_SAMPLES = 512
_OBSERVED_BYTES = 128 << 20
_CORRECTIONS = 4
_MARGIN = 0.005  # trained weights can get slightly slower kernels


@dataclass(frozen=True)
class Budget:
    """`limits` and what `measure` gives are time, RAM and flash. A limit may be infinite."""

    limits: np.ndarray
    measure: Callable[[Graph], np.ndarray]  # of a quantized graph
    cycles: Cycles

    def goal(self, use: np.ndarray) -> np.ndarray:
        """The share of each that may remain. A build fills the RAM that it may, so RAM has no margin."""
        shares = self.limits / use
        return np.where([False, shares[1] >= 1, False], np.inf, (1 - _MARGIN) * shares)

    def is_met(self, use: np.ndarray) -> bool:
        return bool((self.goal(use) >= 1).all())


@dataclass(frozen=True)
class Stage:
    name: str
    graph: Graph  # in float
    use: np.ndarray
    school: School


def shrink(start: Stage, budget: Budget, steps: int, report: Callable[[Stage], object]) -> Stage:
    """It meets the budget, unless nothing more can be removed. `report` is given each stage on the way."""
    stage = _best_size(start, budget, max(round(_TRIAL_SHARE * steps), _LEAST_STEPS))
    least = min(budget.goal(stage.use).min(), 1)
    rounds = int(np.clip(math.ceil(math.log(least) / math.log(_KEPT_A_ROUND)), 1, _MOST_ROUNDS))
    for number in range(1, rounds):
        goal = budget.goal(stage.use) ** (1 / (rounds - number + 1))
        pruning = _pruning(stage, budget)
        if (kept := pruning.kept_for(goal)).all():
            break
        graph, few = pruning.graph(kept), max(round(_ROUNDS_SHARE * steps / (rounds - 1)), _LEAST_STEPS)
        graph, _ = stage.school.train(
            f"Round {number} of {rounds}", graph, few, recovery_rate(stage.school, steps)
        )
        report(stage := measured(f"Round {number} of {rounds}", graph, stage.school, budget))
    return last_round(
        f"Round {rounds} of {rounds}", stage, budget, round(steps * (1 - _ROUNDS_SHARE * (rounds > 1)))
    )


def last_round(name: str, stage: Stage, budget: Budget, steps: int, gently: bool = False) -> Stage:
    cut = _fitted(stage, budget)
    graph, _ = stage.school.train(
        name, cut.graph, steps, recovery_rate(stage.school, steps) / (10 if gently else 1)
    )
    return Stage(name, graph, cut.use, stage.school)


def measured(name: str, graph: Graph, school: School, budget: Budget) -> Stage:
    ready = prepare_for_int8(graph)
    quantized = with_ranges(ready, rough_ranges(ready, school.typical(8))).quantized.graph
    return Stage(name, graph, budget.measure(quantized), school)


def recovery_rate(school: School, steps: int) -> float:
    """Few samples cannot teach again what large steps make the model forget."""
    return usual_rate(steps, _RATE * min(len(school.lesson.trained) / MANY_SAMPLES, 1) ** 0.5)


def _pruning(stage: Stage, budget: Budget) -> Pruning:
    count = min(_OBSERVED_SAMPLES, _OBSERVED_BYTES // sum(tensor.nbytes for tensor in stage.graph.inputs))
    return Pruning(stage.graph, stage.school.typical(max(count, 1)), budget.cycles)


def _fitted(stage: Stage, budget: Budget) -> Stage:
    """Prices are estimates, so the goal is corrected by measurements. The closest fit wins."""
    if budget.is_met(stage.use):
        return stage
    pruning, goal = _pruning(stage, budget), budget.goal(stage.use)
    last, seen, fitting = stage, set(), []
    while (kept := pruning.kept_for(goal)).tobytes() not in seen and (
        len(seen) <= _CORRECTIONS or not fitting
    ):
        seen.add(kept.tobytes())
        last = measured(stage.name, pruning.graph(kept), stage.school, budget)
        fitting += [last] * budget.is_met(last.use)
        corrected = pruning.shares_of(kept) * budget.goal(last.use)
        goal = np.where(np.isinf(corrected), goal, corrected) if fitting else np.minimum(goal, corrected)
    return min(fitting, key=lambda each: budget.goal(each.use).min(), default=last)


def _best_size(start: Stage, budget: Budget, steps: int) -> Stage:
    """Each size of picture is pruned at one go and trained briefly. Flash does not depend on it."""
    shape, area = start.graph.inputs[0].shape, float(budget.goal(start.use)[:2].min())
    if not start.school.lesson.are_pictures or area >= 1:
        return start
    unit = 8 if min(shape[1:3]) >= 64 else 4
    sides = [max(area, 1 / 9) ** power for power in (1 / 4, 1 / 2)]
    sizes = dict.fromkeys(
        tuple(max(round(size * side / unit), 1) * unit for size in shape[1:3]) for side in sides
    )
    graphs = filter(None, (resized(start.graph, *size) for size in sizes if size < shape[1:3]))
    best, least = start, None
    for graph in graphs:
        least = least or _trial_loss(start, budget, steps)
        school = replace(start.school, lesson=start.school.lesson.for_input_of(graph))
        stage = measured("Smaller picture", graph, school, budget)
        if (loss := _trial_loss(stage, budget, steps)) > least:
            break
        best, least = stage, loss
    return best


def _trial_loss(stage: Stage, budget: Budget, steps: int) -> float:
    """Infinite where the budget is out of reach at this size."""
    graph, goal, size = (
        stage.graph,
        budget.goal(stage.use),
        "x".join(map(str, stage.graph.inputs[0].shape[2:0:-1])),
    )
    if (goal < 1).any():
        pruning = _pruning(stage, budget)
        kept = pruning.kept_for(goal)
        if (pruning.shares_of(kept) > goal)[:2].any():
            return math.inf
        graph = pruning.graph(kept)
    _, loss = stage.school.train(f"Trying {size} pictures", graph, steps, recovery_rate(stage.school, steps))
    note(f"With {size} pictures, the held-out loss after a short trial is {loss:.3g}.")
    return loss
