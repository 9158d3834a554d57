"""What the core saves on the stack when it takes an exception, and restores when it returns."""

import struct
from collections.abc import Callable

from .cpu import Cpu
from .memory import Memory

IT_STATE = 0x0600FC00
FLAGS = 0xF80F0000 | IT_STATE
THUMB, REALIGNED, EXCEPTION_NUMBER = 1 << 24, 1 << 9, 0x1FF
UNPRIVILEGED, USES_PROCESS_STACK, HAS_FLOATS = 1, 2, 4  # CONTROL
# EXC_RETURN
TO_HANDLER, TO_THREAD, TO_PROCESS_STACK, WITHOUT_FLOATS = 0xFFFFFFE1, 8, 4, 0x10
_INTEGERS = ("r0", "r1", "r2", "r3", "r12", "lr")
_FLOATS = (*(f"s{number}" for number in range(16)), "fpscr")
BASIC_BYTES, EXTENDED_BYTES = 32, 104


class Frames:
    """Floating-point registers are saved at once, where silicon waits until the handler uses one."""

    def __init__(self, cpu: Cpu, memory: Memory) -> None:
        self._cpu, self._memory = cpu, memory
        self._read_integers, self._read_floats = map(cpu.register_reader, (_INTEGERS, _FLOATS))
        self._write_integers, self._write_floats = map(cpu.register_writer, (_INTEGERS, _FLOATS))

    def push(self, number: int, resume_at: int, saves_floats: bool) -> None:
        """Leaves the core in handler mode, on the main stack."""
        cpu = self._cpu
        status, interrupted, stack = cpu["cpsr"], cpu["ipsr"], cpu["sp"]
        cpu["ipsr"] = number  # only now may CONTROL be written, whatever the thread's privilege
        control = cpu["control"]
        has_floats = saves_floats and bool(control & HAS_FLOATS)
        saved_status = status & FLAGS | THUMB | interrupted | REALIGNED * (stack >> 2 & 1)
        frame = _values(*self._read_integers) + struct.pack("<2I", resume_at & ~1, saved_status)
        if has_floats:
            frame += _values(*self._read_floats) + bytes(4)
            cpu["control"] = control & ~HAS_FLOATS
        stack = (stack - len(frame)) & 0xFFFFFFF8
        self._memory.write(stack, frame)
        on_process_stack = not interrupted and bool(control & USES_PROCESS_STACK)
        cpu["psp" if on_process_stack else "msp"] = stack
        back = TO_THREAD * (not interrupted) | TO_PROCESS_STACK * on_process_stack
        cpu["lr"] = TO_HANDLER | back | WITHOUT_FLOATS * (not has_floats)
        cpu["cpsr"] = status & ~IT_STATE

    def pop(self, exc_return: int, saves_floats: bool) -> int:
        """The address at which the core goes on."""
        cpu, has_floats = self._cpu, not exc_return & WITHOUT_FLOATS
        name = "psp" if exc_return & TO_PROCESS_STACK else "msp"
        stack = cpu[name]
        frame = self._memory.read(stack, EXTENDED_BYTES if has_floats else BASIC_BYTES)
        resume_at, status = struct.unpack_from("<2I", frame, 4 * len(_INTEGERS))
        _set_values(*self._write_integers, frame)
        if has_floats:
            _set_values(*self._write_floats, frame[BASIC_BYTES:])
        cpu[name] = (stack + len(frame) + 4 * bool(status & REALIGNED)) & 0xFFFFFFFF
        cpu["cpsr"] = cpu["cpsr"] & ~FLAGS | status & FLAGS
        control = cpu["control"]
        if saves_floats:
            control = control & ~HAS_FLOATS | HAS_FLOATS * has_floats
        if exc_return & TO_THREAD:
            # The stack can be chosen only in thread mode, and only with privilege.
            cpu["control"] = control & ~UNPRIVILEGED
            control = control & ~USES_PROCESS_STACK | USES_PROCESS_STACK * (name == "psp")
        cpu["ipsr"] = 0 if exc_return & TO_THREAD else status & EXCEPTION_NUMBER
        cpu["control"] = control
        return resume_at | 1


def _values(read: Callable[[], int], words: memoryview) -> bytes:
    read()
    return words.tobytes()


def _set_values(write: Callable[[], int], words: memoryview, data: bytes) -> None:
    words.cast("B")[:] = data[: words.nbytes]
    write()
