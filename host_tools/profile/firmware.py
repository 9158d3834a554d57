"""Anyone's firmware on the virtual board: its cycles by function, and the memory that each waited for."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import unicorn

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ..monitor.log_parser import printable
from ..symbols import Symbols
from ..virtual.board import VirtualBoard
from ..virtual.events import Halt
from ..virtual.machine import Machine
from ..virtual.server import prepare_board
from ..virtual.timing.ledger import CORE, Ledger
from ..virtual.wire import OpenWire

# One inference in TensorFlow Lite Micro, in TensorFlow Lite, and in our own code.
INFERENCES = ("tflite::MicroInterpreter::Invoke", "tflite::Interpreter::Invoke", "model_run")
FROM_RESET = "reset"
RESET_SECONDS, FUNCTION_SECONDS = 1.0, 10.0  # of the board's time
WAITING, EXCEPTIONS = "(waiting or asleep)", "(exception entry and return)"
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class FunctionProfile:
    name: str
    cycles: int  # in its own code, and not in what it calls
    stalls: dict[str, int]  # those of them that were spent waiting for each memory


@dataclass(frozen=True)
class FirmwareProfile:
    firmware: str
    board: str
    timed: str  # the function whose first call was timed, or "reset"
    clock_mhz: float
    cycles: int
    ms: float
    stalls: dict[str, int]
    functions: list[FunctionProfile]  # the costliest first
    console: str  # what it printed meanwhile
    warnings: list[str]
    estimated: bool = True


def profile_firmware(
    firmware: str | Path,
    *,
    function: str | None = None,
    seconds: float | None = None,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
) -> FirmwareProfile:
    """Boot an .elf, and time the first call of `function`: by default an inference, or else all from "reset".

    The board runs for at most `seconds` of its own time.
    """
    path, spec = Path(firmware), load_board(board)
    if seconds is not None and not 0 < seconds < math.inf:
        raise EdgesmithError(f"--seconds is {seconds:g}.", "Give a time above 0.")
    flash, program = prepare_board(spec, path)
    symbols = Symbols(path)
    function = function or next((name for name in INFERENCES if symbols.starts_of(name)), FROM_RESET)
    starts = [] if function == FROM_RESET else symbols.require(function)
    window = _Window(starts, seconds or (FUNCTION_SECONDS if starts else RESET_SECONDS))
    wire = OpenWire()
    with (
        progress(f"Running {path.name}"),
        VirtualBoard(spec, wire, flash, program=program, on_reset=window.attach) as virtual,
    ):
        while not (virtual.has_stopped.wait(POLL_SECONDS) or virtual.faults or window.has_restarted):
            pass
    console = printable(bytes(wire.sent).replace(b"\r", b""))
    if virtual.faults:
        raise EdgesmithError(
            f"{path} faulted on the virtual {spec.name}: {symbols.explain(virtual.faults[0])}.",
            "Check --board. docs/virtual-board.md lists what is modelled.",
        )
    if window.has_restarted or window.machine is None:
        raise EdgesmithError(f"{path} reset the chip before it was timed.", "Time less, with --seconds.")
    if starts and not window.has_returned:
        state = "had not returned" if window.machine.clock.ledger else "was not called"
        where = symbols.name_at(window.machine.clock.last_address)
        raise EdgesmithError(
            f"{function} {state} after {window.machine.core.timeline.seconds():.3g} s, and the core was in "
            f"{where}{''.join(f'; {warning}' for warning in virtual.warnings)}.",
            "Allow more --seconds, or name another --function; 'reset' shows where the time went.",
        )
    cycles, ms, functions = window.results(symbols)
    stalls = dict(sum((Counter(row.stalls) for row in functions), Counter()))
    mhz = window.machine.core.timeline.hz / 1e6
    return FirmwareProfile(
        path.name, spec.name, function, mhz, cycles, ms, stalls, functions, console, virtual.warnings
    )


class _Window:
    """Keeps the clock's ledger from one of `starts` until that call returns, or with none from reset on."""

    def __init__(self, starts: list[int], seconds: float) -> None:
        self.due = seconds  # as one of the timeline's sources
        self.machine: Machine | None = None
        self.has_returned = self.has_restarted = False
        self._starts = starts
        self._stack = 0
        self._before = (0, 0.0, 0.0)  # cycles, those spent waiting, and seconds

    def attach(self, machine: Machine) -> None:
        if self.machine:
            self.has_restarted = True
            return
        self.machine = machine
        machine.core.timeline.sources.append(self)
        machine.core.timeline.reschedule()
        machine.core.need_timing()
        machine.clock.ledger = None if self._starts else Ledger()
        for start in self._starts:
            machine.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._enter, machine, start, start)

    def fire(self) -> None:
        self.due = math.inf
        raise Halt

    def results(self, symbols: Symbols) -> tuple[int, float, list[FunctionProfile]]:
        assert self.machine and self.machine.clock.ledger
        cycles, waited, seconds = (
            now - then for now, then in zip(self._now(self.machine), self._before, strict=True)
        )
        causes: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for cause, by_block in self.machine.clock.ledger.cycles.items():
            for block in by_block.nonzero()[0].tolist():
                causes[symbols.name_at(self.machine.clock.starts[block])][str(cause)] += by_block[block]
        causes[EXCEPTIONS][CORE] = cycles - waited - sum(sum(row.values()) for row in causes.values())
        causes[WAITING][CORE] = waited
        rows = [
            FunctionProfile(
                name, int(sum(row.values())), {key: int(n) for key, n in row.items() if key != CORE}
            )
            for name, row in causes.items()
        ]
        functions = sorted((row for row in rows if row.cycles > 0), key=lambda row: (-row.cycles, row.name))
        return int(cycles), 1000 * seconds, functions

    def _enter(self, _cpu: Any, _address: int, _size: int, machine: Machine) -> None:
        if machine.clock.ledger is None:
            self._before, self._stack = self._now(machine), machine.cpu["sp"]
            machine.clock.ledger = Ledger()
            back = machine.cpu["lr"] & ~1
            machine.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._leave, machine, back, back)

    def _leave(self, _cpu: Any, _address: int, _size: int, machine: Machine) -> None:
        if machine.cpu["sp"] == self._stack:  # and not a deeper call's, or another thread's
            self.has_returned = True
            machine.cpu.stop_reason = Halt()
            machine.cpu.emu_stop()

    @staticmethod
    def _now(machine: Machine) -> tuple[int, float, float]:
        return machine.clock.now(), machine.clock.cycles.waiting, machine.core.timeline.clock_seconds()
