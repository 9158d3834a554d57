"""A block of GPIO pins. Nothing is connected to them, and an input reads high, as with a pull-up."""

from collections.abc import Callable

from ....firmware_gen.targets.imxrt import registers as reg
from .peripherals import BLOCK_BYTES

ALL_PINS = 0xFFFFFFFF
_DR, _GDIR, _PSR, _ISR, _SET, _CLEAR, _TOGGLE = (
    register.address % BLOCK_BYTES
    for register in (
        reg.GPIO_DR,
        reg.GPIO_GDIR,
        reg.GPIO_PSR,
        reg.GPIO_ISR,
        reg.GPIO_DR_SET,
        reg.GPIO_DR_CLEAR,
        reg.GPIO_DR_TOGGLE,
    )
)


class Gpio:
    def __init__(self, name: str, on_change: Callable[[str, bool], None]) -> None:
        self._name, self._on_change = name, on_change
        self._words = {_DR: 0, _GDIR: 0}

    def read(self, address: int, size: int = 4) -> int:
        offset = address % BLOCK_BYTES
        if offset in (_DR, _PSR):
            return self._words[_DR] | ~self._words[_GDIR] & ALL_PINS
        return 0 if offset == _ISR else self._words.get(offset, 0)  # a write only clears flags; none is set

    def write(self, address: int, value: int, size: int = 4) -> None:
        offset, before = address % BLOCK_BYTES, self._words[_DR]
        levels = {_SET: before | value, _CLEAR: before & ~value, _TOGGLE: before ^ value}
        if offset in levels:
            offset, value = _DR, levels[offset]
        self._words[offset] = value
        changed = (before ^ self._words[_DR]) & self._words[_GDIR]
        for pin in range(changed.bit_length()):
            if changed >> pin & 1:
                self._on_change(f"{self._name}.{pin}", bool(self._words[_DR] >> pin & 1))
