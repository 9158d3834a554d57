"""One channel's row as words of two values, and which products a block of pixels takes from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ....int8_layers import Axis

FREE_REGISTERS = 10  # beside two pointers and two loads in flight
MOST_PIXELS = 8
SEGMENT_TAPS = 16  # a longer row of taps is a loop over segments, so that its code and registers stay few

Halves = tuple[int | None, int | None]  # what belongs to a word's low and high half


@dataclass(frozen=True)
class Row:
    """`words` has the input column in each half, and `products` has (word, pixel, the taps that meet it)."""

    words: tuple[Halves, ...]
    products: tuple[tuple[int, int, Halves], ...]
    pixels: int

    def weight_words(self) -> list[Halves]:
        """Every pair that is used together, then the taps that no pair holds."""
        pairs = list(dict.fromkeys(taps for _, _, taps in self.products if None not in taps))
        used = dict.fromkeys(tap for _, _, taps in self.products for tap in taps)
        alone = [tap for tap in used if tap is not None and not any(tap in pair for pair in pairs)]
        return pairs + list(zip(alone[0::2], [*alone[1::2], None], strict=False))

    def instructions(self, weights: list[Halves]) -> list[tuple[str, int, int, int]]:
        """(opcode, pixel, word of the plane, word of weights)"""
        found = []
        for word, pixel, taps in self.products:
            if None not in taps:
                found.append(("smlad", pixel, word, weights.index(taps)))
                continue
            half = int(taps[0] is None)
            index = next(index for index, pair in enumerate(weights) if taps[half] in pair)
            found.append((f"smla{'bt'[half]}{'bt'[weights[index].index(taps[half])]}", pixel, word, index))
        return found

    def registers(self) -> int:
        """The sums, and the most words of weights that are held at once."""
        uses = [index for *_, index in self.instructions(self.weight_words())]
        spans = [[at for at, use in enumerate(uses) if use == index] for index in set(uses)]
        held = (sum(span[0] <= at <= span[-1] for span in spans) for at in range(len(uses)))
        return self.pixels + max(held, default=0)


@cache
def padded_row(x: Axis, pixels: int) -> Row:
    """For a block anywhere in a row that is staged with its padding. Columns count from the block's first."""
    words = [(column, column + 1) for column in range(0, x.span(pixels), 2)]
    return row_of_words(x, pixels, 0, words)


@cache
def whole_row(x: Axis) -> Row | None:
    """A narrow row as one block that skips the padding. An odd one has room to repeat a column."""
    if x.outputs > MOST_PIXELS or x.inputs > 2 * MOST_PIXELS + 1:
        return None
    layouts: list[Sequence[int]] = [range(start, x.inputs, 2) for start in (0, -1)]
    if x.inputs % 2 and x.inputs > 1:
        layouts.append([*range(0, x.inputs - 1, 2), x.inputs - 2])

    def inside(column: int) -> int | None:
        return column if 0 <= column < x.inputs else None

    rows = [
        row_of_words(x, x.outputs, x.pad, [(inside(at), inside(at + 1)) for at in starts])
        for starts in layouts
    ]
    best = min(rows, key=lambda row: (len(row.products), len(row.words)))
    return best if best.products and best.registers() <= FREE_REGISTERS else None


@cache
def block_pixels(x: Axis) -> int:
    """The widest block that fits the registers and starts the next one on a word, best with no rest."""
    widths = [
        pixels
        for pixels in range(1, min(x.outputs, MOST_PIXELS) + 1)
        if (pixels * x.stride % 2 == 0 or pixels == x.outputs)
        and (pixels <= 2 or padded_row(x, pixels).registers() <= FREE_REGISTERS)
    ]
    return min(widths, key=lambda pixels: (-(-x.outputs // pixels) + 0.5 * bool(x.outputs % pixels), pixels))


def row_of_words(x: Axis, pixels: int, pad: int, words: Sequence[Halves]) -> Row:
    products = []
    for pixel in range(pixels):
        wanted = {pixel * x.stride - pad + tap * x.dilation: tap for tap in range(x.taps)}
        for halves_needed in (2, 1):  # words that serve two taps go first
            for index, columns in enumerate(words):
                if sum(column in wanted for column in columns) >= halves_needed:
                    low, high = (None if column is None else wanted.pop(column, None) for column in columns)
                    products.append((index, pixel, (low, high)))
    return Row(tuple(words), tuple(sorted(products, key=lambda product: product[:2])), pixels)
