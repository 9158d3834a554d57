"""The layers of an iso-surface picture, from what users type."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.errors import EdgesmithError
from .colours import Colour, parse_colour
from .volume import Volume

MAX_LAYERS = 16
PALETTE = ("#7fb8e0", "#f29a38", "#7bc96f", "#e0607e", "#b18ce0", "#f0e070")


@dataclass(frozen=True)
class Layer:
    level: float
    colour: Colour
    opacity: float

    @property
    def rgba(self) -> tuple[float, float, float, float]:
        return *self.colour, self.opacity


def make_layers(
    volume: Volume,
    levels: Sequence[float | str],
    colours: Sequence[str] = (),
    opacities: Sequence[float] = (),
) -> list[Layer]:
    """A level is a value, or a quantile such as "90%". By default outer layers are fainter."""
    if len(levels) > MAX_LAYERS:
        raise EdgesmithError(f"{len(levels)} levels are too many.", f"Give up to {MAX_LAYERS}.")
    for name, given in (("colours", colours), ("opacities", opacities)):
        if len(given) not in (0, 1, len(levels)):
            raise EdgesmithError(
                f"There are {len(given)} {name} for {len(levels)} levels.",
                "Give one for each, or one for all.",
            )
    if not all(0 <= opacity <= 1 for opacity in opacities):
        raise EdgesmithError("An opacity is outside 0 to 1.", "Use 0 for clear and 1 for solid.")
    values = [_level_value(volume, level) for level in levels]
    if len(set(values)) < len(values):
        shown = ", ".join(f"{value:g}" for value in values)
        raise EdgesmithError(f"The levels {shown} repeat a value.", "Give each level once.")
    if not opacities:
        opacities = [_default_opacity(value, values, volume.background) for value in values]
    styles = zip(values, itertools.cycle(colours or PALETTE), itertools.cycle(opacities))
    return [Layer(value, parse_colour(colour), opacity) for value, colour, opacity in styles]


def _default_opacity(value: float, values: list[float], background: float) -> float:
    """In a signed map, the levels on each side of zero nest among themselves."""
    nested = sorted(
        (other for other in values if (other > background) == (value > background)),
        key=lambda other: abs(other - background),
    )
    rank = nested.index(value) + 1
    return 1 if rank == len(nested) else 0.5 * rank / len(nested)


def _level_value(volume: Volume, level: float | str) -> float:
    text = str(level).strip().lower()
    try:
        number = float(text.removesuffix("%").removeprefix("q"))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise EdgesmithError(f"{level!r} is not a level.", "Give a value, such as 80, or a quantile: 90%.")
    if text.endswith("%") or text.startswith("q"):
        fraction = number / 100 if text.endswith("%") else number
        if not 0 <= fraction <= 1:
            raise EdgesmithError(f"{level} is not a quantile.", "Use 0% to 100%, or q0 to q1.")
        number = volume.quantile(fraction)
    low, high = volume.range
    if not low < number <= high:
        raise EdgesmithError(
            f"The level {number:g} is outside the volume's range, {low:g} to {high:g}.",
            f"Choose a value above {low:g} and up to {high:g}, or a quantile such as 50%.",
        )
    return number
