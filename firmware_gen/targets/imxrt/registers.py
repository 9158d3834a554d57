"""Every register and bit field that the firmware and the virtual board use, under NXP's names.

The firmware's C header is printed from this table, and a test holds the table against NXP's SVD.
"""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Field:
    shift: int
    width: int = 1

    @cached_property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.shift

    def read(self, word: int) -> int:
        return (word & self.mask) >> self.shift

    def place(self, value: int) -> int:
        return (value << self.shift) & self.mask


class Register:
    """Fields are given as a bit number, or as (lowest bit, width)."""

    def __init__(
        self,
        peripheral: str,
        name: str,
        address: int,
        reset: int = 0,
        bits: int = 32,
        **fields: int | tuple[int, int],
    ) -> None:
        self.peripheral, self.name, self.address, self.reset, self.bits = (
            peripheral,
            name,
            address,
            reset,
            bits,
        )
        self.fields = {key: Field(at) if isinstance(at, int) else Field(*at) for key, at in fields.items()}

    def __getitem__(self, field: str) -> Field:
        return self.fields[field]


# fmt: off
DCDC_REG0 = Register("DCDC", "REG0", 0x40080000, 0x14030111, STS_DC_OK=31)
DCDC_REG3 = Register("DCDC", "REG3", 0x4008000C, 0x10E, TRG=(0, 5))

GPR14 = Register("IOMUXC_GPR", "GPR14", 0x400AC038, CM7_CFGITCMSZ=(16, 4), CM7_CFGDTCMSZ=(20, 4))
GPR16 = Register("IOMUXC_GPR", "GPR16", 0x400AC040, 0x200003,
                 INIT_ITCM_EN=0, INIT_DTCM_EN=1, FLEXRAM_BANK_CFG_SEL=2)
GPR17 = Register("IOMUXC_GPR", "GPR17", 0x400AC044)

WDOG1_WMCR = Register("WDOG1", "WMCR", 0x400B8008, 1, bits=16, PDE=0)
WDOG2_WMCR = Register("WDOG2", "WMCR", 0x400D0008, 1, bits=16, PDE=0)
RTWDOG_CS = Register("RTWDOG", "CS", 0x400BC000, 0x2980, UPDATE=5, EN=7, CMD32EN=13)
RTWDOG_CNT = Register("RTWDOG", "CNT", 0x400BC004)
RTWDOG_TOVAL = Register("RTWDOG", "TOVAL", 0x400BC008, 0x400)

PLL_ARM = Register("CCM_ANALOG", "PLL_ARM", 0x400D8000, 0x13063,
                   DIV_SELECT=(0, 7), POWERDOWN=12, ENABLE=13, BYPASS=16, LOCK=31)
PLL_USB1 = Register("CCM_ANALOG", "PLL_USB1", 0x400D8010, 0x12000, LOCK=31)
PLL_SYS = Register("CCM_ANALOG", "PLL_SYS", 0x400D8030, 0x13001, LOCK=31)
PLL_VIDEO = Register("CCM_ANALOG", "PLL_VIDEO", 0x400D80A0, 0x1100C, LOCK=31)
MISC0 = Register("CCM_ANALOG", "MISC0", 0x400D8150, 0x4000000, OSC_XTALOK=15)
LOWPWR_CTRL = Register("XTALOSC24M", "LOWPWR_CTRL", 0x400D8270, 0x4001, XTALOSC_PWRUP_STAT=16)

SBMR2 = Register("SRC", "SBMR2", 0x400F801C, BMOD=(24, 2))

CACRR = Register("CCM", "CACRR", 0x400FC010, 1, ARM_PODF=(0, 3))
CBCDR = Register("CCM", "CBCDR", 0x400FC014, 0xA8300,
                 IPG_PODF=(8, 2), AHB_PODF=(10, 3), PERIPH_CLK_SEL=25, PERIPH_CLK2_PODF=(27, 3))
CBCMR = Register("CCM", "CBCMR", 0x400FC018, 0x2DAE8324, PERIPH_CLK2_SEL=(12, 2), PRE_PERIPH_CLK_SEL=(18, 2))
CSCDR1 = Register("CCM", "CSCDR1", 0x400FC024, 0x6490B00, UART_CLK_PODF=(0, 6), UART_CLK_SEL=6)
CDHIPR = Register("CCM", "CDHIPR", 0x400FC048,
                  AHB_PODF_BUSY=1, PERIPH2_CLK_SEL_BUSY=3, PERIPH_CLK_SEL_BUSY=5, ARM_PODF_BUSY=16)
CLPCR = Register("CCM", "CLPCR", 0x400FC054, 0x79, LPM=(0, 2))
CCGR = tuple(Register("CCM", f"CCGR{n}", 0x400FC068 + 4 * n) for n in range(7))  # taken to start closed
GATES = {"OCOTP": (2, 6), "IOMUXC": (4, 1), "DCDC": (6, 3)}  # (CCGR register, gate within it)

# The other LPUARTs repeat these at intervals of UART_STRIDE.
UART_STRIDE = 0x4000
UART_GLOBAL = Register("LPUART1", "GLOBAL", 0x40184008, RST=1)
UART_BAUD = Register("LPUART1", "BAUD", 0x40184010, 0xF000004, SBR=(0, 13), BOTHEDGE=17, OSR=(24, 5))
UART_STAT = Register("LPUART1", "STAT", 0x40184014, 0xC00000,
                     PF=16, FE=17, NF=18, OR=19, RDRF=21, TC=22, TDRE=23)
UART_CTRL = Register("LPUART1", "CTRL", 0x40184018, RE=18, TE=19)
UART_DATA = Register("LPUART1", "DATA", 0x4018401C, 0x1000, RXEMPT=12)
UART_FIFO = Register("LPUART1", "FIFO", 0x40184028, 0xC00011, RXFE=3, TXFE=7, RXFLUSH=14, TXFLUSH=15)
UART_WATER = Register("LPUART1", "WATER", 0x4018402C, RXCOUNT=(24, 3))

# The chip's unique id.
OCOTP_CFG0 = Register("OCOTP", "CFG0", 0x401F4410)
OCOTP_CFG1 = Register("OCOTP", "CFG1", 0x401F4420)

SEMC_MCR = Register("SEMC", "MCR", 0x402F0000, 0x10000002, MDIS=1)
SEMC_INTR = Register("SEMC", "INTR", 0x402F003C, IPCMDDONE=0)
SEMC_SDRAMCR3 = Register("SEMC", "SDRAMCR3", 0x402F004C, 0x40808000, REN=0)

CPUID = Register("SystemControl", "CPUID", 0xE000ED00, 0x410FC240, REVISION=(0, 4), VARIANT=(20, 4))
VTOR = Register("SystemControl", "VTOR", 0xE000ED08)
AIRCR = Register("SystemControl", "AIRCR", 0xE000ED0C, 0xFA050000, SYSRESETREQ=2, VECTKEY=(16, 16))
CCR = Register("SystemControl", "CCR", 0xE000ED14, 0x40000, DC=16, IC=17)
CFSR = Register("SystemControl", "CFSR", 0xE000ED28, IACCVIOL=0, DACCVIOL=1, MMARVALID=7, IBUSERR=8,
                PRECISERR=9, BFARVALID=15, UNDEFINSTR=16, INVSTATE=17, NOCP=19, UNALIGNED=24)
MMFAR = Register("SystemControl", "MMFAR", 0xE000ED34)
BFAR = Register("SystemControl", "BFAR", 0xE000ED38)
CCSIDR = Register("SystemControl", "CCSIDR", 0xE000ED80)
CPACR = Register("SystemControl", "CPACR", 0xE000ED88, CP10=(20, 2), CP11=(22, 2))
ICIALLU = Register("SystemControl", "ICIALLU", 0xE000EF50)
DCISW = Register("SystemControl", "DCISW", 0xE000EF60)
DCCISW = Register("SystemControl", "DCCISW", 0xE000EF74)

# Arm's own registers, which NXP's SVD leaves out.
SYST_CSR = Register("Armv7-M", "SYST_CSR", 0xE000E010)
MPU_CTRL = Register("Armv7-M", "MPU_CTRL", 0xE000ED94, ENABLE=0, HFNMIENA=1, PRIVDEFENA=2)
MPU_RNR = Register("Armv7-M", "MPU_RNR", 0xE000ED98)
MPU_RBAR = Register("Armv7-M", "MPU_RBAR", 0xE000ED9C, REGION=(0, 4), VALID=4)
MPU_RASR = Register("Armv7-M", "MPU_RASR", 0xE000EDA0,
                    ENABLE=0, SIZE=(1, 5), SRD=(8, 8), B=16, C=17, TEX=(19, 3), AP=(24, 3), XN=28)
DEMCR = Register("Armv7-M", "DEMCR", 0xE000EDFC, TRCENA=24)
DWT_CTRL = Register("Armv7-M", "DWT_CTRL", 0xE0001000, CYCCNTENA=0)
DWT_CYCCNT = Register("Armv7-M", "DWT_CYCCNT", 0xE0001004)
DWT_LAR = Register("Armv7-M", "DWT_LAR", 0xE0001FB0)
# fmt: on

NAMED = {name: value for name, value in globals().items() if isinstance(value, Register)}

DWT_UNLOCK_KEY = 0xC5ACCE55
RTWDOG_UNLOCK_KEY = 0xD928C520
# A Cortex-M7 of revision r15p15, which Arm never made: this is how firmware knows the virtual board.
VIRTUAL_CPUID = 0x41FFC27F
