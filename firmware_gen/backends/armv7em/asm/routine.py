"""The description of a kernel: plain nested loops over pointers and 32-bit values.

Write loops as they are meant and move pointers freely. The assembly printer unrolls the loops and
folds the moves into addresses, so neither costs anything unless it must.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ....layer import Assembly
from ....targets.pipeline import Core
from . import portable, thumb
from .estimate import estimate_cycles
from .statements import Body, Function, Loop, Statement, Variable, flatten
from .unroll import immediates

FLOAT_REGISTERS = 32


class Routine:
    """A function of at most six parameters. Values that outlive a loop's turn change only in place."""

    def __init__(self, kind: str, unroll_budget: int = 128) -> None:
        self.kind = kind
        self.unroll_budget = unroll_budget  # instructions that one unrolled loop may take
        self.parameters: list[Variable] = []
        self.body: Body = []
        self._open = self.body
        self._values = 0
        self._floats: dict[int, Variable] = {}
        self._followers: dict[Variable, Variable] = {}

    def source(self, name: str, cold: bool = False) -> Variable:
        return self._parameter(Variable(name, "const void *", cold))

    def target(self, name: str, cold: bool = False) -> Variable:
        return self._parameter(Variable(name, "void *", cold))

    def count(self, name: str) -> Variable:
        return self._parameter(Variable(name, cold=True))

    def do(self, opcode: str, *sources: Variable, n: int = 0) -> Variable:
        """Compute a new value. Loads take their pointer, and `n` as the offset."""
        self._values += 1
        result = Variable(f"v{self._values}")
        self._open.append(Statement(opcode, result, sources, n))
        return result

    def update(self, result: Variable, opcode: str, *sources: Variable, n: int = 0) -> None:
        """Change `result`, which is one of the sources, in place."""
        assert result in sources
        self._open.append(Statement(opcode, result, sources, n))

    def float_register(self, index: int) -> Variable:
        if index not in self._floats:
            assert 0 <= index < FLOAT_REGISTERS
            self._floats[index] = Variable(f"s{index}", "float", float_register=index)
        return self._floats[index]

    def set_float(self, index: int, opcode: str, *sources: Variable, n: int = 0) -> None:
        self._open.append(Statement(opcode, self.float_register(index), sources, n))

    def set_float_pair(self, first: int, low: Variable, high: Variable) -> None:
        """Two neighbouring registers take the bits of two values."""
        self.float_register(first + 1)
        self.set_float(first, "vmov_pair", low, high)

    def store(self, opcode: str, value: Variable, pointer: Variable, offset: int = 0) -> None:
        self._open.append(Statement(opcode, None, (pointer, value), offset))

    def advance(self, pointer: Variable, distance: int) -> None:
        if distance:
            self._open.append(Statement("advance", pointer, (pointer,), distance))
        if follower := self._followers.get(pointer):
            self.advance(follower, distance)

    def move_together(self, pointer: Variable, follower: Variable) -> None:
        """From now on, `follower` advances whenever `pointer` does."""
        self._followers[pointer] = follower

    def fence(self) -> None:
        """No load after this goes before a store that precedes it."""
        self._open.append(Statement("fence", None))

    def number(self, value: int) -> Variable:
        result = self.do("movw", n=value & 0xFFFF)
        if high := value >> 16 & 0xFFFF:
            self.update(result, "movt", result, n=high)
        return result

    def stacked(self, value: Variable) -> Variable:
        """A copy that lies on the stack between its uses."""
        result = self.do("add_n", value)
        result.on_stack = True
        return result

    def add_number(self, value: Variable, addend: int) -> Variable:
        for part in immediates(abs(addend)):
            value = self.do("add_n" if addend > 0 else "sub_n", value, n=part)
        return value

    @contextmanager
    def repeat(self, count: int | Variable) -> Iterator[None]:
        """Values made inside a loop are not to be used after it. A count of 0 drops the body."""
        outer, loop = self._open, Loop(count)
        self._open = loop.body
        yield
        self._open = outer
        if count == 1:
            outer.extend(loop.body)
        elif count != 0 and loop.body:
            outer.append(loop)

    def cycles(self, core: Core, turns: int = 1) -> float:
        """An estimate for one call, in which a count that is a parameter is `turns`."""
        return estimate_cycles(self._function(), core, turns)

    def assemble(self, core: Core | None) -> Assembly:
        function = self._function()
        code = thumb.assemble(function, core) if core else thumb.Thumb([], 0, 0)
        c_form = portable.parameter_list(function), portable.c_body(function)
        return Assembly(code.lines, code.code_bytes, code.stack_bytes, *c_form, needs_fpu=bool(self._floats))

    @cached_property
    def live_body(self) -> Body:
        """The body without values that no store needs, such as the twin of an odd filter."""
        statements, needed = flatten(self.body), set(self.parameters)
        for statement in reversed(statements * 2):  # twice, for what a loop's next turn uses
            if statement.result is None or statement.result in needed:
                needed.update(statement.sources)

        def keep(body: Body) -> Body:
            kept = (replace(item, body=keep(item.body)) if isinstance(item, Loop) else item for item in body)
            return [
                item for item in kept if isinstance(item, Loop) or item.result in needed or not item.result
            ]

        return keep(self.body)

    @cached_property
    def name(self) -> str:
        """Equal routines get equal names, so that layers share them. Ask only once it is complete."""
        text = repr((self.parameters, self.body, self.unroll_budget))
        return f"{self.kind}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    def _function(self) -> Function:
        return Function(self.parameters, self.live_body, self.unroll_budget, list(self._floats.values()))

    def _parameter(self, variable: Variable) -> Variable:
        assert len(self.parameters) < 6
        self.parameters.append(variable)
        return variable
