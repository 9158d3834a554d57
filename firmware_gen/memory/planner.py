"""Choose a variant of each operator, and which layers stream together, for cycles and RAM."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import inf

from ...convert.graph.ir import Graph, Op, Tensor
from ..layer import Variant
from ..lowering import BAND_ROWS
from ..targets.target import Target
from .group import Buffer, Conflict, Group
from .layout import Layout, lay_out
from .spare_flash import usual_spare_bytes, within_spare_flash
from .storage import Storage

LONGEST_GROUP = 24
RAM_EXPONENT = 0.2  # by default, half the RAM is worth 15% more cycles
SPENDABLE_SHARE = 2 / 3  # of the RAM that whole tensors would take, as an interpreter keeps them
WORTH_STREAMING = 1.1  # times a layer's least cycles; if it cannot do better alone, a stream may
BUDGET_STEP = 0.96
PLANS_LAID_OUT = 4
PLANS_RETRIED = 2  # of those that the steps passed over, where nothing fits


@dataclass
class Plan:
    graph: Graph
    groups: list[Group]
    storage: Storage
    target: Target
    far: frozenset[Buffer] = frozenset()  # these follow the others, in a second part of the arena

    @cached_property
    def layers(self) -> list[Variant]:
        return [layer for group in self.groups for layer in group.layers]

    @cached_property
    def cycles(self) -> int:
        return sum(group.cycles(self.target) for group in self.groups)

    @cached_property
    def peak_bytes(self) -> int:
        return max((group.peak_bytes for group in self.groups), default=0)

    @cached_property
    def sizes(self) -> dict[Buffer, int]:
        inputs: dict[Buffer, int] = {tensor: tensor.nbytes for tensor in self.graph.inputs}
        return inputs | {buffer: size for group in self.groups for buffer, size in group.sizes.items()}

    @cached_property
    def rings(self) -> dict[Tensor, int]:
        return {tensor: size for group in self.groups for tensor, size in group.rings.items()}

    @property
    def offsets(self) -> dict[Buffer, int]:
        return self._layout.offsets

    @property
    def arena_bytes(self) -> int:
        return self._layout.size

    @property
    def near_bytes(self) -> int:
        return self._near.size

    def spread(self, near_bytes: int) -> "Plan":
        """As few of the largest buffers go far as leave `near_bytes` of the others."""
        if self.arena_bytes <= near_bytes:
            return self
        limits = sorted({size for size in self.sizes.values() if size <= near_bytes}, reverse=True)

        def larger(limit: int) -> "Plan":
            return replace(self, far=frozenset(buffer for buffer, size in self.sizes.items() if size > limit))

        first_fitting = bisect_left(limits, True, key=lambda limit: larger(limit).near_bytes <= near_bytes)
        return larger(limits[first_fitting]) if first_fitting < len(limits) else self

    @cached_property
    def _layout(self) -> Layout:
        if not self.far:
            return self._near
        far = self._lay_out({buffer: size for buffer, size in self.sizes.items() if buffer in self.far})
        offsets = {buffer: self.near_bytes + offset for buffer, offset in far.offsets.items()}
        return Layout(self._near.offsets | offsets, self.near_bytes + far.size)

    @cached_property
    def _near(self) -> Layout:
        return self._lay_out({buffer: size for buffer, size in self.sizes.items() if buffer not in self.far})

    def _lay_out(self, sizes: dict[Buffer, int]) -> Layout:
        conflicts = [conflict for group in self.groups for conflict in group.conflicts]
        if not self.groups:  # every output is a view of an input
            conflicts = [Conflict(a, b, -b.nbytes, a.nbytes) for a, b in combinations(self.graph.inputs, 2)]
        within = [conflict for conflict in conflicts if conflict.first in sizes and conflict.second in sizes]
        return lay_out(sizes, within, max(sizes.values()) if self.far else self.peak_bytes)


class Planner:
    """Plans for any of several graphs that give the same bits."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        options: Callable[[Op], list[Variant]],
        target: Target,
        has_ram_limit: bool,
    ) -> None:
        """A user's limit on RAM is a reason to spend all of it, and also to outgrow the instruction cache."""
        self._searches = [
            _Search(graph, list(map(options, graph.ops)), target, has_ram_limit) for graph in graphs
        ]
        self._options = options
        self._measured: set[Variant] = set()
        for variant in (variant for graph in graphs for op in graph.ops for variant in options(op)):
            variant.code = {}  # so that no plan depends on those that were made before it

    def note_code(self, sizes: Mapping[Variant, dict[str, int]]) -> bool:
        """A size also stands for the operator's unmeasured variants. False if all were known already."""
        is_news = not self._measured.issuperset(sizes)
        self._measured.update(sizes)
        for measured, code in sizes.items():
            for other in self._options(measured.op):
                may_be_smaller = measured.extra_flash_bytes and not other.extra_flash_bytes
                if other is measured or not (other in self._measured or may_be_smaller):
                    other.code = code
        return is_news

    def best_trade(self, fixed_bytes: int) -> Plan:
        """`fixed_bytes` is the RAM that no plan can change."""
        return _least(
            self._plans(), lambda plan, arena: (plan.cycles + 1) * (arena + fixed_bytes) ** RAM_EXPONENT
        )

    def fastest_within(self, arena_bytes: int) -> Plan:
        """If none fits, the smallest."""
        plans = sorted(self._plans(through=arena_bytes), key=lambda plan: plan.cycles)
        fitting = (
            plan for plan in plans if plan.peak_bytes <= arena_bytes and plan.arena_bytes <= arena_bytes
        )
        return next(fitting, None) or self._smallest()

    def _smallest(self) -> Plan:
        """The steps between budgets pass over some plans, which matters only at the end."""
        plans = self._plans()
        best, peaks = _least(plans, lambda _, arena: arena), {plan.peak_bytes for plan in plans}
        smaller = (plan for search in self._searches for plan in search.each_below(best.arena_bytes))
        skipped = [plan for plan in smaller if plan.peak_bytes not in peaks]
        return min([best, *skipped[-PLANS_RETRIED:]], key=lambda plan: plan.arena_bytes)

    def _plans(self, through: int = 0) -> list[Plan]:
        return [plan for search in self._searches for plan in search.trade_offs(through)]


def _least(plans: Sequence[Plan], cost: Callable[[Plan, int], float]) -> Plan:
    """Layouts take time, so only the plans that could still win get one."""
    best, *others = sorted(plans, key=lambda plan: cost(plan, plan.peak_bytes))
    for plan in others[: PLANS_LAID_OUT - 1]:
        if cost(plan, plan.peak_bytes) < cost(best, best.arena_bytes):
            best = min(best, plan, key=lambda plan: cost(plan, plan.arena_bytes))
    return best


class _Search:
    def __init__(
        self, graph: Graph, choices: Sequence[list[Variant]], target: Target, has_ram_limit: bool
    ) -> None:
        self.graph, self.target = graph, target
        spare = target.spare_flash_bytes
        choices = within_spare_flash(choices, usual_spare_bytes(graph) if spare is None else spare)
        self.storage = Storage(graph, [options[0] for options in choices])
        self.choices = [
            sorted(options, key=lambda v: v.cycles) for options in choices if not options[0].views
        ]
        self.banded = [[variant for variant in options if variant.bands > 1] for options in self.choices]
        self.waiting_bytes = [
            sum(tensor.nbytes for tensor in self.storage.waiting(boundary))
            for boundary in range(len(self.choices) + 1)
        ]
        whole_bytes = (
            waiting + sum(tensor.nbytes for tensor in options[0].writes)
            for waiting, options in zip(self.waiting_bytes, self.choices, strict=False)
        )
        self._spendable_bytes = inf if has_ram_limit else SPENDABLE_SHARE * max(whole_bytes, default=0)
        self._most_code_bytes = inf if has_ram_limit else target.chip.instruction_cache.size
        self._groups: dict[tuple[Variant, ...], Group] = {}

    def trade_offs(self, through: int = 0) -> list[Plan]:
        """Plans from the fastest to the smallest. One of the budgets tried is `through`."""
        plans: list[Plan] = []
        budget = 1 << 62
        while budget >= 0 and (plan := self._fastest(budget)):  # a model of views alone fits any budget
            plans.append(plan)
            budget = int(plan.peak_bytes * BUDGET_STEP) - 1
            if budget < through < plan.peak_bytes:
                budget = through
        return plans

    def each_below(self, peak_bytes: int) -> Iterator[Plan]:
        """Every plan that is the fastest for some smaller budget, the largest first."""
        while peak_bytes > 0 and (plan := self._fastest(peak_bytes - 1)):
            yield plan
            peak_bytes = plan.peak_bytes

    def _fastest(self, budget: int) -> Plan | None:
        """Shortest path over the boundaries between layers, where a step is a group that fits."""
        reached: dict[int, tuple[int, list[Group]]] = {0: (0, [])}
        for end in range(1, len(self.choices) + 1):
            if self.waiting_bytes[end] > budget:
                continue
            options = []
            for group in self._groups_ending(end, budget, reached):
                cycles, earlier = reached[group.first]
                options.append((cycles + self._cycles(group), [*earlier, group]))
                is_fast = self._cycles(group) <= WORTH_STREAMING * self.choices[end - 1][0].cycles
                if (len(group.layers) == 1 and is_fast) or len(options) == 2:  # more layers only cost cycles
                    break
            if options:
                reached[end] = min(options, key=lambda option: option[0])
        if len(self.choices) not in reached:
            return None
        return Plan(self.graph, reached[len(self.choices)][1], self.storage, self.target)

    def _groups_ending(
        self, end: int, budget: int, reached: dict[int, tuple[int, list[Group]]]
    ) -> Iterator[Group]:
        """For each start, nearest first, the fastest group that fits."""
        for first in range(end - 1, max(end - LONGEST_GROUP, 0) - 1, -1):
            if first < end - 1 and not all(self.banded[first:end]):
                return
            if first not in reached:
                continue
            if first == end - 1:
                groups = [self._group(first, (variant,)) for variant in self.choices[first]]
            else:
                groups = list(self._streams(first, end, budget))
            if fitting := [group for group in groups if self._fits(group, budget)]:
                yield min(fitting, key=self._cycles)

    def _streams(self, first: int, end: int, budget: int) -> Iterator[Group]:
        for rows in BAND_ROWS:
            group = self._group(first, tuple(_nearest(options, rows) for options in self.banded[first:end]))
            while not self._fits(group, budget) and (leaner := self._leaner(group)):
                group = leaner
            if not self._fits(group, budget):
                return
            groups = [group]
            if group.refetched_code_bytes(self.target):  # the faster kernels are the longer ones
                plain = (_nearest(_plainest(options), rows) for options in self.banded[first:end])
                groups.append(self._group(first, tuple(plain)))
            yield from (each for each in groups if each.code_bytes <= self._most_code_bytes)

    def _fits(self, group: Group, budget: int) -> bool:
        return group.peak_bytes <= (min(budget, self._spendable_bytes) if group.spends_ram else budget)

    def _leaner(self, group: Group) -> Group | None:
        """Where the most scratch memory is that of a faster kernel, with the next fastest that takes less."""
        at, large = max(enumerate(group.layers), key=lambda each: each[1].scratch_bytes)
        options = self.banded[group.first + at] if large.extra_flash_bytes else []
        for variant in options:
            if variant.rows <= large.rows and variant.scratch_bytes < large.scratch_bytes:
                return self._group(group.first, (*group.layers[:at], variant, *group.layers[at + 1 :]))
        return None

    def _cycles(self, group: Group) -> int:
        return group.cycles(self.target)

    def _group(self, first: int, layers: tuple[Variant, ...]) -> Group:
        if layers not in self._groups:
            self._groups[layers] = Group(layers, first, self.storage)
        return self._groups[layers]


def _plainest(options: list[Variant]) -> list[Variant]:
    return [variant for variant in options if not variant.extra_flash_bytes] or options


def _nearest(options: list[Variant], rows: int) -> Variant:
    """The fastest of at most `rows` rows, or else the lowest."""
    return next((v for v in options if v.rows <= rows), None) or min(options, key=lambda v: v.rows)
