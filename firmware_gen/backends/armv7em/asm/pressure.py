"""How many registers a straight run needs, as its instructions are taken out of their order."""

from collections.abc import Sequence

from .unroll import Instruction

_DONE = -(1 << 20)


class Pressure:
    """An instruction may go early only if those that it passes still fit in their written order.

    So there is always one that can go next, and a schedule never runs out of registers.
    """

    def __init__(self, instructions: Sequence[Instruction], before: set[int], after: set[int]) -> None:
        """`before` and `after` are the virtual registers that are live at the two ends of the run."""
        self._uses: dict[int, list[int]] = {}  # those still to come, of each register that dies here
        self._defines: list[bool] = []
        known: set[int | None] = set(before)
        for index, instruction in enumerate(instructions):
            for register in {*instruction.sources, instruction.result}:
                if register is not None and register >= 0 and register not in after:
                    self._uses.setdefault(register, []).append(index)
            result = instruction.result
            self._defines.append(result is not None and result >= 0 and result not in known)
            known.add(result)
        # For each instruction: each register that it is the last to use, with the use before it or -1.
        self._releases: list[dict[int, int]] = [{} for _ in instructions]
        self._mortal: list[list[int]] = [[] for _ in instructions]
        for register, uses in self._uses.items():
            self._note_release(register)
            for index in uses:
                self._mortal[index].append(register)
        self._live = live = len(before)
        self._needs: list[int] = []  # after each instruction, if the rest go in order
        for index, defines in enumerate(self._defines):
            live += defines - len(self._releases[index])
            self._needs.append(live)
        self.first = 0  # the earliest instruction that has not gone

    def allows(self, index: int, limit: int) -> bool:
        if index == self.first or not self._defines[index]:
            return True
        freed_from = min(self._releases[index].values(), default=index)
        if freed_from < 0:
            return True
        return self._live < limit and max(self._needs[self.first : freed_from], default=0) < limit

    def take(self, index: int) -> None:
        needs, releases = self._needs, list(self._releases[index].values())
        for earlier in range(self.first, index):
            needs[earlier] += self._defines[index] - sum(at <= earlier for at in releases)
        self._live += self._defines[index] - releases.count(-1)
        for register in self._mortal[index]:
            self._uses[register].remove(index)
            self._note_release(register)
        needs[index] = _DONE
        while self.first < len(needs) and needs[self.first] < _DONE // 2:
            self.first += 1

    def _note_release(self, register: int) -> None:
        if uses := self._uses[register]:
            self._releases[uses[-1]][register] = uses[-2] if len(uses) > 1 else -1
