"""Copy a band's input rows into scratch memory as 16-bit pairs, which is what SMLAD multiplies."""

from collections.abc import Callable, Sequence

import numpy as np

from ....int8_layers import Axis
from ....layer import Layer, Sweep
from ....targets.pipeline import Core
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable

QUAD_ORDER = (0, 2, 1, 3)  # the order in which two SXTB16 take the bytes of a word
STAGE_BUDGET = 160
BAND_CYCLES = 25  # of the C around a band's routines
STAGE_CALL_CYCLES = 20  # of stage_rows()
MISS_CYCLES = 0.3  # a byte of staged rows; the arena is behind the cache only in some projects
SECOND_ROUTINE_COST = 1.01  # what a shorter last band is charged for its code

_STAGE_ROWS = """
/* Stage the rows from `first` up to `end` that exist, in runs that do not wrap in the ring. */
HELPER void stage_rows(void (*stage)(const void *, void *, uint32_t), const int8_t *in, uint32_t ring,
                       uint32_t row_bytes, int32_t rows, int32_t first, int32_t end,
                       uint8_t *to, uint32_t pitch)
{
    const uint32_t ring_rows = ring / row_bytes;
    if (end > rows) end = rows;
    for (int32_t row = first < 0 ? 0 : first; row < end;) {
        const uint32_t at = (uint32_t)row % ring_rows, left = (uint32_t)(end - row);
        const uint32_t count = left < ring_rows - at ? left : ring_rows - at;
        stage(in + at * row_bytes, to + (uint32_t)(row - first) * pitch, count);
        row += (int32_t)count;
    }
}
"""


class Bands:
    """The rows of the input that each band of `height` output rows reads."""

    def __init__(self, axis: Axis, height: int, row_bytes: int, mixes_rows: bool = False) -> None:
        self.axis, self.height, self.row_bytes = axis, height, row_bytes
        self.count = -(-axis.outputs // height)
        self.last_height = axis.outputs - (self.count - 1) * height
        self._are_alike = self.count == 1 or self.last_height == height
        self.rows = axis.span(height)
        # Rows that only a shorter last band would read matter where a transform mixes them with the others.
        reached = axis.span(self.count * height if mixes_rows else axis.outputs)
        self.reaches_padding = axis.pad > 0 or reached - axis.pad > axis.inputs

    @property
    def sweep(self) -> Sweep:
        size = self.row_bytes
        return Sweep(self.rows * size, self.height * self.axis.stride * size, -self.axis.pad * size, size)

    def write_start(self, layer: Layer, zero_point: int, scratch_bytes: int) -> None:
        """Declare the band's first row, and set the rows outside the input to the zero point."""
        band = "(int32_t)band" if self.count > 1 else "0"
        layer.add_code(f"const int32_t first = {band} * {self.height * self.axis.stride} - {self.axis.pad};")
        if self.reaches_padding:
            fill = layer.call(fill_routine(zero_point, scratch_bytes // 4), min(self.count, 2))
            layer.add_code(f"if (first < 0 || first + {self.rows} > {self.axis.inputs}) {fill}(scratch);")

    def cycles(self, core: Core, stage: Routine, scratch_bytes: int, calls: float = 1) -> float:
        """Of all the staging, where each band calls `stage` so many times."""
        first_rows = np.arange(self.count) * self.height * self.axis.stride - self.axis.pad
        present = np.minimum(first_rows + self.rows, self.axis.inputs) - np.maximum(first_rows, 0)
        fills = int((present < self.rows).sum()) * self.reaches_padding * scratch_bytes / 4
        each = stage.cycles(core, max(round(present.mean()), 1)) + STAGE_CALL_CYCLES
        return fills + self.count * (BAND_CYCLES + calls * each)

    def missed_cycles(self, target: Target, scratch_bytes: int, passes: float) -> float:
        """Where each band passes so many times over staged rows that outgrow the cache."""
        missed_bytes = self.count * passes * scratch_bytes * target.chip.data_cache.miss_rate(scratch_bytes)
        return missed_bytes * MISS_CYCLES

    def compute_cycles(self, core: Core, routine_for: Callable[[int], Routine]) -> float:
        last = routine_for(self.last_height).cycles(core)
        if self._are_alike:
            return self.count * last
        return ((self.count - 1) * routine_for(self.height).cycles(core) + last) * SECOND_ROUTINE_COST

    def stage_call(
        self,
        layer: Layer,
        stage: str,
        source: str,
        ring: str,
        pitch: int,
        part: range | None = None,
        to: int = 0,
    ) -> str:
        """For the band's rows, or a `part` of them, which go so many bytes into the scratch memory."""
        layer.require("stage_rows", _STAGE_ROWS)
        part = part or range(self.rows)
        rows = f"{self.row_bytes}, {self.axis.inputs}, first + {part.start}, first + {part.stop}"
        return f"stage_rows({stage}, (const int8_t *)({source}), {ring}, {rows}, scratch + {to}, {pitch});"

    def compute_call(
        self, layer: Layer, routine_for: Callable[[int], Routine], arguments: str, calls: int = 1
    ) -> str:
        """Call the routine for this band's height, which only the last band can have less of."""
        if self._are_alike:
            return f"{layer.call(routine_for(self.last_height), calls * self.count)}({arguments});"
        usual = layer.call(routine_for(self.height), calls * (self.count - 1))
        last = layer.call(routine_for(self.last_height), calls)
        return f"if (band < {self.count - 1}) {usual}({arguments}); else {last}({arguments});"


def candidate_heights(rows: int, is_column: bool) -> list[int]:
    """Band heights worth comparing. A column of single pixels needs several rows to fill a block."""
    heights = {rows, 1}
    for most in (4, 8, 16, 64) if is_column else (2, 4, 8, 16):
        if most < rows:
            divisors = [height for height in range(most // 2 + 1, most + 1) if rows % height == 0]
            heights.add(most if is_column and most not in divisors else max(divisors, default=most))
            heights.update(divisors[-1:])
    return sorted(heights)


def blocks_of(total: int, most: int) -> list[tuple[int, int]]:
    """(count, size) of the full blocks, and of the rest."""
    return [block for block in ((total // most, most), (1, total % most)) if all(block)]


def zero_pair(code: Routine, zero_point: int) -> Variable:
    return code.number((zero_point & 0xFFFF) * 0x10001)


def stage_routine(
    kind: str, unroll_budget: int = STAGE_BUDGET
) -> tuple[Routine, Variable, Variable, Variable]:
    """A routine of the form that stage_rows() calls, with its source, its target and its count of rows."""
    code = Routine(kind, unroll_budget)
    return code, code.source("from"), code.target("to"), code.count("rows")


def widen_quads(code: Routine, source: Variable, target: Variable, quads: int) -> None:
    """Aligned words become pairs in QUAD_ORDER. Both pointers move on."""
    for count, together in ((quads // 2, 2), (quads % 2, 1)):
        with code.repeat(count):
            for index, word in enumerate([code.do("ldr", source, n=4 * index) for index in range(together)]):
                code.store("str", code.do("sxtb16", word), target, 8 * index)
                code.store("str", code.do("sxtb16_odd", word), target, 8 * index + 4)
            code.advance(source, 4 * together)
            code.advance(target, 8 * together)


def pair_runs(words: int, pad: int, present: int) -> list[tuple[int, int | None, int | None]]:
    """Split a staged row into runs of like words: (count, each half's source index or None for padding)."""
    runs: list[tuple[int, int | None, int | None]] = []
    for word in range(words):
        low, high = (
            index if 0 <= index < present else None for index in (2 * word - pad, 2 * word + 1 - pad)
        )
        if runs and (runs[-1][1] is None, runs[-1][2] is None) == (low is None, high is None):
            runs[-1] = (runs[-1][0] + 1, *runs[-1][1:])
        else:
            runs.append((1, low, high))
    return runs


def pack_pairs(
    code: Routine,
    source: Variable,
    target: Variable,
    runs: Sequence[tuple[int, int | None, int | None]],
    spacing: int,
    pack: Callable[[int | None, int | None], None],
) -> None:
    """Call `pack` with the source offsets of each word's halves. Both pointers end where they began."""
    for count, low, high in runs:
        with code.repeat(count):
            pack(*(None if index is None else index * spacing for index in (low, high)))
            code.advance(source, 2 * spacing)
            code.advance(target, 4)
        code.advance(source, -2 * spacing * count)
    code.advance(target, -4 * sum(count for count, _, _ in runs))


def pack_items(
    code: Routine, source: Variable, load: str, padding: Variable, low: int | None, high: int | None
) -> Variable:
    """A word of the two values that the opcode `load` finds at these offsets."""
    if low is None and high is None:
        return padding
    return code.do("pkhbt", *(padding if at is None else code.do(load, source, n=at) for at in (low, high)))


def fill_routine(halfword: int, words: int) -> Routine:
    code = Routine("fill", unroll_budget=32)
    target, value = code.target("to"), zero_pair(code, halfword)
    with code.repeat(words):
        code.store("str", value, target)
        code.advance(target, 4)
    return code
