"""Registers that hold what is written to them."""

from collections.abc import Callable, Iterable

from ....firmware_gen.targets.system_registers import Register

Effect = Callable[[int], None]  # of a write; it gets the word that the register held before


class RegisterFile:
    def __init__(self, registers: Iterable[Register]) -> None:
        self.words = {register.address: register.reset for register in registers}
        self._effects: dict[int, Effect] = {}

    def field(self, register: Register, name: str) -> int:
        return register[name].read(self.words[register.address])

    def set_field(self, register: Register, name: str, value: int) -> None:
        """From inside the chip: nothing is checked."""
        kept = self.words[register.address] & ~register[name].mask
        self.words[register.address] = kept | register[name].place(value)

    def _on_write(self, effect: Effect, *registers: Register) -> None:
        self._effects |= {register.address: effect for register in registers}

    def _part(self, address: int, size: int) -> int:
        return self.words.get(address & ~3, 0) >> 8 * (address & 3) & ((1 << 8 * size) - 1)

    def _merged(self, address: int, value: int, size: int) -> int:
        """The whole word, after a write to a part of it."""
        shift = 8 * (address & 3)
        mask = ((1 << 8 * size) - 1) << shift
        return self.words.get(address & ~3, 0) & ~mask | value << shift & mask

    def _store(self, address: int, word: int) -> None:
        before, self.words[address] = self.words.get(address, 0), word
        if effect := self._effects.get(address):
            effect(before)
