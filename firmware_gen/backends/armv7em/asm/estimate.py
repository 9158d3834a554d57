"""The cycles of a routine from a count of its instructions, which is quick enough to compare many."""

from collections import Counter

from ....targets.pipeline import Core, Kind, Unit
from .opcodes import OPCODES
from .statements import Body, Function, Loop, Statement, Variable
from .unroll import loop_copies

SAVED_WORDS = 18  # pushed and popped
CALL_INSTRUCTIONS = 10  # the arguments, the call, the frame and the return
TURN_INSTRUCTIONS = 5  # the counter, the branch and the pointers
RESTART_CYCLES = 2  # in which a turn's first loads arrive
DRAIN_CYCLES = 4  # in which a block's last results go from unit to unit
IMPERFECTION = 0.025  # the share of a cycle that each instruction costs where the issue slots are nearly full
PHASE_OVERLAP_CYCLES = 3
LOADS_IN_A_ROW = 2


def estimate_cycles(function: Function, core: Core, turns: int) -> float:
    """Of one call. A loop whose count is a parameter runs `turns` times."""

    def body_cycles(body: Body) -> float:
        statements = [item for item in body if isinstance(item, Statement) and item.opcode in OPCODES]
        kinds = Counter(OPCODES[s.opcode].kind for s in statements if s.opcode != "mov")
        loops = [item for item in body if isinstance(item, Loop)]
        stores = any(core.rules[kind].unit is Unit.STORE for kind in kinds)
        drain = DRAIN_CYCLES if core.pairs and stores and kinds[Kind.MULTIPLY] and loops else 0
        shifts = sum(OPCODES[statement.opcode].uses_shifter for statement in statements)
        return _run_cycles(kinds, shifts, core, not loops) + drain + sum(map(loop_cycles, loops))

    def loop_cycles(loop: Loop) -> float:
        count = turns if isinstance(loop.count, Variable) else loop.count
        rolled = count // loop_copies(loop, function.unroll_budget)
        if rolled == 1 and not isinstance(loop.count, Variable):
            return count * body_cycles(loop.body)
        turn = TURN_INSTRUCTIONS + core.taken_branch_cycles if not core.pairs else RESTART_CYCLES + 1
        return count * body_cycles(loop.body) + rolled * turn + core.mispredict_cycles * (rolled > 1)

    call = SAVED_WORDS / core.words_a_cycle + CALL_INSTRUCTIONS / core.issue_width
    return call + 2 * core.taken_branch_cycles + body_cycles(function.body)


def _run_cycles(kinds: Counter[Kind], shifts: int, core: Core, is_innermost: bool) -> float:
    units: Counter[Unit] = Counter()
    for kind, count in kinds.items():
        units[core.rules[kind].unit] += count
    total = kinds.total()
    if not core.pairs:
        waits = sum(count * max(core.rules[kind].alone - 1, 0) for kind, count in kinds.items())
        return total + waits + units[Unit.LOAD] * core.load_tail_cycles / LOADS_IN_A_ROW
    floats = units[Unit.FLOAT] + (kinds[Kind.FLOAT_LOAD] + kinds[Kind.FLOAT_STORE]) * bool(
        kinds[Kind.FLOAT_MAC]
    )
    if kinds[Kind.FLOAT_MAC] and kinds[Kind.SATURATE]:  # values are converted first, and then rounded
        floats += (total - floats) / core.issue_width
    # The values of one word are unpacked, multiplied and packed in turn, with no registers for the next.
    is_one_word = is_innermost and units[Unit.STORE] == 1 and kinds[Kind.SATURATE]
    return max(
        (units[Unit.SIMD] + units[Unit.MULTIPLY] - PHASE_OVERLAP_CYCLES) if is_one_word else 0,
        total * (1 / core.issue_width + IMPERFECTION),
        units[Unit.MULTIPLY] + units[Unit.STORE],
        units[Unit.SIMD],
        shifts,
        floats,
        kinds[Kind.NARROW_STORE] * core.narrow_store_cycles / 2,
    )
