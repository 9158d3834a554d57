"""Every register and bit field that the firmware and the virtual board use, under NXP's names.

The firmware's C header is printed from this table, and a test holds the table against NXP's SVD.
"""

from .. import system_registers
from ..system_registers import Register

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
PLL_USB1 = Register("CCM_ANALOG", "PLL_USB1", 0x400D8010, 0x12000,
                    EN_USB_CLKS=6, POWER=12, ENABLE=13, LOCK=31)
PLL_USB2 = Register("CCM_ANALOG", "PLL_USB2", 0x400D8020, 0x12000, LOCK=31)
PLL_SYS = Register("CCM_ANALOG", "PLL_SYS", 0x400D8030, 0x13001, DIV_SELECT=0, ENABLE=13, LOCK=31)
PLL_AUDIO = Register("CCM_ANALOG", "PLL_AUDIO", 0x400D8070, 0x11006, LOCK=31)
PLL_VIDEO = Register("CCM_ANALOG", "PLL_VIDEO", 0x400D80A0, 0x1100C, LOCK=31)
PLL_ENET = Register("CCM_ANALOG", "PLL_ENET", 0x400D80E0, 0x11001, LOCK=31)
PFD_480 = Register("CCM_ANALOG", "PFD_480", 0x400D80F0, 0x1311100C)
PFD_528 = Register("CCM_ANALOG", "PFD_528", 0x400D8100, 0x1018101B)
MISC0 = Register("CCM_ANALOG", "MISC0", 0x400D8150, 0x4000000, OSC_XTALOK=15)
LOWPWR_CTRL = Register("XTALOSC24M", "LOWPWR_CTRL", 0x400D8270, 0x4001, XTALOSC_PWRUP_STAT=16)

SBMR2 = Register("SRC", "SBMR2", 0x400F801C, BMOD=(24, 2))

CACRR = Register("CCM", "CACRR", 0x400FC010, 1, ARM_PODF=(0, 3))
CBCDR = Register("CCM", "CBCDR", 0x400FC014, 0xA8300,
                 IPG_PODF=(8, 2), AHB_PODF=(10, 3), PERIPH_CLK_SEL=25, PERIPH_CLK2_PODF=(27, 3))
CBCMR = Register("CCM", "CBCMR", 0x400FC018, 0x2DAE8324, PERIPH_CLK2_SEL=(12, 2), PRE_PERIPH_CLK_SEL=(18, 2))
CSCMR1 = Register("CCM", "CSCMR1", 0x400FC01C, 0x4900000, PERCLK_PODF=(0, 6), PERCLK_CLK_SEL=6)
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
                     PF=16, FE=17, NF=18, OR=19, IDLE=20, RDRF=21, TC=22, TDRE=23)
UART_CTRL = Register("LPUART1", "CTRL", 0x40184018, RE=18, TE=19, ILIE=20, RIE=21, TCIE=22, TIE=23)
UART_DATA = Register("LPUART1", "DATA", 0x4018401C, 0x1000, RXEMPT=12)
UART_FIFO = Register("LPUART1", "FIFO", 0x40184028, 0xC00011,
                     RXFE=3, TXFE=7, RXFLUSH=14, TXFLUSH=15, RXEMPT=22, TXEMPT=23)
UART_WATER = Register("LPUART1", "WATER", 0x4018402C,
                      TXWATER=(0, 2), TXCOUNT=(8, 3), RXWATER=(16, 2), RXCOUNT=(24, 3))

# The chip's unique id.
OCOTP_CFG0 = Register("OCOTP", "CFG0", 0x401F4410)
OCOTP_CFG1 = Register("OCOTP", "CFG1", 0x401F4420)

SEMC_MCR = Register("SEMC", "MCR", 0x402F0000, 0x10000002, MDIS=1)
SEMC_INTR = Register("SEMC", "INTR", 0x402F003C, IPCMDDONE=0)
SEMC_SDRAMCR3 = Register("SEMC", "SDRAMCR3", 0x402F004C, 0x40808000, REN=0)

# GPT2 follows at the next block.
GPT_CR = Register("GPT1", "CR", 0x401EC000, EN=0, ENMOD=1, CLKSRC=(6, 3), FRR=9, EN_24M=10, SWR=15)
GPT_PR = Register("GPT1", "PR", 0x401EC004, PRESCALER=(0, 12), PRESCALER24M=(12, 4))
GPT_SR = Register("GPT1", "SR", 0x401EC008, OF1=0, ROV=5)
GPT_IR = Register("GPT1", "IR", 0x401EC00C)
GPT_OCR1 = Register("GPT1", "OCR1", 0x401EC010, 0xFFFFFFFF)
GPT_CNT = Register("GPT1", "CNT", 0x401EC024)

PIT_MCR = Register("PIT", "MCR", 0x40084000, 2, MDIS=1)
PIT_LTMR64H = Register("PIT", "LTMR64H", 0x400840E0)
PIT_LTMR64L = Register("PIT", "LTMR64L", 0x400840E4)
# The other three channels repeat these at intervals of 16.
PIT_LDVAL = Register("PIT", "LDVAL", 0x40084100)
PIT_CVAL = Register("PIT", "CVAL", 0x40084104)
PIT_TCTRL = Register("PIT", "TCTRL", 0x40084108, TEN=0, TIE=1, CHN=2)
PIT_TFLG = Register("PIT", "TFLG", 0x4008410C, TIF=0)

GPIO_DR = Register("GPIO1", "DR", 0x401B8000)
GPIO_GDIR = Register("GPIO1", "GDIR", 0x401B8004)
GPIO_PSR = Register("GPIO1", "PSR", 0x401B8008)
GPIO_ISR = Register("GPIO1", "ISR", 0x401B8018)
GPIO_DR_SET = Register("GPIO1", "DR_SET", 0x401B8084)
GPIO_DR_CLEAR = Register("GPIO1", "DR_CLEAR", 0x401B8088)
GPIO_DR_TOGGLE = Register("GPIO1", "DR_TOGGLE", 0x401B808C)

# Of these, start-up code waits on one bit, and nothing else is modelled.
ADC1_GC = Register("ADC1", "GC", 0x400C4048, CAL=7)
ADC2_GC = Register("ADC2", "GC", 0x400C8048, CAL=7)
USB1_USBCMD = Register("USB1", "USBCMD", 0x402E0140, 0x80000, RST=1)
FLEXSPI2_MCR0 = Register("FLEXSPI2", "MCR0", 0x402A4000, 0xFFFF80C2, SWRESET=0)
FLEXSPI2_INTR = Register("FLEXSPI2", "INTR", 0x402A4014, 0x40, IPCMDDONE=0)
# fmt: on

NAMED = system_registers.NAMED | {
    name: value for name, value in globals().items() if isinstance(value, Register)
}

RTWDOG_UNLOCK_KEY = 0xD928C520
GPIO_BASES = (
    0x401B8000,
    0x401BC000,
    0x401C0000,
    0x401C4000,
    0x400C0000,
    *range(0x42000000, 0x42010000, 0x4000),
)
INTERRUPTS = {"LPUART1": 20, "GPT1": 100, "GPT2": 101, "PIT": 122}  # the other LPUARTs follow the first
