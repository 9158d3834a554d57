"""The pads that can carry each LPUART, and each LPUART's clock gate. A test holds them against NXP's SVD."""

from dataclasses import dataclass

from ..board import Uart
from .soc import DOWNLOAD_BAUD

PAD_CONTROL_DISTANCE = 0x1F0  # from a pad's mux register to its electrical settings
UART_PAD_SETTINGS = 0x10B0

# LPUART number: (CCGR register, gate within it)
UART_GATES = {1: (5, 12), 2: (0, 14), 3: (0, 6), 4: (1, 12), 5: (3, 1), 6: (3, 3), 7: (5, 13), 8: (6, 7)}


@dataclass(frozen=True)
class UartPin:
    uart: int
    signal: str
    pad: str
    mux_address: int
    mux_mode: int
    select_address: int = 0  # where a signal has several pads, this register chooses one
    select_value: int = 0

    @property
    def control_address(self) -> int:
        return self.mux_address + PAD_CONTROL_DISTANCE


UART_PINS = (
    UartPin(1, "rx", "GPIO_AD_B0_13", 0x401F80F0, 2),
    UartPin(1, "tx", "GPIO_AD_B0_12", 0x401F80EC, 2),
    UartPin(2, "rx", "GPIO_AD_B1_03", 0x401F8108, 2, 0x401F852C, 1),
    UartPin(2, "rx", "GPIO_SD_B1_10", 0x401F81FC, 2, 0x401F852C, 0),
    UartPin(2, "tx", "GPIO_AD_B1_02", 0x401F8104, 2, 0x401F8530, 1),
    UartPin(2, "tx", "GPIO_SD_B1_11", 0x401F8200, 2, 0x401F8530, 0),
    UartPin(3, "rx", "GPIO_AD_B1_07", 0x401F8118, 2, 0x401F8538, 0),
    UartPin(3, "rx", "GPIO_B0_09", 0x401F8160, 3, 0x401F8538, 2),
    UartPin(3, "rx", "GPIO_EMC_14", 0x401F804C, 2, 0x401F8538, 1),
    UartPin(3, "tx", "GPIO_AD_B1_06", 0x401F8114, 2, 0x401F853C, 0),
    UartPin(3, "tx", "GPIO_B0_08", 0x401F815C, 3, 0x401F853C, 2),
    UartPin(3, "tx", "GPIO_EMC_13", 0x401F8048, 2, 0x401F853C, 1),
    UartPin(4, "rx", "GPIO_B1_01", 0x401F8180, 2, 0x401F8540, 2),
    UartPin(4, "rx", "GPIO_EMC_20", 0x401F8064, 2, 0x401F8540, 1),
    UartPin(4, "rx", "GPIO_SD_B1_01", 0x401F81D8, 4, 0x401F8540, 0),
    UartPin(4, "tx", "GPIO_B1_00", 0x401F817C, 2, 0x401F8544, 2),
    UartPin(4, "tx", "GPIO_EMC_19", 0x401F8060, 2, 0x401F8544, 1),
    UartPin(4, "tx", "GPIO_SD_B1_00", 0x401F81D4, 4, 0x401F8544, 0),
    UartPin(5, "rx", "GPIO_B1_13", 0x401F81B0, 1, 0x401F8548, 1),
    UartPin(5, "rx", "GPIO_EMC_24", 0x401F8074, 2, 0x401F8548, 0),
    UartPin(5, "tx", "GPIO_B1_12", 0x401F81AC, 1, 0x401F854C, 1),
    UartPin(5, "tx", "GPIO_EMC_23", 0x401F8070, 2, 0x401F854C, 0),
    UartPin(6, "rx", "GPIO_AD_B0_03", 0x401F80C8, 2, 0x401F8550, 1),
    UartPin(6, "rx", "GPIO_EMC_26", 0x401F807C, 2, 0x401F8550, 0),
    UartPin(6, "tx", "GPIO_AD_B0_02", 0x401F80C4, 2, 0x401F8554, 1),
    UartPin(6, "tx", "GPIO_EMC_25", 0x401F8078, 2, 0x401F8554, 0),
    UartPin(7, "rx", "GPIO_EMC_32", 0x401F8094, 2, 0x401F8558, 1),
    UartPin(7, "rx", "GPIO_SD_B1_09", 0x401F81F8, 2, 0x401F8558, 0),
    UartPin(7, "tx", "GPIO_EMC_31", 0x401F8090, 2, 0x401F855C, 1),
    UartPin(7, "tx", "GPIO_SD_B1_08", 0x401F81F4, 2, 0x401F855C, 0),
    UartPin(8, "rx", "GPIO_AD_B1_11", 0x401F8128, 2, 0x401F8560, 1),
    UartPin(8, "rx", "GPIO_EMC_39", 0x401F80B0, 2, 0x401F8560, 2),
    UartPin(8, "rx", "GPIO_SD_B0_05", 0x401F81D0, 2, 0x401F8560, 0),
    UartPin(8, "tx", "GPIO_AD_B1_10", 0x401F8124, 2, 0x401F8564, 1),
    UartPin(8, "tx", "GPIO_EMC_38", 0x401F80AC, 2, 0x401F8564, 2),
    UartPin(8, "tx", "GPIO_SD_B0_04", 0x401F81CC, 2, 0x401F8564, 0),
)
# The serial downloader is here, wherever the board's console is.
ROM_UART = Uart(1, DOWNLOAD_BAUD, "GPIO_AD_B0_12", "GPIO_AD_B0_13")


def uart_pins(uart: Uart) -> tuple[UartPin, UartPin]:
    """To send, and to receive."""
    pins = {(pin.signal, pin.pad): pin for pin in UART_PINS if pin.uart == uart.instance}
    return pins["tx", uart.tx], pins["rx", uart.rx]
