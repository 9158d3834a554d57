"""The LPUART on the board's connector."""

import time
from collections import deque
from collections.abc import Callable

from ....firmware_gen.targets.board import BITS_PER_BYTE, Uart
from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt import soc
from ....firmware_gen.targets.imxrt.pins import UART_GATES, UartPin, uart_pins
from ..events import BoardFault
from ..wire import Line
from .peripherals import BLOCK_BYTES, Peripherals

FIFO_BYTES = 4
PLL3_UART_HZ = 80_000_000
LINE_FEED = 10
IDLE_POLLS = 3  # empty ones in a row, after which the firmware is taken to be waiting
IDLE_SECONDS = 0.005
_REGISTERS = (
    reg.UART_GLOBAL,
    reg.UART_BAUD,
    reg.UART_STAT,
    reg.UART_CTRL,
    reg.UART_DATA,
    reg.UART_FIFO,
    reg.UART_WATER,
)
_GLOBAL, _BAUD, _STAT, _CTRL, _DATA, _FIFO, _WATER = (r.address % BLOCK_BYTES for r in _REGISTERS)
_ONE_RECEIVED = reg.UART_WATER["RXCOUNT"].place(1)
_FLUSHES = reg.UART_FIFO["RXFLUSH"].mask | reg.UART_FIFO["TXFLUSH"].mask  # they read as 0
_READY, _OVERRUN = reg.UART_STAT["RDRF"].mask, reg.UART_STAT["OR"].mask


class Lpuart:
    """Sending takes the line's time, and never fills. What goes wrong is given to `stop`."""

    def __init__(
        self, wiring: Uart, peripherals: Peripherals, line: Line, stop: Callable[[Exception], None]
    ) -> None:
        self.wiring, self._chip, self._line, self._stop = wiring, peripherals, line, stop
        self._name = f"LPUART{wiring.instance}"
        self._reset()

    def forget_checks(self) -> None:
        """A clock or a pin may have changed."""
        self._checked: set[str] = set()
        self._keeps_up = False  # the firmware only listens, and takes no time: nothing can overrun

    def read(self, _engine: int, offset: int, _size: int) -> int:
        if self._keeps_up and (incoming := self._line.incoming):
            if offset == _WATER:
                return self._words[_WATER] | _ONE_RECEIVED
            if offset == _DATA:
                byte = incoming[0]
                del incoming[0]
                return byte
        self._keeps_up = False
        try:
            return self._read(offset)
        except Exception as error:
            self._stop(error)
            return 0

    def write(self, _engine: int, offset: int, _size: int, value: int) -> None:
        self._keeps_up = False
        try:
            if offset == _DATA:
                self._send(value & 0xFF)
            else:
                self._configure(offset, value)
        except Exception as error:
            self._stop(error)

    def _read(self, offset: int) -> int:
        if "clock" not in self._checked:
            self._check_clock()
        if offset == _WATER:
            return self._words[_WATER] | self._poll() * _ONE_RECEIVED
        if offset == _DATA:
            if not self._fifo and not self._poll():
                return reg.UART_DATA["RXEMPT"].mask
            byte = self._fifo.popleft()
            is_behind = self._fifo or self._overrun or self._unheard_seconds
            self._keeps_up = "rx" in self._checked and not is_behind and not self._chip.clock.counts_blocks
            return byte
        if offset == _STAT:
            # A driver reads it once for each byte that it sends, and again and again while it listens.
            self._status_reads += 1
            ready = self._poll() if self._status_reads > IDLE_POLLS else len(self._fifo)
            return self._words[_STAT] | _READY * (ready > 0) | _OVERRUN * self._overrun
        return self._words.get(offset, 0)

    def _send(self, byte: int) -> None:
        if "tx" not in self._checked:
            self._check_signal(uart_pins(self.wiring)[0], "TE")
        self._status_reads = self._empty_polls = 0
        self._unheard_seconds += self._byte_seconds
        self._chip.clock.wait(self._byte_seconds)
        self._line.put(byte)
        # Anything else goes out at the next poll, so that no answer to it can seem to come too early.
        if byte == LINE_FEED:
            self._catch_up()
            self._line.flush()

    def _configure(self, offset: int, value: int) -> None:
        self._check_clock()
        self._line.flush()
        if offset == _STAT:
            self._overrun &= not value & _OVERRUN
        elif offset == _GLOBAL and reg.UART_GLOBAL["RST"].read(value):
            self._reset()
        elif offset in (_BAUD, _FIFO) and self._enabled("TE") | self._enabled("RE"):
            raise BoardFault(f"{self._name}'s baud rate or FIFO was changed while it was enabled")
        else:
            if offset == _FIFO and reg.UART_FIFO["RXFLUSH"].read(value):
                self._fifo.clear()
            self._words[offset] = value & ~_FLUSHES if offset == _FIFO else value
            self.forget_checks()

    def _reset(self) -> None:
        self._words = {register.address % BLOCK_BYTES: register.reset for register in _REGISTERS}
        self._fifo: deque[int] = deque()
        self._overrun = False
        self._status_reads = self._empty_polls = 0
        self._byte_seconds = self._unheard_seconds = 0.0
        self.forget_checks()

    def _poll(self) -> int:
        """The count of bytes in the receiver."""
        if not self._enabled("RE"):
            return 0
        if "rx" not in self._checked:
            self._check_signal(uart_pins(self.wiring)[1], "RE")
        clock, line = self._chip.clock, self._line
        self._catch_up()
        line.flush()
        if not self._fifo and not self._overrun:
            if self._empty_polls >= IDLE_POLLS:
                start = time.monotonic()
                line.wait(IDLE_SECONDS)
                clock.wait(min(time.monotonic() - start, IDLE_SECONDS))
            self._fifo.extend(line.take(1))
            clock.wait(self._byte_seconds * len(self._fifo))
            self._empty_polls = 0 if self._fifo else self._empty_polls + 1
        return len(self._fifo)

    def _catch_up(self) -> None:
        """Bytes that came while the firmware was busy, or sending, fill the receiver and then overrun it."""
        busy, self._unheard_seconds = self._chip.clock.busy_seconds() + self._unheard_seconds, 0.0
        depth = FIFO_BYTES if reg.UART_FIFO["RXFE"].read(self._words[_FIFO]) else 1
        if busy > depth * self._byte_seconds:
            self._empty_polls = 0
            missed = self._line.take(int(busy / self._byte_seconds))
            room = 0 if self._overrun else depth - len(self._fifo)
            self._fifo.extend(missed[:room])
            self._overrun |= len(missed) > room

    def _enabled(self, direction: str) -> bool:
        return bool(self._words[_CTRL] & reg.UART_CTRL[direction].mask)

    def _check_clock(self) -> None:
        register, gate = UART_GATES[self.wiring.instance]
        if not self._chip.words[reg.CCGR[register].address] >> 2 * gate & 3:
            raise BoardFault(f"{self._name} was used with its clock gated (CCGR{register}, CG{gate})")
        self._checked.add("clock")

    def _check_signal(self, pin: UartPin, direction: str) -> None:
        self._check_clock()
        if not self._enabled(direction):
            raise BoardFault(f"{self._name} was given a byte while its transmitter was off")
        muxed = self._chip.read(pin.mux_address) & 0xF == pin.mux_mode
        selected = pin.signal == "tx" or not pin.select_address
        if not muxed or not (selected or self._chip.read(pin.select_address) == pin.select_value):
            raise BoardFault(f"{pin.pad} is not set up as {self._name}'s {pin.signal.upper()} pin")
        source = soc.CRYSTAL_HZ if self._chip.field(reg.CSCDR1, "UART_CLK_SEL") else PLL3_UART_HZ
        setting = self._words[_BAUD]
        divider = (reg.UART_BAUD["OSR"].read(setting) + 1) * reg.UART_BAUD["SBR"].read(setting)
        if divider == 0 or setting == reg.UART_BAUD.reset:
            raise BoardFault(f"{self._name} was used before its baud rate was set")
        baud = source / (self._chip.field(reg.CSCDR1, "UART_CLK_PODF") + 1) / divider
        self._line.set_baud(baud)
        self._byte_seconds = BITS_PER_BYTE / baud
        self._checked.add(pin.signal)
