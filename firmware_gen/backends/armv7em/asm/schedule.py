"""Reorder a straight run so that it issues two instructions a cycle."""

from bisect import insort
from collections.abc import Callable, Hashable
from functools import cache

from ....targets.pipeline import Pipeline, Timing, Unit, can_pair
from .opcodes import OPCODES
from .unroll import Instruction

LOOKAHEAD = 12  # ready instructions that are considered for a cycle
SCARCE_UNITS = ((Unit.MULTIPLY,), (Unit.MULTIPLY, Unit.SIMD, Unit.STORE), tuple(Unit))


def timing(instruction: Instruction) -> Timing:
    return _timing(instruction.opcode, instruction.result, instruction.sources)


@cache
def _timing(name: str, result: int | None, sources: tuple[int, ...]) -> Timing:
    opcode = OPCODES[name]
    operands = dict(zip("abc", sources, strict=False))
    return Timing(
        opcode.unit,
        early=tuple(operands[letter] for letter in opcode.early),
        late=tuple(operands[letter] for letter in opcode.late),
        results=() if result is None else (result,),
        latency=opcode.latency,
        uses_shifter=opcode.uses_shifter,
        narrow_store=opcode.unit is Unit.STORE and opcode.access_bytes in (1, 2),
    )


def schedule(instructions: list[Instruction]) -> list[Instruction]:
    """The best of a few greedy orders.

    Loads may pass stores: no kernel reads through one pointer what it has written through another.
    """
    timings = [timing(instruction) for instruction in instructions]
    successors = _successors(instructions)
    orders = [_greedy(timings, successors, _urgency(timings, successors, scarce)) for scarce in SCARCE_UNITS]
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
    timings: list[Timing], successors: list[set[int]], scarce: tuple[Unit, ...]
) -> Callable[[int], int]:
    """Rank by the longest way to the end, on which the users of a scarce unit queue for it."""
    heights = [0] * len(timings)
    queued: dict[Unit, int] = {}
    for index in reversed(range(len(timings))):
        this = timings[index]
        height = max(
            (_distance(this, timings[later]) + heights[later] for later in successors[index]), default=0
        )
        if this.unit in scarce:
            height = queued[this.unit] = max(height, queued.get(this.unit, -1) + 1)
        heights[index] = height
    return lambda index: index - heights[index] * len(timings)


def _distance(earlier: Timing, later: Timing) -> int:
    for result in earlier.results:
        if result in later.early:
            return earlier.latency + (earlier.unit is Unit.LOAD)
        if result in later.late:
            return earlier.latency
    return later.unit is Unit.SIMD or not can_pair(earlier, later)


def _greedy(
    timings: list[Timing], successors: list[set[int]], priority: Callable[[int], int]
) -> tuple[list[int], float]:
    blockers = [0] * len(timings)
    for later in successors:
        for index in later:
            blockers[index] += 1
    ready = sorted((index for index, count in enumerate(blockers) if not count), key=priority)
    pipeline, order = Pipeline(), []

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
        if timings[first].unit is not Unit.SIMD:  # a SIMD instruction can have only the first slot
            partners = (
                i
                for i in others
                if can_pair(timings[first], timings[i]) or can_pair(timings[i], timings[first])
            )
            if (partner := next(partners, None)) is not None and timings[partner].unit is Unit.SIMD:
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
