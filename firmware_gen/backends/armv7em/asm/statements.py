"""What a routine is made of: statements in nested loops."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Variable:
    name: str
    c_type: str = "uint32_t"
    cold: bool = False  # may live on the stack when registers are short
    float_register: int | None = None
    on_stack: bool = field(default=False, repr=False)  # a value that is touched too seldom to hold a register


@dataclass(frozen=True)
class Statement:
    """An opcode, a "fence", or "advance", which moves the pointer `result` by `immediate` bytes."""

    opcode: str
    result: Variable | None
    sources: tuple[Variable, ...] = ()
    immediate: int = 0


@dataclass
class Loop:
    count: int | Variable  # a variable is at least 1, and is used up
    body: "Body" = field(default_factory=list)


Body = list[Statement | Loop]


def flatten(body: Body) -> list[Statement]:
    """A loop whose count is a variable adds a statement that reads it."""
    statements = []
    for item in body:
        if isinstance(item, Loop) and isinstance(item.count, Variable):
            statements.append(Statement("count", None, (item.count,)))
        statements += flatten(item.body) if isinstance(item, Loop) else [item]
    return statements


@dataclass(frozen=True)
class Function:
    """A complete routine, as the printers take it."""

    parameters: list[Variable]
    body: Body
    unroll_budget: int  # instructions that one unrolled loop may take
    floats: list[Variable]  # the FPU's registers that it uses
