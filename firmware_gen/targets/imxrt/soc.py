"""What every i.MX RT1050, RT1060 and RT1064 has, whatever board it is on."""

from ..chip import KIB, Chip, RamSplit

ROM_BASE, ROM_BYTES = 0x00200000, 128 * KIB
ROM_API_POINTER = 0x0020001C
# The arguments that make the ROM's API enter the serial downloader.
ROM_RUN_DOWNLOADER, ROM_RUN_USB_DOWNLOADER = 0xEB120000, 0xEB110000
ROM_STACK = 0x20201000
DOWNLOAD_BASE = 0x20208000  # the ROM itself works in the OCRAM below
DOWNLOAD_BAUD = 115200
USB_VENDOR = 0x1FC9

CRYSTAL_HZ = 24_000_000
MAX_IPG_MHZ = 150  # the clock of the peripherals' bus
VOLTAGE_FLOOR_MV, VOLTAGE_STEP_MV = 800, 25
_OCRAM_BANK, _DTCM_BANK, _ITCM_BANK = 1, 2, 3


def flexram_word(chip: Chip, split: RamSplit) -> int:
    """GPR17: two bits a bank."""
    sizes = {
        _OCRAM_BANK: split.ocram - chip.fixed_ocram_bytes,
        _DTCM_BANK: split.dtcm,
        _ITCM_BANK: split.itcm,
    }
    codes = [code for code, size in sizes.items() for _ in range(size // chip.bank_bytes)]
    return sum(code << 2 * bank for bank, code in enumerate(codes))


def flexram_split(chip: Chip, word: int) -> RamSplit:
    codes = [word >> 2 * bank & 3 for bank in range(chip.bank_count)]
    itcm, dtcm, ocram = (
        codes.count(code) * chip.bank_bytes for code in (_ITCM_BANK, _DTCM_BANK, _OCRAM_BANK)
    )
    return RamSplit(itcm, dtcm, chip.fixed_ocram_bytes + ocram)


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
