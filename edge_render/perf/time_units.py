"""Times as programs print them: a number, and a unit."""

import re

PREFIXES = {
    "n": 1e-6, "nano": 1e-6, "u": 1e-3, "µ": 1e-3, "μ": 1e-3, "micro": 1e-3, "m": 1, "milli": 1, "": 1e3,
}  # fmt: skip
MILLISECONDS = {
    prefix + unit: factor
    for prefix, factor in PREFIXES.items()
    for unit in ("s", "sec", "secs", "second", "seconds")
}
UNIT = "|".join(MILLISECONDS)
_WITH_UNIT = re.compile(rf"(.*\d)\s*({UNIT})")


def split_unit(text: str) -> tuple[str, float | None]:
    """The text without the unit that follows its number, and that unit in milliseconds."""
    found = _WITH_UNIT.fullmatch(text.lower())
    return (found[1], MILLISECONDS[found[2]]) if found else (text, None)
