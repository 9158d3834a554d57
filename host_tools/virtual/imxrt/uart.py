"""An LPUART, polled or driven by interrupts."""

from collections import deque

from ....firmware_gen.targets.board import BITS_PER_BYTE, Uart
from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt import soc
from ....firmware_gen.targets.imxrt.pins import UART_GATES, uart_pins
from ..core.processor import Processor
from ..events import BoardFault
from ..wire import LINE_FEED, Line
from .peripherals import BLOCK_BYTES, Peripherals
from .uart_interrupts import INTERRUPT_ENABLES, InterruptDriven

FIFO_BYTES = 4
PLL3_UART_HZ = 80_000_000
IDLE_POLLS = 3  # empty ones in a row, after which the firmware is taken to be waiting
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
_WRITABLE = {
    _FIFO: reg.UART_FIFO["RXFE"].mask | reg.UART_FIFO["TXFE"].mask,
    _WATER: reg.UART_WATER["RXWATER"].mask | reg.UART_WATER["TXWATER"].mask,
}
_FIXED = {_FIFO: reg.UART_FIFO.reset}
_READY, _OVERRUN = reg.UART_STAT["RDRF"].mask, reg.UART_STAT["OR"].mask


class Lpuart:
    """Polled, sending takes the line's time and never fills. Only the connector's wiring names pads."""

    def __init__(self, wiring: Uart, peripherals: Peripherals, core: Processor, line: Line) -> None:
        self.wiring, self._chip, self._line = wiring, peripherals, line
        self._clock, self._timeline, self._stop = core.clock, core.timeline, core.cpu.stop
        self._name = f"LPUART{wiring.instance}"
        self._fifo: deque[int] = deque()
        interrupt = reg.INTERRUPTS["LPUART1"] + wiring.instance - 1
        self._driven = InterruptDriven(core, interrupt, line, self._fifo)
        self.on_first_byte = lambda: None
        self._reset()

    @property
    def is_sending(self) -> bool:
        return self._enabled("TE")

    def forget_checks(self) -> None:
        """A clock or a pin may have changed."""
        self._checked: set[str] = set()
        self._keeps_up = False  # the firmware has only listened since the last byte: nothing can overrun

    def read(self, _engine: int, offset: int, _size: int) -> int:
        if self._keeps_up and (incoming := self._line.incoming):
            if offset == _WATER:
                return self._words[_WATER] | _ONE_RECEIVED
            if offset == _DATA and (not self._clock.counts_blocks or self._waits_for_byte()):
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

    def _waits_for_byte(self) -> bool:
        """Unless the firmware has been busy since the last one."""
        if is_idle := self._clock.has_hardly_run():
            self._timeline.wait(self._byte_seconds)
        return is_idle

    def _read(self, offset: int) -> int:
        if "clock" not in self._checked:
            self._check_clock()
        if self._driven.is_active:
            return self._read_driven(offset)
        if offset == _WATER:
            return self._words[_WATER] | self._poll() * _ONE_RECEIVED
        if offset == _DATA:
            if not self._fifo and not self._poll():
                return reg.UART_DATA["RXEMPT"].mask
            byte = self._fifo.popleft()
            is_behind = self._fifo or self._overrun or self._unheard_seconds
            self._keeps_up = "rx" in self._checked and not is_behind
            return byte
        if offset == _STAT:
            # A driver reads it once for each byte that it sends, and again and again while it listens.
            self._status_reads += 1
            ready = self._poll() if self._status_reads > IDLE_POLLS else len(self._fifo)
            return self._words[_STAT] | _READY * (ready > 0) | _OVERRUN * self._overrun
        return self._words.get(offset, 0)

    def _read_driven(self, offset: int) -> int:
        if offset == _DATA:
            return self._driven.take()
        if offset == _STAT:
            return self._driven.status()
        if offset == _WATER:
            return self._words[_WATER] | self._driven.counts()
        if offset == _FIFO and self._fifo:
            return self._words[_FIFO] & ~reg.UART_FIFO["RXEMPT"].mask
        return self._words.get(offset, 0)

    def _send(self, byte: int) -> None:
        if "tx" not in self._checked:
            self._check_signal("tx", "TE")
            self.on_first_byte()
        if self._driven.is_active:
            self._driven.send(byte)
            return
        self._status_reads = self._empty_polls = 0
        self._unheard_seconds += self._byte_seconds
        self._timeline.wait(self._byte_seconds)
        self._line.put(byte)
        # Anything else goes out at the next poll, so that no answer to it can seem to come too early.
        if byte == LINE_FEED:
            self._catch_up()
            self._line.flush()

    def _configure(self, offset: int, value: int) -> None:
        self._check_clock()
        if not self._driven.is_active:
            self._line.flush()
        if offset == _STAT:
            self._overrun &= not value & _OVERRUN
            self._driven.clear(value)
        elif offset == _GLOBAL and reg.UART_GLOBAL["RST"].read(value):
            self._reset()
        else:
            word = value & _WRITABLE.get(offset, ~0) | _FIXED.get(offset, 0)
            is_running = self._enabled("TE") or self._enabled("RE")
            if is_running and offset in (_BAUD, _FIFO) and word != self._words[offset]:
                self._chip.object_to(f"{self._name}'s baud rate or FIFO was changed while it was enabled")
            if offset == _FIFO and reg.UART_FIFO["RXFLUSH"].read(value):
                self._fifo.clear()
            self._words[offset] = word
            self.forget_checks()
            self._drive()

    def _drive(self) -> None:
        control = self._words[_CTRL]
        if control & INTERRUPT_ENABLES and self._enabled("RE"):
            self._check_signal("rx", "RE")
        self._driven.configure(control, self._words[_WATER], self._depth)

    @property
    def _depth(self) -> int:
        return FIFO_BYTES if reg.UART_FIFO["RXFE"].read(self._words[_FIFO]) else 1

    def _reset(self) -> None:
        self._words = {register.address % BLOCK_BYTES: register.reset for register in _REGISTERS}
        self._fifo.clear()
        self._driven.reset()
        self._overrun = False
        self._status_reads = self._empty_polls = 0
        self._byte_seconds = self._unheard_seconds = 0.0
        self.forget_checks()

    def _poll(self) -> int:
        """The count of bytes in the receiver."""
        if not self._enabled("RE"):
            return 0
        if "rx" not in self._checked:
            self._check_signal("rx", "RE")
        self._catch_up()
        self._line.flush()
        if not self._fifo and not self._overrun:
            if self._empty_polls >= IDLE_POLLS and not self._line.incoming:
                self._timeline.idle()
            self._fifo.extend(self._line.take(1))
            self._timeline.wait(self._byte_seconds * len(self._fifo))
            self._empty_polls = 0 if self._fifo else self._empty_polls + 1
        return len(self._fifo)

    def _catch_up(self) -> None:
        """Bytes that came while the firmware was busy, or sending, fill the receiver and then overrun it."""
        busy = self._clock.busy_cycles() / self._timeline.hz + self._unheard_seconds
        depth, self._unheard_seconds = self._depth, 0.0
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

    def _check_signal(self, signal: str, direction: str) -> None:
        self._check_clock()
        if not self._enabled(direction):
            raise BoardFault(f"{self._name} was given a byte while its transmitter was off")
        if self.wiring.tx:
            self._check_pad(signal)
        source = soc.CRYSTAL_HZ if self._chip.field(reg.CSCDR1, "UART_CLK_SEL") else PLL3_UART_HZ
        setting = self._words[_BAUD]
        divider = (reg.UART_BAUD["OSR"].read(setting) + 1) * reg.UART_BAUD["SBR"].read(setting)
        if divider == 0 or setting == reg.UART_BAUD.reset:
            raise BoardFault(f"{self._name} was used before its baud rate was set")
        baud = source / (self._chip.field(reg.CSCDR1, "UART_CLK_PODF") + 1) / divider
        self._line.set_baud(baud)
        self._byte_seconds = self._driven.byte_seconds = BITS_PER_BYTE / baud
        self._checked.add(signal)

    def _check_pad(self, signal: str) -> None:
        pin, words = next(pin for pin in uart_pins(self.wiring) if pin.signal == signal), self._chip.words
        muxed = words.get(pin.mux_address, 0) & 0xF == pin.mux_mode
        selected = (
            signal == "tx" or not pin.select_address or words.get(pin.select_address, 0) == pin.select_value
        )
        if not (muxed and selected):
            raise BoardFault(f"{pin.pad} is not set up as {self._name}'s {signal.upper()} pin")
