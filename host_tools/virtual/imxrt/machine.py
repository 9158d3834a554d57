"""The chip from one reset to the next: the core on Unicorn, joined to its memory and registers."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import unicorn
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import Uc, UcError

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt.pins import ROM_UART
from ..cpu import Cpu, register_number
from ..events import BoardEvent, BoardFault, Halt
from ..memory import EXECUTE, READ, WRITE, Memory
from ..nor_flash import NorFlash
from ..timing.clock import HostClock, ModelledClock
from ..timing.decode import decode
from ..wire import Line
from . import rom_api
from .boot_rom import BootRom
from .peripherals import BLOCK_BYTES, MODELLED_BLOCKS, UART_BLOCKS, Peripherals
from .uart import Lpuart

HARD_FAULT = 3
PAGE_BYTES = 1024  # Unicorn's, and so the finest MPU region that the board honours
IT_STATE = 0x0600FC00
RETURN_TO_THREAD = 0xFFFFFFF9
SPIN = b"\xfe\xe7"  # b .
DOWNLOADER_MODE, INTERNAL_BOOT_MODE = 1, 2
_ACCESSES = {
    unicorn.UC_MEM_READ: (READ, "read of"),
    unicorn.UC_MEM_WRITE: (WRITE, "write to"),
    unicorn.UC_MEM_FETCH: (EXECUTE, "jump to"),
}
_ARGUMENTS = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3)
_STACKED = (*_ARGUMENTS, arm.UC_ARM_REG_R12, arm.UC_ARM_REG_LR, arm.UC_ARM_REG_PC, arm.UC_ARM_REG_XPSR)


@dataclass
class CoreFault(Exception):
    """One that the firmware's handler takes. `causes` are bits of CFSR; `why` may hold the address."""

    why: str
    causes: tuple[str, ...]
    page: int = 0
    pc: int | None = None


@dataclass
class TimingDue(Exception):
    """The firmware has started its cycle counter. Start-up and the flasher run faster for not being timed."""

    pc: int


class Machine:
    def __init__(
        self, board: BoardSpec, flash: NorFlash, line: Line, timed: bool, report: Callable[[str], None]
    ) -> None:
        self.board, self._line, self._report = board, line, report
        self.cpu = Cpu()
        self.memory = Memory(board, flash, rom_api.rom_contents(board.chip))
        self.memory.attach(self.cpu)
        self._timed, self._timing_is_due = timed, False
        self.clock = ModelledClock(board, self.memory.read) if timed else HostClock(board)
        self.peripherals = Peripherals(self.memory, self.clock, self._remap)
        self.peripherals.words[reg.OCOTP_CFG0.address] = flash.chip_id
        self._uarts = {
            UART_BLOCKS[wiring.instance - 1]: Lpuart(wiring, self.peripherals, line, self.cpu.stop)
            for wiring in (ROM_UART, board.uart)
        }
        self._rom_api = rom_api.RomApi(board, self.memory, flash)
        self._in_handler = False
        for block, uart in self._uarts.items():
            self.cpu.map_registers(block * BLOCK_BYTES, BLOCK_BYTES, uart.read, uart.write)
        for block in MODELLED_BLOCKS - self._uarts.keys():
            self.cpu.mmio_map(block * BLOCK_BYTES, BLOCK_BYTES, self._read, block, self._write, block)
        # With its own TLB the board decides on each page, and stores run twenty times faster.
        self.cpu.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self.cpu.hook_add(unicorn.UC_HOOK_TLB_FILL, self._translate)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._trap)
        self.cpu.hook_add(unicorn.UC_HOOK_EDGE_GENERATED, self._check_new_block)

    def boot(self, downloader: bool, check_events: Callable[[], None]) -> None:
        """Run until a BoardEvent is raised."""
        self.peripherals.set_field(reg.SBMR2, "BMOD", DOWNLOADER_MODE if downloader else INTERNAL_BOOT_MODE)
        rom = BootRom(self.board, self.memory, self.peripherals)
        entry, stack = (None if downloader else rom.boot_from_flash()) or rom.serve_downloads(self._line)
        self.cpu.reg_write(arm.UC_ARM_REG_SP, stack)
        # Unicorn announces each new block but the first.
        first = self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._check_block, begin=entry - 1, end=entry - 1)
        while True:
            try:
                self._execute(entry)
            except TimingDue as due:
                assert isinstance(self.clock, ModelledClock)
                self.cpu.hook_del(first)
                self.clock.start(self.cpu)
                self._timing_is_due = False
                self._forget_uart_checks()
                entry = due.pc | 1
            except CoreFault as fault:
                entry = self._enter_handler(fault)
            else:
                check_events()
                raise Halt

    @property
    def pc(self) -> int:
        return self._register(arm.UC_ARM_REG_PC)

    def _register(self, number: int) -> int:
        return int(self.cpu.reg_read(number))

    def _execute(self, entry: int) -> None:
        try:
            self.cpu.run(entry)
        except UcError as error:
            thumb = self._register(arm.UC_ARM_REG_XPSR) >> 24 & 1
            cause = "UNDEFINSTR" if thumb else "INVSTATE"
            raise CoreFault("an instruction that the core cannot run", (cause,)) from error

    def _enter_handler(self, fault: CoreFault) -> int:
        """Take a HardFault, and return the handler's address."""
        pc = self.pc if fault.pc is None else fault.pc
        address = self._exact_address(fault.page, pc)
        why, words = fault.why.format(address), self.peripherals.words
        handler = int.from_bytes(self.memory.read(words[reg.VTOR.address] + 4 * HARD_FAULT, 4), "little")
        if self._in_handler or handler % 2 == 0 or not self.memory.bank_at(handler):
            raise BoardFault(f"{why}, with no handler to take it", pc)
        self._report(f"{why} pc={pc:#010x}")
        self._in_handler = True
        words[reg.CFSR.address] = sum(reg.CFSR[cause].mask for cause in fault.causes)
        words[reg.BFAR.address] = words[reg.MMFAR.address] = address
        frame = [pc if number == arm.UC_ARM_REG_PC else self._register(number) for number in _STACKED]
        stack = (self._register(arm.UC_ARM_REG_SP) - 4 * len(frame)) & 0xFFFFFFF8
        self.memory.write(stack, struct.pack("<8I", *frame))
        self.cpu.reg_write(arm.UC_ARM_REG_XPSR, 1 << 24 | HARD_FAULT)
        self.cpu.reg_write(arm.UC_ARM_REG_IPSR, HARD_FAULT)
        self.cpu.reg_write(arm.UC_ARM_REG_SP, stack)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, RETURN_TO_THREAD)
        return handler

    def _remap(self) -> None:
        self.cpu.ctl(unicorn.UC_CTL_TLB_FLUSH, unicorn.UC_CTL_IO_WRITE)

    def _translate(self, _cpu: Uc, address: int, access: int, entry: Any, _data: None) -> bool:
        needed, verb = _ACCESSES[access]
        # For this hook Unicorn writes out the state of an IT block, and never takes it back:
        # the next block would run under that condition.
        if needed != EXECUTE and (status := self._register(arm.UC_ARM_REG_CPSR)) & IT_STATE:
            self.cpu.reg_write(arm.UC_ARM_REG_CPSR, status & ~IT_STATE)
        bank = self.memory.bank_at(address)
        present = bank.rights if bank else (READ | WRITE) * (address // BLOCK_BYTES in MODELLED_BLOCKS)
        allowed = self.memory.mpu.rights(address)
        if present & allowed & needed:
            # A page that is both writable and executable would send every store down Unicorn's slow path.
            entry.paddr, entry.perms = (
                address,
                present & allowed & (READ | EXECUTE if needed == EXECUTE else ~EXECUTE),
            )
            return True
        if not allowed & needed:
            causes = ("IACCVIOL",) if needed == EXECUTE else ("DACCVIOL", "MMARVALID")
        else:
            causes = ("IBUSERR",) if needed == EXECUTE else ("PRECISERR", "BFARVALID")
        problem = "which is not allowed there" if present else "where nothing is mapped"
        fault = CoreFault(f"a {verb} {{:#010x}}, {problem}", causes, address)
        self.cpu.stop_reason = self.cpu.stop_reason or fault
        return False

    def _exact_address(self, page: int, pc: int) -> int:
        """Unicorn gives only the page of a refused access. The instruction has the rest."""
        address = pc
        for _, instruction in decode(self.memory.read(pc, 4), pc)[:1]:
            if (access := instruction.access) and self.memory.bank_at(pc):
                base, index = (self._named(name) if name else 0 for name in (access.base, access.index))
                address = (base + access.offset + (index << access.shift)) & 0xFFFFFFFF
        return address if 0 <= address - page < PAGE_BYTES else page

    def _named(self, register: str) -> int:
        return self._register(register_number(register))

    def _check_new_block(self, cpu: Uc, block: Any, _previous: Any, _data: None) -> None:
        """Once, as Unicorn translates it, so that running it costs nothing."""
        if self._timing_is_due:
            raise TimingDue(block.pc)
        self._check_block(cpu, block.pc, block.size, None)

    def _check_block(self, _cpu: Uc, address: int, size: int, _data: None) -> None:
        code = self.memory.read(address, size)
        if code == SPIN:
            raise Halt
        if not self.peripherals.fpu_enabled:
            for at, instruction in decode(code, address):
                if instruction.uses_fpu:
                    raise CoreFault("the FPU was used before it was enabled", ("NOCP",), pc=at)

    def _trap(self, _cpu: Uc, _number: int, _data: None) -> None:
        entry = rom_api.entry_at(self.pc)
        if entry is None:
            self.cpu.stop(
                CoreFault("a breakpoint, system call or instruction that the core refuses", ("UNDEFINSTR",))
            )
            return
        fifth = int.from_bytes(self.memory.read(self._register(arm.UC_ARM_REG_SP), 4), "little")
        arguments = [*map(self._register, _ARGUMENTS), fifth]
        status = self._rom_api.call(entry, arguments, caller=self._register(arm.UC_ARM_REG_LR))
        self.cpu.reg_write(arm.UC_ARM_REG_R0, status)

    def _read(self, _cpu: Uc, offset: int, size: int, block: int) -> int:
        try:
            if block in UART_BLOCKS:
                raise self._wrong_uart(block)
            return self.peripherals.read(block * BLOCK_BYTES + offset, size)
        except BoardEvent as event:  # a callback that raises could not give Unicorn the number that it needs
            self.cpu.stop(event)
            return 0

    def _write(self, _cpu: Uc, offset: int, size: int, value: int, block: int) -> None:
        if block in UART_BLOCKS:
            raise self._wrong_uart(block)
        address = block * BLOCK_BYTES + offset
        self.peripherals.write(address, value, size)
        self._forget_uart_checks()
        if address == reg.ICIALLU.address:
            self.clock.forget_code()
        self._timing_is_due = self._timed and self.peripherals.counts_cycles and not self.clock.counts_blocks

    def _forget_uart_checks(self) -> None:
        for uart in self._uarts.values():
            uart.forget_checks()

    def _wrong_uart(self, block: int) -> BoardFault:
        used, console = UART_BLOCKS.index(block) + 1, self.board.uart.instance
        return BoardFault(f"LPUART{used} was used, and the {self.board.name}'s console is LPUART{console}")
