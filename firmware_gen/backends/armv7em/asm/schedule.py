"""Reorder a straight run so that it takes the fewest cycles, within the registers that there are."""

from bisect import insort
from collections.abc import Hashable

from ....targets.pipeline import Core, Pipeline, Timing, Unit
from .allocate import REGISTERS
from .opcodes import OPCODES
from .pressure import Pressure
from .unroll import Block, Instruction

CANDIDATES = 10  # ready instructions that are considered for a cycle
HOT_TURNS = 3  # a run that a call repeats less often gets one attempt
BRANCH_LEAD = 4  # cycles by which a loop's comparison should precede its branch
_MAIN, _ALL = (Unit.MULTIPLY,), (Unit.MULTIPLY, Unit.SIMD, Unit.STORE, Unit.FLOAT)
# How far an instruction may move up, and the units whose users count as queueing for them.
STRATEGIES = ((16, _ALL), (32, _ALL), (8, _ALL), (32, _MAIN))
GOOD_ENOUGH = 1.01  # times the cycles below which no order can go


def timing(instruction: Instruction) -> Timing:
    opcode, sources = OPCODES[instruction.opcode], instruction.sources
    address = None
    if opcode.access_bytes or instruction.opcode in ("reload", "spill"):
        address = sources[0] if opcode.access_bytes else "sp", instruction.immediate
    results = () if instruction.result is None else (instruction.result,)
    uses = tuple(zip(sources, opcode.uses, strict=False))
    return Timing(opcode.kind, uses, results, 0, address, opcode.uses_shifter)


def schedule(block: Block, live: tuple[set[int], set[int]], core: Core) -> list[Instruction]:
    """The best of a few greedy orders. `live` has the virtual registers that are live at either end.

    Loads may pass stores, so a routine that reads back what it has written needs a fence between the two.
    """
    instructions = block.instructions
    timings = [timing(instruction) for instruction in instructions]
    successors = _successors(instructions)
    units = [core.rules[each.kind].unit for each in timings]
    floor = max(len(timings) / core.issue_width, units.count(Unit.MULTIPLY) + units.count(Unit.STORE))
    best, least = [], float("inf")
    for reach, scarce in STRATEGIES if block.turns >= HOT_TURNS and core.pairs else STRATEGIES[:1]:
        heights = _heights(core, instructions, timings, successors, scarce)
        pressure = Pressure(instructions, *live)
        order = _Greedy(Pipeline(core, unlucky=False), timings, successors, heights, pressure, reach).run()
        if (cycles := _mean_cycles(core, [timings[index] for index in order])) < least:
            best, least = order, cycles
        if least <= floor * GOOD_ENOUGH + 1:
            break
    return [instructions[index] for index in best]


def _mean_cycles(core: Core, timings: list[Timing]) -> float:
    pipelines = [Pipeline(core, unlucky) for unlucky in (False, True)]
    for pipeline in pipelines:
        for each in timings:
            pipeline.issue(each)
    return sum(pipeline.elapsed for pipeline in pipelines) / 2


def _successors(instructions: list[Instruction]) -> list[set[int]]:
    successors: list[set[int]] = [set() for _ in instructions]
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = {}
    for index, instruction in enumerate(instructions):
        reads: list[Hashable] = list(instruction.sources)
        writes: list[Hashable] = [] if instruction.result is None else [instruction.result]
        if flags := OPCODES[instruction.opcode].flags:
            (reads if flags == "read" else writes).append("flags")
        if instruction.opcode in ("reload", "spill"):
            (reads if instruction.opcode == "reload" else writes).append(("slot", instruction.immediate))
        elif OPCODES[instruction.opcode].access_bytes:
            # Whatever works in place reads a value before it overwrites it, so stores wait for loads.
            (reads if instruction.result is not None else writes).append("memory")
        for place in reads:
            if place in writer and place != "memory":
                successors[writer[place]].add(index)
            readers.setdefault(place, []).append(index)
        for place in writes:
            for earlier in (*readers.pop(place, []), *([writer[place]] if place in writer else [])):
                if earlier != index:
                    successors[earlier].add(index)
            writer[place] = index
    return successors


def _heights(
    core: Core,
    instructions: list[Instruction],
    timings: list[Timing],
    successors: list[set[int]],
    scarce: tuple[Unit, ...],
) -> list[int]:
    """The longest way from each instruction to the end, on which the users of a scarce unit queue for it."""
    heights = [0] * len(timings)
    queued: dict[Unit, int] = {}
    for index in reversed(range(len(timings))):
        this = timings[index]
        unit, latency, _ = core.rules[this.kind]
        height = BRANCH_LEAD * (instructions[index].opcode == "subs")
        for later in successors[index]:
            waits = [latency[use] for register, use in timings[later].sources if register in this.results]
            height = max(height, heights[later] + max(waits, default=0))
        if unit in scarce:
            height = queued[unit] = max(height, queued.get(unit, -1) + 1)
        heights[index] = height
    return heights


class _Greedy:
    def __init__(
        self,
        pipeline: Pipeline,
        timings: list[Timing],
        successors: list[set[int]],
        heights: list[int],
        pressure: Pressure,
        reach: int,
    ) -> None:
        self.timings, self.successors, self.pressure, self.reach = timings, successors, pressure, reach
        self.pipeline, self.order = pipeline, []
        self.units = [pipeline.core.rules[each.kind].unit for each in timings]
        self.rank = [index - height * len(timings) for index, height in enumerate(heights)].__getitem__
        self.blockers = [0] * len(timings)
        for later in successors:
            for index in later:
                self.blockers[index] += 1
        self.ready = [index for index, count in enumerate(self.blockers) if not count]

    def run(self) -> list[int]:
        while self.ready:
            self._fill_cycle()
        return self.order

    def _fill_cycle(self) -> None:
        pipeline, timings, units = self.pipeline, self.timings, self.units
        candidates = self._candidates()
        earliest = pipeline.cycle + (pipeline.older is not None)
        starts = [max(pipeline.operands_ready(timings[index]), earliest) for index in candidates]
        cycle = min(starts)
        now = [index for index, start in zip(candidates, starts, strict=True) if start == cycle]
        first = now[0]
        if pipeline.core.load_tail_cycles and self.order and units[self.order[-1]] is Unit.LOAD:
            first = next((index for index in now if units[index] in (Unit.LOAD, Unit.STORE)), first)
        # The most urgent instruction's partner may be one that can have only the first slot.
        for index in now[1:] if pipeline.core.pairs else ():
            if pipeline.can_pair(timings[first], timings[index]):
                break
            if pipeline.can_pair(timings[index], timings[first]):
                first = index
                break
        self._issue(first)
        if (older := pipeline.older) is not None:
            for index in self._candidates():
                if (
                    pipeline.can_pair(older, timings[index])
                    and pipeline.operands_ready(timings[index]) <= cycle
                ):
                    self._issue(index)
                    break

    def _candidates(self) -> list[int]:
        horizon, found = self.pressure.first + self.reach, []
        for index in self.ready:
            if index > horizon:
                break
            if self.pressure.allows(index, REGISTERS):
                found.append(index)
        return sorted(found, key=self.rank)[:CANDIDATES]

    def _issue(self, index: int) -> None:
        self.ready.remove(index)
        self.order.append(index)
        self.pipeline.issue(self.timings[index])
        self.pressure.take(index)
        for later in self.successors[index]:
            self.blockers[later] -= 1
            if not self.blockers[later]:
                insort(self.ready, later)
