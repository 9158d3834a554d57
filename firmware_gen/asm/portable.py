"""Print a routine as C for any little-endian core, with its loops as they were written."""

from collections.abc import Iterator

from .opcodes import OPCODES
from .routine import Body, Routine, Statement, Variable


def parameter_list(routine: Routine) -> str:
    declarations = (
        f"{variable.c_type} {variable.name}_".replace("* ", "*") for variable in routine.parameters
    )
    return ", ".join(declarations)


def c_body(routine: Routine) -> list[str]:
    lines = [
        f"{variable.c_type.replace('void', 'uint8_t')} {variable.name} = {variable.name}_;".replace("* ", "*")
        for variable in routine.parameters
    ]
    return [*lines, *_lines(routine.live_body, 0)]


def _lines(body: Body, depth: int) -> Iterator[str]:
    for item in body:
        if isinstance(item, Statement):
            yield _statement(item)
            continue
        count = item.count.name if isinstance(item.count, Variable) else item.count
        yield f"for (uint32_t i{depth} = 0; i{depth} < {count}; i{depth}++) {{"
        yield from (f"    {line}" for line in _lines(item.body, depth + 1))
        yield "}"


def _statement(statement: Statement) -> str:
    names = dict(zip("abc", (source.name for source in statement.sources), strict=False))
    if statement.opcode == "advance":
        return f"{names['a']} += {statement.immediate};"
    code = OPCODES[statement.opcode].c.format(n=statement.immediate, **names)
    if statement.result is None:
        return f"{code};"
    declaration = "" if statement.result in statement.sources else "uint32_t "
    return f"{declaration}{statement.result.name} = (uint32_t)({code});"
