"""How a register is described, and those that every Cortex-M7 has."""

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
CPUID = Register("SystemControl", "CPUID", 0xE000ED00, 0x410FC240, REVISION=(0, 4), VARIANT=(20, 4))
ICSR = Register("SystemControl", "ICSR", 0xE000ED04, VECTACTIVE=(0, 9), RETTOBASE=11, VECTPENDING=(12, 9),
                ISRPENDING=22, PENDSTCLR=25, PENDSTSET=26, PENDSVCLR=27, PENDSVSET=28)
VTOR = Register("SystemControl", "VTOR", 0xE000ED08)
AIRCR = Register("SystemControl", "AIRCR", 0xE000ED0C, 0xFA050000,
                 SYSRESETREQ=2, PRIGROUP=(8, 3), VECTKEY=(16, 16))
CCR = Register("SystemControl", "CCR", 0xE000ED14, 0x40000, DC=16, IC=17)
SHPR1 = Register("SystemControl", "SHPR1", 0xE000ED18)
SHPR3 = Register("SystemControl", "SHPR3", 0xE000ED20)
SHCSR = Register("SystemControl", "SHCSR", 0xE000ED24, MEMFAULTENA=16, BUSFAULTENA=17, USGFAULTENA=18)
CFSR = Register("SystemControl", "CFSR", 0xE000ED28, IACCVIOL=0, DACCVIOL=1, MMARVALID=7, IBUSERR=8,
                PRECISERR=9, BFARVALID=15, UNDEFINSTR=16, INVSTATE=17, NOCP=19, UNALIGNED=24)
HFSR = Register("SystemControl", "HFSR", 0xE000ED2C, FORCED=30)
MMFAR = Register("SystemControl", "MMFAR", 0xE000ED34)
BFAR = Register("SystemControl", "BFAR", 0xE000ED38)
CCSIDR = Register("SystemControl", "CCSIDR", 0xE000ED80)
CPACR = Register("SystemControl", "CPACR", 0xE000ED88, CP10=(20, 2), CP11=(22, 2))
ICIALLU = Register("SystemControl", "ICIALLU", 0xE000EF50)
DCISW = Register("SystemControl", "DCISW", 0xE000EF60)
DCCISW = Register("SystemControl", "DCCISW", 0xE000EF74)

# Arm's own registers, which NXP's SVD leaves out.
SYST_CSR = Register("Armv7-M", "SYST_CSR", 0xE000E010, ENABLE=0, TICKINT=1, CLKSOURCE=2, COUNTFLAG=16)
SYST_RVR = Register("Armv7-M", "SYST_RVR", 0xE000E014, RELOAD=(0, 24))
SYST_CVR = Register("Armv7-M", "SYST_CVR", 0xE000E018)
NVIC_ISER = Register("Armv7-M", "NVIC_ISER", 0xE000E100)
NVIC_ICER = Register("Armv7-M", "NVIC_ICER", 0xE000E180)
NVIC_ISPR = Register("Armv7-M", "NVIC_ISPR", 0xE000E200)
NVIC_ICPR = Register("Armv7-M", "NVIC_ICPR", 0xE000E280)
NVIC_IABR = Register("Armv7-M", "NVIC_IABR", 0xE000E300)
NVIC_IPR = Register("Armv7-M", "NVIC_IPR", 0xE000E400)
STIR = Register("Armv7-M", "STIR", 0xE000EF00)
FPCCR = Register("Armv7-M", "FPCCR", 0xE000EF34, 0xC0000000, ASPEN=31)
MPU_TYPE = Register("Armv7-M", "MPU_TYPE", 0xE000ED90, DREGION=(8, 8))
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
# A Cortex-M7 of revision r15p15, which Arm never made: this is how firmware knows the virtual board.
VIRTUAL_CPUID = 0x41FFC27F
# The console of a chip whose peripherals are not modelled. A read gives a byte, or all ones.
VIRTUAL_CONSOLE = 0xF0000000
