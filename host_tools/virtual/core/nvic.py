"""The interrupt controller: which exceptions are enabled, pending and active, and which comes next."""

from collections.abc import Callable

from ....firmware_gen.targets import system_registers as reg

NMI, HARD_FAULT, MEM_MANAGE, BUS_FAULT, USAGE_FAULT, SV_CALL, PEND_SV, SYS_TICK = 2, 3, 4, 5, 6, 11, 14, 15
FIRST_INTERRUPT, INTERRUPTS = 16, 240
PRIORITY_BITS = 0xF0
THREAD_PRIORITY = 256
_FIXED_PRIORITIES = {NMI: -2, HARD_FAULT: -1}
_BIT_REGISTERS = range(reg.NVIC_ISER.address, reg.NVIC_IABR.address + 0x80)
_INTERRUPT_PRIORITIES = range(reg.NVIC_IPR.address, reg.NVIC_IPR.address + INTERRUPTS)
_SYSTEM_PRIORITIES = range(reg.SHPR1.address, reg.SHPR3.address + 4)


class Nvic:
    """Exceptions go by their numbers. `notify` says that one may have become ready to be taken."""

    def __init__(self, notify: Callable[[], None]) -> None:
        self.enabled: set[int] = set()  # of the interrupts; the core's own exceptions always are
        self.pending: set[int] = set()
        self.active: list[int] = []  # the one whose handler runs is last
        self.grouping = 0
        self._priorities = bytearray(FIRST_INTERRUPT + INTERRUPTS)
        self._raised: set[int] = set()
        self._notify = notify

    def pend(self, number: int) -> None:
        self.pending.add(number)
        self._notify()

    def set_line(self, interrupt: int, is_raised: bool) -> None:
        """A peripheral holds its line up until the handler has removed the cause."""
        number = FIRST_INTERRUPT + interrupt
        if not is_raised:
            self._raised.discard(number)
        elif number not in self._raised:
            self._raised.add(number)
            if number not in self.active:
                self.pend(number)

    def priority(self, number: int) -> int:
        """Lower is more urgent. Only the part that decides on preemption."""
        return _FIXED_PRIORITIES.get(number) or self.group(self._priorities[number])

    def group(self, priority: int) -> int:
        return priority & PRIORITY_BITS & ~((2 << self.grouping) - 1)

    @property
    def running_priority(self) -> int:
        return min(map(self.priority, self.active), default=THREAD_PRIORITY)

    def most_urgent(self) -> int | None:
        ready = [number for number in self.pending if number < FIRST_INTERRUPT or number in self.enabled]
        return min(ready, key=lambda n: (self.priority(n), self._priorities[n], n), default=None)

    def activate(self, number: int) -> None:
        self.pending.discard(number)
        self.active.append(number)

    def finish(self) -> None:
        number = self.active.pop()
        if number in self._raised:
            self.pending.add(number)

    def has_register(self, address: int) -> bool:
        is_single = address in (reg.ICSR.address, reg.STIR.address)
        return is_single or address in _BIT_REGISTERS or self._priority_index(address) is not None

    def read(self, address: int, size: int = 4) -> int:
        if (index := self._priority_index(address)) is not None:
            return int.from_bytes(self._priorities[index : index + size], "little")
        if address == reg.ICSR.address:
            return self._status()
        if address not in _BIT_REGISTERS:
            return 0
        kind, first = _bit_register(address)
        numbers = self.active if kind == reg.NVIC_IABR.address else self._set_of(kind)
        return sum(1 << (number - first) for number in numbers if first <= number < first + 8 * size)

    def write(self, address: int, value: int, size: int = 4) -> None:
        if (index := self._priority_index(address)) is not None:
            self._priorities[index : index + size] = bytes(
                value >> 8 * n & PRIORITY_BITS for n in range(size)
            )
        elif address == reg.ICSR.address:
            for number, name in ((PEND_SV, "PENDSV"), (SYS_TICK, "PENDST")):
                if reg.ICSR[f"{name}SET"].read(value):
                    self.pending.add(number)
                if reg.ICSR[f"{name}CLR"].read(value):
                    self.pending.discard(number)
        elif address == reg.STIR.address:
            self.pending.add(FIRST_INTERRUPT + value % INTERRUPTS)
        else:
            self._write_bits(address, value)
        if self.pending:
            self._notify()

    def _write_bits(self, address: int, value: int) -> None:
        kind, first = _bit_register(address)
        numbers = {
            first + bit for bit in range(32) if value >> bit & 1 and first + bit < len(self._priorities)
        }
        if kind in (reg.NVIC_ISER.address, reg.NVIC_ISPR.address):
            self._set_of(kind).update(numbers)
        elif kind == reg.NVIC_ICER.address:
            self.enabled -= numbers
        elif kind == reg.NVIC_ICPR.address:
            self.pending -= numbers - self._raised.difference(self.active)

    def _set_of(self, kind: int) -> set[int]:
        return self.enabled if kind < reg.NVIC_ISPR.address else self.pending

    def _status(self) -> int:
        fields = {
            "VECTACTIVE": self.active[-1] if self.active else 0,
            "RETTOBASE": len(self.active) < 2,
            "VECTPENDING": self.most_urgent() or 0,
            "ISRPENDING": max(self.pending, default=0) >= FIRST_INTERRUPT,
            "PENDSTSET": SYS_TICK in self.pending,
            "PENDSVSET": PEND_SV in self.pending,
        }
        return sum(reg.ICSR[name].place(value) for name, value in fields.items())

    @staticmethod
    def _priority_index(address: int) -> int | None:
        if address in _INTERRUPT_PRIORITIES:
            return FIRST_INTERRUPT + address - _INTERRUPT_PRIORITIES.start
        return MEM_MANAGE + address - _SYSTEM_PRIORITIES.start if address in _SYSTEM_PRIORITIES else None


def _bit_register(address: int) -> tuple[int, int]:
    """The address of the first register of its kind, and the exception that its lowest bit stands for."""
    return address & ~0x7F, FIRST_INTERRUPT + 8 * (address & 0x7F)
