"""The cores that code can be scheduled for.

The figures are from jnk0le's measurements (github.com/jnk0le/random, "pipeline cycle test") and, for
division on the M7, LLVM's ARMScheduleM7.td. docs/performance.md sets them against runs on silicon.
"""

from itertools import product

from ...common.errors import EdgesmithError
from .pipeline import Core, Kind, Latency, Rule, Unit


def _rules(usual: Latency, special: dict[Kind, Latency], alone: dict[Kind, int]) -> dict[Kind, Rule]:
    units = {
        Unit.ALU: (Kind.SIMPLE, Kind.SHIFT, Kind.ALU, Kind.SHIFTED_ALU, Kind.DIVIDE),
        Unit.SIMD: (Kind.SIMD, Kind.WIDENING_ADD, Kind.SATURATE),
        Unit.MULTIPLY: (Kind.MULTIPLY,),
        Unit.LOAD: (Kind.LOAD, Kind.NARROW_LOAD, Kind.LOAD_MULTIPLE, Kind.FLOAT_LOAD),
        Unit.STORE: (Kind.STORE, Kind.NARROW_STORE, Kind.STORE_MULTIPLE, Kind.FLOAT_STORE),
        Unit.BRANCH: (Kind.BRANCH,),
    }
    unit_of = {kind: unit for unit, kinds in units.items() for kind in kinds}
    return {
        kind: Rule(unit_of.get(kind, Unit.FLOAT), special.get(kind, usual), alone.get(kind, 0))
        for kind in Kind
    }


def _either_order(pairs: set[tuple[Kind, Kind]]) -> frozenset[tuple[Kind, Kind]]:
    return frozenset(pairs | {(second, first) for first, second in pairs})


_M7_PAIRS = frozenset(
    (first, second)
    for first, second in product(Unit, Unit)
    if second is not Unit.SIMD
    and (first is not second or first in (Unit.ALU, Unit.LOAD))
    and {first, second} != {Unit.MULTIPLY, Unit.STORE}
)

CORTEX_M7 = Core(
    "cortex-m7",
    _rules(
        usual=Latency(plain=1, factor=1, early=2),
        special={
            Kind.SATURATE: Latency(2, 2, 3),
            Kind.MULTIPLY: Latency(2, 2, 3, addend=1),
            Kind.LOAD: Latency(1, 2, 2),
            Kind.LOAD_MULTIPLE: Latency(1, 2, 2),
            Kind.NARROW_LOAD: Latency(2, 3, 3),
            Kind.FLOAT: Latency(3, 3, 4, addend=3, stored=1),
            Kind.FLOAT_PAIR_MOVE: Latency(3, 3, 3, addend=3, stored=3),
            Kind.FLOAT_MAC: Latency(5, 5, 5, addend=3, stored=3),
            Kind.FLOAT_LOAD: Latency(1, 1, 2, addend=3),
        },
        alone={
            Kind.DIVIDE: 7,
            Kind.LOAD_MULTIPLE: 1,
            Kind.STORE_MULTIPLE: 1,
            Kind.FLOAT_PAIR_MOVE: 1,
            Kind.FLOAT_DIVIDE: 15,
            Kind.DOUBLE_MULTIPLY: 5,
            Kind.DOUBLE_DIVIDE: 29,
        },
    ),
    words_a_cycle=2,
    mispredict_cycles=6,
    unaligned_load_cycles=3,
    pairs=_M7_PAIRS,
    clashes=_either_order({(Kind.FLOAT_MAC, Kind.FLOAT_LOAD), (Kind.FLOAT_MAC, Kind.FLOAT_STORE)}),
    early_alu=Latency(plain=0, factor=1, early=1),
    store_buffers=5,
    narrow_store_cycles=4,
    float_mac_shadow=3,
    store_to_load_cycles=4,
)

# Neither of the others has double precision, which their compilers therefore never emit.
_SINGLE_ISSUE_ALONE = {Kind.DIVIDE: 7, Kind.FLOAT_DIVIDE: 14, Kind.FLOAT_MAC: 3, Kind.FLOAT_PAIR_MOVE: 2}
_NEXT_CYCLE = Latency(1, 1, 1, 1, 1)

CORTEX_M4 = Core(
    "cortex-m4",
    _rules(_NEXT_CYCLE, {Kind.FLOAT: Latency(2, 2, 2, 2, 2)}, _SINGLE_ISSUE_ALONE),
    taken_branch_cycles=2,
    load_tail_cycles=1,
)

_TWO_STAGES = (Kind.SHIFTED_ALU, Kind.WIDENING_ADD, Kind.MULTIPLY, Kind.LOAD, Kind.NARROW_LOAD)

CORTEX_M33 = Core(
    "cortex-m33",
    _rules(_NEXT_CYCLE, dict.fromkeys(_TWO_STAGES, Latency(2, 2, 2, 1, 1)), _SINGLE_ISSUE_ALONE),
    taken_branch_cycles=1,
)

CORES = {core.name: core for core in (CORTEX_M7, CORTEX_M4, CORTEX_M33)}


def core_named(name: str) -> Core:
    """`name` as GCC's -mcpu spells it; "M4" and "cortex_m4" do as well."""
    spelled = "cortex-" + name.lower().replace("_", "-").removeprefix("cortex-")
    if spelled not in CORES:
        raise EdgesmithError(
            f"edgesmith cannot schedule code for {name!r}.",
            f"Choose one of {', '.join(CORES)}. Code for any of them also builds for other cores.",
        )
    return CORES[spelled]
