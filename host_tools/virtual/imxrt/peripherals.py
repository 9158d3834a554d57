"""The chip's registers that are no device of their own: clocks, power, FlexRAM, watchdogs and SEMC.

Those of any other peripheral hold what is written and do nothing, which gets most start-up code through.
"""

from collections.abc import Callable

from ....firmware_gen.targets import system_registers
from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt import soc
from ..core.processor import Processor
from ..core.register_file import RegisterFile
from ..events import BoardFault

BLOCK_BYTES = 0x4000  # each peripheral has one
ROM_PLL_MULTIPLIER = 66  # the ROM hands over at 396 MHz
PLL_SYS_HZ, PLL_USB_HZ = 528_000_000, 480_000_000
STUCK_READS = 3000  # of one register with no write between, after which firmware is taken to wait on it
_ANALOG_BLOCK = reg.PLL_ARM.address // BLOCK_BYTES
_PLLS = (reg.PLL_USB1, reg.PLL_USB2, reg.PLL_SYS, reg.PLL_AUDIO, reg.PLL_VIDEO, reg.PLL_ENET)
# What these bits tell of has always finished.
_SETTLED = {
    register.address: (register, name, value)
    for register, name, value in (
        *((pll, "LOCK", 1) for pll in _PLLS),
        (reg.DCDC_REG0, "STS_DC_OK", 1),
        (reg.MISC0, "OSC_XTALOK", 1),
        (reg.LOWPWR_CTRL, "XTALOSC_PWRUP_STAT", 1),
        (reg.SEMC_INTR, "IPCMDDONE", 1),
        (reg.FLEXSPI2_INTR, "IPCMDDONE", 1),
        (reg.FLEXSPI2_MCR0, "SWRESET", 0),
        (reg.ADC1_GC, "CAL", 0),
        (reg.ADC2_GC, "CAL", 0),
        (reg.USB1_USBCMD, "RST", 0),
    )
}
_NARROW = {register.address: register for register in reg.NAMED.values() if register.bits < 32}


class Peripherals(RegisterFile):
    def __init__(self, core: Processor, warn: Callable[[str], None]) -> None:
        own = (register for name, register in reg.NAMED.items() if name not in system_registers.NAMED)
        super().__init__((*own, *reg.CCGR))
        self.observers: list[Callable[[], None]] = []  # devices whose clock or pins a write may change
        self._core, self._memory, self._warn = core, core.memory, warn
        self._watchdog_unlocked = False
        self._last_read, self._repeats = 0, 0
        self._on_write(self._split_flexram, reg.GPR16, reg.GPR17)
        self._on_write(self._change_clock, reg.CACRR, reg.CBCDR, reg.CBCMR, reg.DCDC_REG3)
        self._on_write(self._change_pll, reg.PLL_ARM)
        self._on_write(self._start_sdram, reg.SEMC_MCR, reg.SEMC_SDRAMCR3)
        self._hand_over()

    def read(self, address: int, size: int = 4) -> int:
        self._repeats = self._repeats + 1 if address == self._last_read else 0
        self._last_read = address
        if self._repeats == STUCK_READS:
            self._warn(f"the firmware waits on the register at {address:#010x}, which is not modelled")
        return self._part(address & ~0xC if address // BLOCK_BYTES == _ANALOG_BLOCK else address, size)

    def write(self, address: int, value: int, size: int = 4) -> None:
        self._repeats = 0
        if address in _NARROW and size * 8 != _NARROW[address].bits:
            raise BoardFault(f"{_NARROW[address].peripheral} takes only 16-bit accesses")
        if address // BLOCK_BYTES == _ANALOG_BLOCK:  # each has aliases that set, clear and toggle
            old = self.words.get(address & ~0xF, 0)
            address, value = address & ~0xF, (value, old | value, old & ~value, old ^ value)[address >> 2 & 3]
        else:
            address, value = address & ~3, self._merged(address, value, size)
        if self._accepts(address, value):
            self._store(address, value)
            if address in _SETTLED:
                self.set_field(*_SETTLED[address])
            for observer in self.observers:
                observer()

    def object_to(self, why: str) -> None:
        """Against the data sheet. Other firmware does some of it and works, so only ours is stopped."""
        if self._core.system.runs_our_code:
            raise BoardFault(why)
        self._warn(why)

    @property
    def core_hz(self) -> float:
        if self.field(reg.CBCDR, "PERIPH_CLK_SEL"):
            parked = soc.CRYSTAL_HZ if self.field(reg.CBCMR, "PERIPH_CLK2_SEL") else PLL_USB_HZ
            source = parked / (self.field(reg.CBCDR, "PERIPH_CLK2_PODF") + 1)
        elif self._runs_on_arm_pll:
            multiplied = soc.CRYSTAL_HZ // 2 * self.field(reg.PLL_ARM, "DIV_SELECT")
            pll = soc.CRYSTAL_HZ if self.field(reg.PLL_ARM, "BYPASS") else multiplied
            source = pll * self.field(reg.PLL_ARM, "LOCK") / (self.field(reg.CACRR, "ARM_PODF") + 1)
        else:
            source = PLL_SYS_HZ
        return source / (self.field(reg.CBCDR, "AHB_PODF") + 1)

    @property
    def bus_hz(self) -> float:
        return self.core_hz / (self.field(reg.CBCDR, "IPG_PODF") + 1)

    @property
    def timer_hz(self) -> float:
        source = soc.CRYSTAL_HZ if self.field(reg.CSCMR1, "PERCLK_CLK_SEL") else self.bus_hz
        return source / (self.field(reg.CSCMR1, "PERCLK_PODF") + 1)

    def _hand_over(self) -> None:
        """The state in which the ROM starts an image. Where that is not known, the less helpful one."""
        self.words[reg.PLL_ARM.address] = (
            reg.PLL_ARM["ENABLE"].mask | reg.PLL_ARM["LOCK"].mask | ROM_PLL_MULTIPLIER
        )
        for pll in (reg.PLL_USB1, reg.PLL_SYS):  # NXP's start-up leaves them alone, and counts on them
            self.words[pll.address] = sum(field.mask for field in pll.fields.values())
        for settled in _SETTLED.values():
            self.set_field(*settled)
        self.set_field(reg.CBCMR, "PRE_PERIPH_CLK_SEL", 3)
        self._core.timeline.set_hz(self.core_hz)

    def _accepts(self, address: int, value: int) -> bool:
        """Locked and read-only registers ignore a write."""
        if address == reg.RTWDOG_CNT.address:
            self._watchdog_unlocked = value == reg.RTWDOG_UNLOCK_KEY
        if address in (reg.RTWDOG_CS.address, reg.RTWDOG_TOVAL.address):
            return self._watchdog_unlocked
        return address not in (reg.CDHIPR.address, reg.SBMR2.address)

    @property
    def _runs_on_arm_pll(self) -> bool:
        return (
            not self.field(reg.CBCDR, "PERIPH_CLK_SEL") and self.field(reg.CBCMR, "PRE_PERIPH_CLK_SEL") == 3
        )

    def _change_clock(self, _before: int) -> None:
        mhz = self.core_hz / 1e6
        millivolts = soc.VOLTAGE_FLOOR_MV + soc.VOLTAGE_STEP_MV * self.field(reg.DCDC_REG3, "TRG")
        if mhz == 0:
            raise BoardFault("the core was switched to a PLL that is off")
        if millivolts < soc.least_millivolts(mhz):
            self.object_to(f"{mhz:g} MHz needs {soc.least_millivolts(mhz)} mV, and the core has {millivolts}")
        if self.bus_hz > soc.MAX_IPG_MHZ * 1e6:
            self.object_to(f"the peripheral clock is over {soc.MAX_IPG_MHZ} MHz")
        self._core.timeline.set_hz(self.core_hz)
        self._core.system.systick.retune()

    def _change_pll(self, before: int) -> None:
        runs = self.field(reg.PLL_ARM, "ENABLE") and not self.field(reg.PLL_ARM, "POWERDOWN")
        self.set_field(reg.PLL_ARM, "LOCK", int(runs))
        if self._runs_on_arm_pll and self.words[reg.PLL_ARM.address] != before:
            self.object_to("PLL_ARM was changed while the core ran from it")
            self._change_clock(before)

    def _split_flexram(self, _before: int) -> None:
        chip, chosen = self._memory.chip, self.field(reg.GPR16, "FLEXRAM_BANK_CFG_SEL")
        self._memory.split(soc.flexram_split(chip, self.words[reg.GPR17.address]) if chosen else chip.split)
        self._core.remap()

    def _start_sdram(self, _before: int) -> None:
        alive = not self.field(reg.SEMC_MCR, "MDIS") and self.field(reg.SEMC_SDRAMCR3, "REN")
        self._memory.sdram.size = self._memory.sdram.cells.size if alive else 0
        self._core.remap()
