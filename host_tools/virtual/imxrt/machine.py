"""An i.MX RT from one reset to the next: the core, with the boot ROM and peripherals around it."""

from collections.abc import Callable
from functools import partial

from ....firmware_gen.targets.board import BoardSpec, Uart
from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt import soc
from ....firmware_gen.targets.imxrt.pins import ROM_UART, UART_GATES
from ....firmware_gen.targets.system_registers import VTOR
from ..core.cpu import Device
from ..machine import Machine, Observers
from ..nor_flash import NorFlash
from ..wire import Line, OpenWire
from . import rom_api
from .boot_rom import PERIPHERAL_SPACE, BootRom
from .gpio import Gpio
from .peripherals import BLOCK_BYTES, Peripherals
from .timers import Gpt, Pit
from .uart import Lpuart

DOWNLOADER_MODE, INTERNAL_BOOT_MODE = 1, 2
FIRST_UART = reg.UART_DATA.address // BLOCK_BYTES * BLOCK_BYTES
FAST_GPIO = range(reg.GPIO_BASES[5], reg.GPIO_BASES[-1] + BLOCK_BYTES)


class ImxRt(Machine):
    def __init__(
        self, board: BoardSpec, flash: NorFlash, line: Line, timed: bool, observers: Observers
    ) -> None:
        super().__init__(board, flash, line, timed, observers, rom_api.rom_bank(board.chip))
        self._observers = observers
        self.peripherals = chip = Peripherals(self.core, observers.warning)
        chip.words[reg.OCOTP_CFG0.address] = flash.chip_id
        self._rom_api = rom_api.RomApi(board, self.memory, flash)
        self.core.serve_call = self._serve_rom_call
        devices: dict[int, Device] = {
            reg.GPT_CR.address: Gpt(self.core, chip, reg.INTERRUPTS["GPT1"]),
            reg.GPT_CR.address + BLOCK_BYTES: Gpt(self.core, chip, reg.INTERRUPTS["GPT2"]),
            reg.PIT_MCR.address: Pit(self.core, chip),
        }
        devices |= {base: Gpio(f"GPIO{n}", self._pin_changed) for n, base in enumerate(reg.GPIO_BASES, 1)}
        self._devices = {base // BLOCK_BYTES: device for base, device in devices.items()}
        self._uarts = {instance: self._add_uart(instance) for instance in UART_GATES}
        after_uarts = FIRST_UART + len(self._uarts) * reg.UART_STRIDE
        for space in (
            range(PERIPHERAL_SPACE.start, FIRST_UART),
            range(after_uarts, PERIPHERAL_SPACE.stop),
            FAST_GPIO,
        ):
            self.cpu.map_device(space.start, len(space), self)

    def boot(self, downloader: bool, check_events: Callable[[], None]) -> None:
        self.peripherals.set_field(reg.SBMR2, "BMOD", DOWNLOADER_MODE if downloader else INTERNAL_BOOT_MODE)
        rom = BootRom(self.board, self.memory, self.peripherals)
        entry, stack, vectors = (None if downloader else rom.boot_from_flash()) or rom.serve_downloads(
            self.line
        )
        self.core.system.words[VTOR.address] = vectors
        self.core.run(entry, stack, check_events)

    def keep_ocram(self, before: Machine) -> None:
        """A reset leaves it as it is, apart from what the ROM uses itself."""
        kept = slice(soc.DOWNLOAD_BASE - self.memory.ocram.start, self.board.chip.fixed_ocram_bytes)
        self.memory.ocram.cells[kept] = before.memory.ocram.cells[kept]

    def read(self, address: int, size: int = 4) -> int:
        return self._devices.get(address // BLOCK_BYTES, self.peripherals).read(address, size)

    def write(self, address: int, value: int, size: int = 4) -> None:
        self._devices.get(address // BLOCK_BYTES, self.peripherals).write(address, value, size)

    def _add_uart(self, instance: int) -> Lpuart:
        wiring = next((uart for uart in (self.board.uart, ROM_UART) if uart.instance == instance), None)
        line = self.line if wiring else Line(OpenWire(), lambda: None)
        uart = Lpuart(wiring or Uart(instance), self.peripherals, self.core, line)
        if not wiring:
            uart.on_first_byte = partial(self._note_unheard, instance)
        self.peripherals.observers.append(uart.forget_checks)
        self.cpu.map_registers(
            FIRST_UART + (instance - 1) * reg.UART_STRIDE, BLOCK_BYTES, uart.read, uart.write
        )
        return uart

    def _note_unheard(self, instance: int) -> None:
        console = self.board.uart.instance
        if self.core.system.runs_our_code or not self._uarts[console].is_sending:
            why = (
                f"LPUART{instance} was used, and the {self.board.name}'s console is LPUART{console} (--board)"
            )
            self.peripherals.object_to(why)

    def _pin_changed(self, name: str, is_high: bool) -> None:
        if self._observers.pin:
            self._observers.pin(name, is_high, self.core.timeline.seconds())

    def _serve_rom_call(self, pc: int) -> bool:
        entry, cpu = rom_api.entry_at(pc), self.cpu
        if entry is not None:
            arguments = [*(cpu[f"r{number}"] for number in range(4)), self.memory.word(cpu["sp"])]
            cpu["r0"] = self._rom_api.call(entry, arguments, caller=cpu["lr"])
        return entry is not None
