"""Pieces of C that the lowerings share. Loops are unrolled here, so they stay fast at -Os too."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from ..layer import Layer
from ..strides import Axis

UNROLL = 4
# The back end has the helpers that name an instruction, each with plain C for other processors.
_HELPER_FILES = ("templates/operators/*.h", "backends/*/instructions.h")
_DEFINED_NAME = re.compile(r"^(?:#define (\w+)|typedef .* (\w+);|(?:HELPER|static) [^(]*?(\w+)\()", re.M)


@cache
def _helpers() -> dict[str, str]:
    """Each paragraph of the helper files, by the name that it defines."""
    files = sorted(file for pattern in _HELPER_FILES for file in Path(__file__).parents[1].glob(pattern))
    paragraphs = [part for file in files for part in file.read_text(encoding="utf-8").split("\n\n")]
    return {"".join(_DEFINED_NAME.findall(paragraph)[0]): paragraph for paragraph in paragraphs}


def add_statements(layer: Layer, *statements: str) -> None:
    """Add statements to the layer, with the helpers that they use."""
    code = lines(statements)
    _require_helpers(layer, code)
    layer.add_code(code)


def _require_helpers(layer: Layer, code: str, within: str = "") -> None:
    for name in dict.fromkeys(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", code))):
        if name in _helpers() and name != within and name not in layer.support:
            source = _helpers()[name]
            _require_helpers(layer, source, within=name)
            layer.require(name, source)


def lines(statements: Iterable[str]) -> str:
    return "\n".join(textwrap.dedent(statement).strip("\n").rstrip() for statement in statements if statement)


def block(header: str, *statements: str) -> str:
    return f"{header} {{\n{textwrap.indent(lines(statements), '    ')}\n}}".lstrip()


def loop(index: str, count: int | str, *statements: str, start: int | str = 0) -> str:
    return block(f"for (int {index} = {start}; {index} < {count}; {index}++)", *statements)


def unrolled(index: str, count: int, body: Callable[[list[str]], Iterable[str]], width: int = UNROLL) -> str:
    """A loop whose `body` gets the index expressions of up to `width` turns at a time."""
    looped = count - count % width if count >= 2 * width else 0
    parts = []
    if looped:
        turns = [index, *(f"{index} + {turn}" for turn in range(1, width))]
        parts.append(block(f"for (int {index} = 0; {index} < {looped}; {index} += {width})", *body(turns)))
    for start in range(looped, count, width):
        parts.append(block("", *body([str(turn) for turn in range(start, min(start + width, count))])))
    return lines(parts)


def times(index: str, factor: int) -> str:
    if index.isdigit() or factor == 0:
        return str(int(index) * factor if factor else 0)
    return index if factor == 1 else f"{f'({index})' if ' ' in index else index} * {factor}"


def plus(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if str(term) != "0").replace("+ -", "- ") or "0"


def nest(axes: Sequence[Axis], *statements: str, prefix: str = "i") -> str:
    """Loops whose indices are `prefix` and a number."""
    code = lines(statements)
    for depth, axis in reversed(list(enumerate(axes))):
        code = loop(f"{prefix}{depth}", axis.count, code)
    return code


def offset(axes: Sequence[Axis], operand: int, prefix: str = "i") -> str:
    """Where an operand stands inside `nest(axes)`."""
    return plus(*(times(f"{prefix}{depth}", axis.strides[operand]) for depth, axis in enumerate(axes)))
