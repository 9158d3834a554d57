"""Faults that the firmware's own handler takes."""

from dataclasses import dataclass

from ....firmware_gen.targets.system_registers import CFSR
from ..timing.decode import decode
from .cpu import Cpu
from .memory import EXECUTE, PAGE_BYTES, READ, WRITE, Memory
from .nvic import BUS_FAULT, MEM_MANAGE, USAGE_FAULT

_VERBS = {READ: "read of", WRITE: "write to", EXECUTE: "jump to"}
# By the byte of CFSR that holds the cause.
_EXCEPTIONS = ((MEM_MANAGE, "MEMFAULTENA"), (BUS_FAULT, "BUSFAULTENA"), *[(USAGE_FAULT, "USGFAULTENA")] * 2)


@dataclass
class CoreFault(Exception):
    """`causes` are bits of CFSR; `why` may hold the address."""

    why: str
    causes: tuple[str, ...]
    page: int = 0
    pc: int | None = None

    @property
    def exception(self) -> tuple[int, str]:
        """Its number, and the bit of SHCSR without which it becomes a HardFault."""
        return _EXCEPTIONS[CFSR[self.causes[0]].shift // 8]


def refused_access(page: int, needed: int, present: int, allowed: int) -> CoreFault:
    """`present` is what the memory there can do, and `allowed` what the MPU permits."""
    if not allowed & needed:
        causes = ("IACCVIOL",) if needed == EXECUTE else ("DACCVIOL", "MMARVALID")
    else:
        causes = ("IBUSERR",) if needed == EXECUTE else ("PRECISERR", "BFARVALID")
    problem = "which is not allowed there" if present else "where nothing is mapped"
    return CoreFault(f"a {_VERBS[needed]} {{:#010x}}, {problem}", causes, page)


def exact_address(cpu: Cpu, memory: Memory, page: int, pc: int) -> int:
    """Unicorn gives only the page of a refused access. The instruction has the rest."""
    address = pc
    for _, instruction in decode(memory.read(pc, 4), pc)[:1]:
        if (access := instruction.access) and memory.bank_at(pc):
            base, index = (cpu[name] if name else 0 for name in (access.base, access.index))
            address = (base + access.offset + (index << access.shift)) & 0xFFFFFFFF
    return address if 0 <= address - page < PAGE_BYTES else page
