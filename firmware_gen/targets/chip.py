"""What every i.MX RT1060 and RT1064 has, whatever board it is on."""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20

ITCM_BASE = 0x00000000
ROM_BASE, ROM_BYTES = 0x00200000, 128 * KIB
DTCM_BASE = 0x20000000
OCRAM_BASE, FIXED_OCRAM_BYTES = 0x20200000, 512 * KIB  # FlexRAM's share of OCRAM follows the fixed part
SDRAM_BASE = 0x80000000

ROM_API_POINTER = 0x0020001C
ROM_RUN_DOWNLOADER = 0xEB120000  # the argument that makes the ROM's API enter the downloader, on the UART
ROM_STACK = OCRAM_BASE + 4 * KIB
# The part of OCRAM that the ROM's serial downloader will load: it works in the first 32 KiB itself.
DOWNLOAD_BASE, DOWNLOAD_BYTES = OCRAM_BASE + 32 * KIB, FIXED_OCRAM_BYTES - 32 * KIB
DOWNLOAD_BAUD = 115200
BITS_PER_BYTE = 10  # on the UART, with the start and stop bits

CRYSTAL_HZ = 24_000_000
MAX_IPG_MHZ = 150  # the clock of the peripherals' bus
VOLTAGE_FLOOR_MV, VOLTAGE_STEP_MV = 800, 25
BANK_BYTES, BANKS = 32 * KIB, 16
CACHE_BYTES, CACHE_LINE = 32 * KIB, 32
DATA_CACHE_WAYS, INSTRUCTION_CACHE_WAYS = 4, 2


@dataclass(frozen=True)
class Chip:
    name: str
    flash_base: int
    flexspi_instance: int  # as the ROM's API numbers it
    probe_target: str  # pyOCD's name


CHIPS = {
    "mimxrt1062": Chip("MIMXRT1062", 0x60000000, 0, "mimxrt1060"),
    "mimxrt1064": Chip("MIMXRT1064", 0x70000000, 1, "mimxrt1064"),
}


@dataclass(frozen=True)
class FlexRam:
    """A split of the 16 banks. The default is the one in the fuses."""

    itcm_banks: int = 4
    dtcm_banks: int = 4
    ocram_banks: int = 8

    @property
    def bank_config(self) -> int:
        """GPR17: two bits a bank."""
        codes = [1] * self.ocram_banks + [2] * self.dtcm_banks + [3] * self.itcm_banks
        return sum(code << 2 * bank for bank, code in enumerate(codes))

    @staticmethod
    def from_bank_config(word: int) -> "FlexRam":
        codes = [word >> 2 * bank & 3 for bank in range(BANKS)]
        return FlexRam(codes.count(3), codes.count(2), codes.count(1))

    @property
    def itcm_bytes(self) -> int:
        return self.itcm_banks * BANK_BYTES

    @property
    def dtcm_bytes(self) -> int:
        return self.dtcm_banks * BANK_BYTES

    @property
    def ocram_bytes(self) -> int:
        return FIXED_OCRAM_BYTES + self.ocram_banks * BANK_BYTES


def core_clock_dividers(mhz: int) -> tuple[int, int, int] | None:
    """(PLL multiplier, ARM divider, AHB divider) that give exactly `mhz`, as 12 MHz x m / a / b."""
    for ahb in range(1, 9):
        for arm in range(1, 9):
            multiplier, remainder = divmod(mhz * arm * ahb, 12)
            if remainder == 0 and 54 <= multiplier <= 108 and (arm > 1 or ahb > 1):
                return multiplier, arm, ahb
    return None


def least_millivolts(mhz: float) -> int:
    """The core voltage that a clock needs: above 528 MHz the chip must be in overdrive."""
    return 1250 if mhz > 528 else 1150 if mhz > 24 else 925


def uart_dividers(baud: int) -> tuple[int, int] | None:
    """(oversampling, divider) that come within 2% of `baud` from the crystal. uart.c does the same."""
    choices = [(ratio, round(CRYSTAL_HZ / (baud * ratio))) for ratio in range(32, 3, -1)]
    usable = [(ratio, divider) for ratio, divider in choices if 1 <= divider < 1 << 13]
    best = min(usable, key=lambda pair: abs(CRYSTAL_HZ / (pair[0] * pair[1]) - baud), default=None)
    return best if best and abs(CRYSTAL_HZ / (best[0] * best[1]) - baud) <= baud / 50 else None
