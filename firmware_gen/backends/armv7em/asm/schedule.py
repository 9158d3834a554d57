"""Reorder a straight run so that it issues two instructions a cycle."""

from bisect import insort
from collections.abc import Callable, Hashable
from functools import cache

from ....targets.pipeline import Core, Pipeline, Timing, Unit
from .opcodes import OPCODES
from .unroll import Instruction

LOOKAHEAD = 12  # ready instructions that are considered for a cycle
SCARCE_UNITS = ((Unit.MULTIPLY,), (Unit.MULTIPLY, Unit.SIMD, Unit.STORE), tuple(Unit))


def timing(instruction: Instruction) -> Timing:
    name = instruction.opcode
    is_access = OPCODES[name].access_bytes or name in ("reload", "spill")
    return _timing(
        name, instruction.result, instruction.sources, instruction.immediate if is_access else None
    )


@cache
def _timing(name: str, result: int | None, sources: tuple[int, ...], offset: int | None) -> Timing:
    opcode = OPCODES[name]
    address = None if offset is None else (sources[0] if opcode.access_bytes else "sp", offset)
    uses = tuple(zip(sources, opcode.uses, strict=False))
    return Timing(opcode.kind, uses, () if result is None else (result,), 0, address, opcode.uses_shifter)


def schedule(instructions: list[Instruction], core: Core) -> list[Instruction]:
    """The best of a few greedy orders.

    Loads may pass stores: within a run, no kernel reads through one pointer what it wrote through another.
    """
    timings = [timing(instruction) for instruction in instructions]
    successors = _successors(instructions)
    priorities = (_urgency(core, timings, successors, scarce) for scarce in SCARCE_UNITS)
    orders = [_greedy(core, timings, successors, priority) for priority in priorities]
    return [instructions[index] for index in min(orders, key=lambda order: order[1])[0]]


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


def _urgency(
    core: Core, timings: list[Timing], successors: list[set[int]], scarce: tuple[Unit, ...]
) -> Callable[[int], int]:
    """Rank by the longest way to the end, on which the users of a scarce unit queue for it."""
    heights, pipeline = [0] * len(timings), Pipeline(core)
    queued: dict[Unit, int] = {}
    for index in reversed(range(len(timings))):
        this = timings[index]
        height = max(
            (_distance(pipeline, this, timings[later]) + heights[later] for later in successors[index]),
            default=0,
        )
        if (unit := core.rules[this.kind].unit) in scarce:
            height = queued[unit] = max(height, queued.get(unit, -1) + 1)
        heights[index] = height
    return lambda index: index - heights[index] * len(timings)


def _distance(pipeline: Pipeline, earlier: Timing, later: Timing) -> int:
    latency = pipeline.core.rules[earlier.kind].latency
    waits = [latency[use] for register, use in later.sources if register in earlier.results]
    return max([*waits, not pipeline.can_pair(earlier, later)])


def _greedy(
    core: Core, timings: list[Timing], successors: list[set[int]], priority: Callable[[int], int]
) -> tuple[list[int], float]:
    blockers = [0] * len(timings)
    for later in successors:
        for index in later:
            blockers[index] += 1
    ready = sorted((index for index, count in enumerate(blockers) if not count), key=priority)
    pipeline, order = Pipeline(core), []
    units, can_pair = [core.rules[each.kind].unit for each in timings], pipeline.can_pair

    def issue(index: int) -> None:
        ready.remove(index)
        order.append(index)
        pipeline.issue(timings[index])
        for later in successors[index]:
            blockers[later] -= 1
            if not blockers[later]:
                insort(ready, later, key=priority)

    while ready:
        window = ready[:LOOKAHEAD]
        earliest = pipeline.cycle + (pipeline.older is not None)
        starts = [max(pipeline.operands_ready(timings[index]), earliest) for index in window]
        cycle = min(starts)
        first, *others = (index for index, start in zip(window, starts, strict=True) if start == cycle)
        if core.load_tail_cycles and order and units[order[-1]] is Unit.LOAD:  # loads are cheapest in a row
            first = next((i for i in (first, *others) if units[i] in (Unit.LOAD, Unit.STORE)), first)
        if units[first] is not Unit.SIMD:  # a SIMD instruction can have only the first slot
            partners = (
                i
                for i in others
                if can_pair(timings[first], timings[i]) or can_pair(timings[i], timings[first])
            )
            if (partner := next(partners, None)) is not None and units[partner] is Unit.SIMD:
                issue(partner)
                issue(first)
                continue
        issue(first)
        if (older := pipeline.older) is not None:
            for index in ready[:LOOKAHEAD]:
                if can_pair(older, timings[index]) and pipeline.operands_ready(timings[index]) <= cycle:
                    issue(index)
                    break
    return order, pipeline.elapsed
