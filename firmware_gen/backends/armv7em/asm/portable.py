"""Print a routine as C for any little-endian core, with its loops as they were written."""

from collections.abc import Iterator
from itertools import count

from .opcodes import OPCODES
from .statements import Body, Function, Statement, Variable, flatten


def parameter_list(routine: Function) -> str:
    declarations = (
        f"{variable.c_type} {variable.name}_".replace("* ", "*") for variable in routine.parameters
    )
    return ", ".join(declarations)


def c_body(routine: Function) -> list[str]:
    lines = [
        f"{variable.c_type.replace('void', 'uint8_t')} {variable.name} = {variable.name}_;".replace("* ", "*")
        for variable in routine.parameters
    ]
    locals_: dict[str, None] = {}
    names = {variable: variable.name for variable in (*routine.parameters, *routine.floats)}
    lines += [f"float {variable.name} = 0; (void){variable.name};" for variable in routine.floats]
    body = list(_lines(routine.body, names, locals_, 0))
    return [*lines, *(f"uint32_t {name};" for name in locals_), *body]


def _lines(body: Body, outer: dict[Variable, str], locals_: dict[str, None], depth: int) -> Iterator[str]:
    """A value takes the name of one that is used no more, since at -O0 each name costs stack."""
    last_use = {v: at for at, item in enumerate(body) for used in flatten([item]) for v in used.sources}
    names = outer
    for at, item in enumerate(body):
        if isinstance(item, Statement) and item.opcode == "fence":
            continue
        if isinstance(item, Statement):
            if item.result and item.result not in names:
                name = next(f"v{number}" for number in count() if f"v{number}" not in names.values())
                names = names | {item.result: name}
                locals_[name] = None
            yield _statement(item, names)
        else:
            turns = names[item.count] if isinstance(item.count, Variable) else item.count
            yield f"for (uint32_t i{depth} = 0; i{depth} < {turns}; i{depth}++) {{"
            yield from (f"    {line}" for line in _lines(item.body, names, locals_, depth + 1))
            yield "}"
        names = {
            value: name for value, name in names.items() if value in outer or last_use.get(value, 0) > at
        }


def _statement(statement: Statement, names: dict[Variable, str]) -> str:
    operands = dict(zip("abc", (names[source] for source in statement.sources), strict=False))
    if statement.opcode == "advance":
        return f"{operands['a']} += {statement.immediate};"
    if statement.result and statement.result.float_register is not None:
        operands["e"] = f"s{statement.result.float_register + 1}"
    code = OPCODES[statement.opcode].c.format(n=statement.immediate, **operands)
    return (
        f"{names[statement.result]} = ({statement.result.c_type})({code});"
        if statement.result
        else f"{code};"
    )
