"""A virtual board, powered on in a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from ...firmware_gen.elf import Loadable
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt.soc import DOWNLOAD_BAUD
from .events import BoardEvent, BoardFault, Halt, PowerOff, Reset, ResetToDownloader
from .imxrt.machine import ImxRt
from .machine import Machine, Observers
from .nor_flash import NorFlash
from .wire import POLL_SECONDS, Line, Wire

RESET_SECONDS = 0.05


class VirtualBoard:
    """`downloader` is the boot switch. With `timed` off it is faster, and its cycle counts mean nothing.

    A `program` is started as by a debugger, in place of what the ROM would boot.
    """

    def __init__(
        self,
        spec: BoardSpec,
        wire: Wire,
        flash: NorFlash | None = None,
        *,
        downloader: bool = False,
        timed: bool = True,
        program: Loadable | None = None,
        on_fault: Callable[[str], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
        on_pin: Callable[[str, bool, float], None] | None = None,
        on_reset: Callable[[Machine], None] | None = None,
    ) -> None:
        self.spec = spec
        self.flash = flash or NorFlash(spec)
        self.downloader = downloader
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.machine: Machine | None = None
        self.has_stopped = threading.Event()  # the core has halted, until the next reset
        self._timed, self._program = timed, program
        self._on_fault, self._on_warning, self._on_reset = on_fault, on_warning, on_reset
        self._observers = Observers(self._report, self._warn, on_pin)
        self._line = Line(wire, self._check_events)
        self._request: type[BoardEvent] | None = None
        self._obeyed = threading.Event()
        self._crash: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="virtual board", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ask(PowerOff)
        self._thread.join()
        if self._crash is not None:
            raise self._crash

    @property
    def is_on(self) -> bool:
        return self._thread.is_alive()

    def reset(self) -> None:
        """Press the reset button."""
        self._ask(Reset)

    def _ask(self, request: type[BoardEvent]) -> None:
        self._obeyed.clear()
        self._request = request
        while self.is_on and not self._obeyed.is_set():
            if (machine := self.machine) and self._request:
                machine.cpu.emu_stop()  # it may not have started yet, hence the loop
            self._obeyed.wait(POLL_SECONDS / 10)

    def _check_events(self) -> None:
        if self._request is not None:
            raise self._request

    def _run(self) -> None:
        asked_for_downloader, before = False, None
        try:
            while True:
                try:
                    self._run_until_reset(self.downloader or asked_for_downloader, before)
                except Reset as reset:
                    before, self.machine = self.machine, None
                    asked_for_downloader = isinstance(reset, ResetToDownloader)
                    self._come_out_of_reset()
        except PowerOff:
            pass
        except Exception as error:  # it is raised at power-off; meanwhile no host should wait in vain
            self._crash = error
            with suppress(BoardEvent):
                self._line.write(f"\r\nFAULT: virtual board: {error!r} pc=0x00000000\r\n".encode())
        finally:
            self.has_stopped.set()

    def _come_out_of_reset(self) -> None:
        """What a host sends meanwhile is lost."""
        pressed = self._request is Reset
        if not pressed:
            time.sleep(RESET_SECONDS)
        self._line.discard()
        self._line.set_baud(DOWNLOAD_BAUD)
        if pressed:
            self._request = None
            self._obeyed.set()

    def _run_until_reset(self, downloader: bool, before: Machine | None) -> None:
        self._line.await_host()
        self.has_stopped.clear()
        kind = ImxRt if self.spec.chip.imxrt else Machine
        self.machine = machine = kind(self.spec, self.flash, self._line, self._timed, self._observers)
        if isinstance(machine, ImxRt) and before:
            machine.keep_ocram(before)
        if self._on_reset:
            self._on_reset(machine)
        try:
            if self._program and not downloader:
                machine.debug(self._program, self._check_events)
            else:
                machine.boot(downloader, self._check_events)
        except BoardFault as fault:
            message = f"{fault.why} pc={machine.core.pc if fault.pc is None else fault.pc:#010x}"
            self._report(message)
            self._line.write(f"\r\nFAULT: virtual board: {message}\r\n".encode())
        except Halt:
            self._line.flush()
        except Reset:
            self._line.flush()  # the firmware's last words, unless the button was pressed
            raise
        self.has_stopped.set()
        while True:
            self._line.read(1)

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            if self._on_warning is not None:
                self._on_warning(message)

    def _report(self, message: str) -> None:
        self.faults.append(message)
        if self._on_fault is not None:
            self._on_fault(message)
