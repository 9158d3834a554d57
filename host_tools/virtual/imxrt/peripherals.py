"""The registers outside the UART: clocks, power, FlexRAM, watchdogs, SEMC, MPU and the cycle counter."""

from collections.abc import Callable

from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt import soc
from ....firmware_gen.targets.imxrt.pins import UART_PINS
from ....firmware_gen.targets.imxrt.registers import Register
from ..events import BoardFault, Reset
from ..memory import MPU_REGIONS, Memory
from ..timing.clock import Clock

BLOCK_BYTES = 0x4000  # each peripheral has one
UART_BLOCKS = tuple(reg.UART_DATA.address // BLOCK_BYTES + n for n in range(8))
MODELLED_BLOCKS = {
    *(register.address // BLOCK_BYTES for register in reg.NAMED.values()),
    UART_PINS[0].mux_address // BLOCK_BYTES,
    *UART_BLOCKS,
}
ROM_PLL_MULTIPLIER = 66  # the ROM hands over at 396 MHz
PLL_SYS_HZ = 528_000_000
DATA_CACHE_ID = 0xF01FE019
RESET_KEY = 0x05FA
_ANALOG_BLOCK = reg.PLL_ARM.address // BLOCK_BYTES
_ALWAYS_READY = {
    reg.DCDC_REG0: "STS_DC_OK",
    reg.PLL_USB1: "LOCK",
    reg.PLL_SYS: "LOCK",
    reg.PLL_VIDEO: "LOCK",
    reg.MISC0: "OSC_XTALOK",
    reg.LOWPWR_CTRL: "XTALOSC_PWRUP_STAT",
    reg.SEMC_INTR: "IPCMDDONE",
}
_NARROW = {register.address: register for register in reg.NAMED.values() if register.bits < 32}


class Peripherals:
    """Registers hold what is written; those that matter also act. `remap` says that the map has changed."""

    def __init__(self, memory: Memory, clock: Clock, remap: Callable[[], None]) -> None:
        self.memory, self.clock, self._remap = memory, clock, remap
        self.words = {register.address: register.reset for register in (*reg.NAMED.values(), *reg.CCGR)}
        self._counter_origin = 0
        self._watchdog_unlocked = False
        self._effects: dict[int, Callable[[int], None]] = {
            register.address: effect
            for registers, effect in (
                ((reg.GPR16, reg.GPR17), self._split_flexram),
                ((reg.CACRR, reg.CBCDR, reg.CBCMR, reg.DCDC_REG3), self._check_clock),
                ((reg.PLL_ARM,), self._change_pll),
                ((reg.SEMC_MCR, reg.SEMC_SDRAMCR3), self._start_sdram),
                ((reg.MPU_CTRL, reg.MPU_RASR), self._set_mpu),
                ((reg.MPU_RBAR,), self._set_mpu_base),
                ((reg.CCR,), self._set_caches),
                ((reg.DWT_CYCCNT, reg.DWT_CTRL, reg.DEMCR), self._restart_counter),
                ((reg.AIRCR,), self._request_reset),
            )
            for register in registers
        }
        self._hand_over()

    def field(self, register: Register, name: str) -> int:
        return register[name].read(self.words[register.address])

    def set_field(self, register: Register, name: str, value: int) -> None:
        """From inside the chip: nothing is checked."""
        kept = self.words[register.address] & ~register[name].mask
        self.words[register.address] = kept | register[name].place(value)

    def read(self, address: int, size: int = 4) -> int:
        if address == reg.DWT_CYCCNT.address:
            return self._counter()
        word = address & ~0xF if address // BLOCK_BYTES == _ANALOG_BLOCK else address & ~3
        return self.words.get(word, 0) >> 8 * (address & 3) & ((1 << 8 * size) - 1)

    def write(self, address: int, value: int, size: int = 4) -> None:
        if address in _NARROW and size * 8 != _NARROW[address].bits:
            raise BoardFault(f"{_NARROW[address].peripheral} takes only 16-bit accesses")
        address, value = self._whole_word(address, value, size)
        if not self._accepts(address, value):
            return
        if address in (reg.DWT_CTRL.address, reg.DEMCR.address):
            self.words[reg.DWT_CYCCNT.address] = self._counter()
        before = self.words.get(address, 0)
        self.words[address] = value
        for register, name in _ALWAYS_READY.items():
            if register.address == address:
                self.set_field(register, name, 1)
        if effect := self._effects.get(address):
            effect(before)

    @property
    def core_hz(self) -> float:
        if self.field(reg.CBCDR, "PERIPH_CLK_SEL"):
            source = soc.CRYSTAL_HZ / (self.field(reg.CBCDR, "PERIPH_CLK2_PODF") + 1)
        elif self._runs_on_arm_pll:
            multiplied = soc.CRYSTAL_HZ // 2 * self.field(reg.PLL_ARM, "DIV_SELECT")
            pll = soc.CRYSTAL_HZ if self.field(reg.PLL_ARM, "BYPASS") else multiplied
            source = pll * self.field(reg.PLL_ARM, "LOCK") / (self.field(reg.CACRR, "ARM_PODF") + 1)
        else:
            source = PLL_SYS_HZ
        return source / (self.field(reg.CBCDR, "AHB_PODF") + 1)

    @property
    def fpu_enabled(self) -> bool:
        return bool(self.field(reg.CPACR, "CP10") & self.field(reg.CPACR, "CP11") & 1)

    def _hand_over(self) -> None:
        """The state in which the ROM starts an image. Where that is not known, the less helpful one."""
        for register, name in _ALWAYS_READY.items():
            self.set_field(register, name, 1)
        running = reg.PLL_ARM["ENABLE"].mask | reg.PLL_ARM["LOCK"].mask
        self.words[reg.PLL_ARM.address] = running | ROM_PLL_MULTIPLIER
        self.set_field(reg.CBCMR, "PRE_PERIPH_CLK_SEL", 3)
        self.words[reg.CPUID.address] = reg.VIRTUAL_CPUID
        self.words[reg.CCSIDR.address] = DATA_CACHE_ID

    def _whole_word(self, address: int, value: int, size: int) -> tuple[int, int]:
        if address // BLOCK_BYTES == _ANALOG_BLOCK:  # each has aliases that set, clear and toggle
            old = self.words.get(address & ~0xF, 0)
            return address & ~0xF, (value, old | value, old & ~value, old ^ value)[address >> 2 & 3]
        shift = 8 * (address & 3)
        mask = ((1 << 8 * size) - 1) << shift
        return address & ~3, self.words.get(address & ~3, 0) & ~mask | value << shift & mask

    def _accepts(self, address: int, value: int) -> bool:
        """Locked and read-only registers ignore a write."""
        if address == reg.RTWDOG_CNT.address:
            self._watchdog_unlocked = value == reg.RTWDOG_UNLOCK_KEY
        if address in (reg.RTWDOG_CS.address, reg.RTWDOG_TOVAL.address):
            return self._watchdog_unlocked
        if address in (reg.DWT_CTRL.address, reg.DWT_CYCCNT.address):
            return self.words[reg.DWT_LAR.address] == reg.DWT_UNLOCK_KEY
        return address not in (reg.CPUID.address, reg.CDHIPR.address, reg.SBMR2.address)

    @property
    def _runs_on_arm_pll(self) -> bool:
        return (
            not self.field(reg.CBCDR, "PERIPH_CLK_SEL") and self.field(reg.CBCMR, "PRE_PERIPH_CLK_SEL") == 3
        )

    def _check_clock(self, _before: int) -> None:
        mhz = self.core_hz / 1e6
        millivolts = soc.VOLTAGE_FLOOR_MV + soc.VOLTAGE_STEP_MV * self.field(reg.DCDC_REG3, "TRG")
        if mhz == 0:
            raise BoardFault("the core was switched to a PLL that is off")
        if millivolts < soc.least_millivolts(mhz):
            raise BoardFault(
                f"{mhz:g} MHz needs {soc.least_millivolts(mhz)} mV, and the core has {millivolts}"
            )
        if mhz / (self.field(reg.CBCDR, "IPG_PODF") + 1) > soc.MAX_IPG_MHZ:
            raise BoardFault(f"the peripheral clock is over {soc.MAX_IPG_MHZ} MHz")

    def _change_pll(self, before: int) -> None:
        runs = self.field(reg.PLL_ARM, "ENABLE") and not self.field(reg.PLL_ARM, "POWERDOWN")
        self.set_field(reg.PLL_ARM, "LOCK", int(runs))
        if self._runs_on_arm_pll and self.words[reg.PLL_ARM.address] != before:
            raise BoardFault("PLL_ARM was changed while the core ran from it")

    def _split_flexram(self, _before: int) -> None:
        chip = self.memory.chip
        chosen = self.field(reg.GPR16, "FLEXRAM_BANK_CFG_SEL")
        self.memory.split(soc.flexram_split(chip, self.words[reg.GPR17.address]) if chosen else chip.split)
        self._remap()

    def _start_sdram(self, _before: int) -> None:
        alive = not self.field(reg.SEMC_MCR, "MDIS") and self.field(reg.SEMC_SDRAMCR3, "REN")
        self.memory.sdram.size = self.memory.sdram.cells.size if alive else 0
        self._remap()

    def _set_mpu_base(self, _before: int) -> None:
        if self.field(reg.MPU_RBAR, "VALID"):
            self.words[reg.MPU_RNR.address] = self.field(reg.MPU_RBAR, "REGION")
        region = self.words[reg.MPU_RNR.address] % MPU_REGIONS
        self.memory.mpu.bases[region] = self.words[reg.MPU_RBAR.address] & ~0x1F
        self.words[reg.MPU_RASR.address] = self.memory.mpu.attributes[region]
        self._remap()

    def _set_mpu(self, _before: int) -> None:
        self.memory.mpu.control = self.words[reg.MPU_CTRL.address]
        self.memory.mpu.attributes[self.words[reg.MPU_RNR.address] % MPU_REGIONS] = self.words[
            reg.MPU_RASR.address
        ]
        self._remap()

    def _set_caches(self, _before: int) -> None:
        self.clock.set_caches(bool(self.field(reg.CCR, "IC")), bool(self.field(reg.CCR, "DC")))

    @property
    def counts_cycles(self) -> bool:
        return bool(self.field(reg.DEMCR, "TRCENA") and self.field(reg.DWT_CTRL, "CYCCNTENA"))

    def _counter(self) -> int:
        elapsed = self.clock.now() - self._counter_origin if self.counts_cycles else 0
        return (self.words[reg.DWT_CYCCNT.address] + elapsed) & 0xFFFFFFFF

    def _restart_counter(self, _before: int) -> None:
        self._counter_origin = self.clock.now()

    def _request_reset(self, _before: int) -> None:
        if self.field(reg.AIRCR, "VECTKEY") == RESET_KEY and self.field(reg.AIRCR, "SYSRESETREQ"):
            raise Reset
