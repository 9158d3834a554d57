"""Run the self-test on a board and on the virtual one, compare them, and save what was measured."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import serial

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import MARK, protect_users_file, refuse_overwrite, write_file
from ...convert.graph.interpreter import Interpreter
from ...firmware_gen.image.firmware import Firmware
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.board_file import BOARDS, CACHED_REGIONS
from ...firmware_gen.targets.imxrt import soc
from ...firmware_gen.targets.imxrt.boot_header import device_config
from ...firmware_gen.targets.imxrt.boot_image import read_image
from ...firmware_gen.targets.imxrt.pins import ROM_UART
from ..flash.downloader import Downloader
from ..flash.flash import Port, opened, start_in_ram
from ..flash.uart_downloader import UartDownloader
from ..flash.usb_downloader import UsbDownloader
from ..ports import VIRTUAL
from ..virtual.server import virtual_port
from .firmware import Report, build_selftest, fetch_report
from .kernels import kernel_graph, kernel_input

DEFAULT_OUTPUT = Path("measured-board.toml")


@dataclass(frozen=True)
class Check:
    name: str
    cycles: float  # on the board; for a memory, for each cache line
    estimated_cycles: float
    is_exact: bool | None  # None for flash, whose contents are the user's


@dataclass(frozen=True)
class SelfTest:
    board: str
    estimated: bool  # the board under test was itself a virtual one
    kernels: list[Check]
    memories: list[Check]
    file: Path | None  # the board file with the measured costs

    @property
    def failures(self) -> list[str]:
        return [check.name for check in (*self.kernels, *self.memories) if check.is_exact is False]


def selftest(
    port: Port = None,
    *,
    output: str | Path | None = None,
    board: str | Path = DEFAULT_BOARD,
    usb: bool = False,
    force: bool = False,
) -> SelfTest:
    """`port` is the board's console; without it the board is virtual. With `usb`, the image goes that way.

    If every bit is right, the memory costs are saved as a board file that extends `board`.
    """
    spec, is_own = load_board(board), port is not None and port != VIRTUAL
    _check_board(spec, usb, is_own)
    path = Path(output) if output else DEFAULT_OUTPUT if is_own else None
    if path:
        refuse_overwrite(path, [board])
        protect_users_file(path, force or output is not None)
    graph = kernel_graph()
    with progress("Building and estimating"):
        firmware = build_selftest(graph, spec)
        with virtual_port(None, spec) as virtual:
            estimate = _run(virtual, firmware, usb=False)
    report = _run(port, firmware, usb) if is_own else estimate

    expected = Interpreter(graph).run([kernel_input(graph)])
    is_exact = {
        op.name: zlib.crc32(values.tobytes()) == checksum
        for op, values, checksum in zip(graph.ops, expected, report.output_checksums, strict=True)
    }
    layers = zip(firmware.model.layers, report.layer_cycles, estimate.layer_cycles, strict=True)
    kernels = [Check(layer.name, found, guess, is_exact[layer.name]) for layer, found, guess in layers]
    memories = []
    for region, found in report.memories.items():
        intact, guess = None if region.name == "FLASH" else not found.wrong_words, estimate.memories[region]
        memories.append(Check(f"{region.name} in order", found.in_order, guess.in_order, intact))
        memories.append(Check(f"{region.name} scattered", found.scattered, guess.scattered, intact))
    is_wrong = any(check.is_exact is False for check in (*kernels, *memories))
    if is_wrong or (report.is_virtual and not output):  # estimates must not pass for the measured file
        path = None
    if path:
        write_file(path, _board_file(board, spec, report, path))
    return SelfTest(spec.name, report.is_virtual, kernels, memories, path)


def _check_board(board: BoardSpec, usb: bool, has_port: bool) -> None:
    if not (board.can_run_from_ram and board.chip.rom.has_flash_driver):
        raise EdgesmithError(
            f"The self-test runs from RAM, which the {board.name} cannot be loaded with.",
            "Compare `edgesmith profile MODEL --port P` with `edgesmith profile MODEL` instead.",
        )
    if usb and not has_port:
        raise EdgesmithError("The results come back on the board's console.", "Name it with --port.")
    if has_port and not usb and board.uart.instance != ROM_UART.instance:
        raise EdgesmithError(
            f"The ROM listens on LPUART1, and the {board.name}'s console is LPUART{board.uart.instance}.",
            "Load the self-test with --usb.",
        )


def _run(port: Port, firmware: Firmware, usb: bool) -> Report:
    with opened(port) as link:
        if usb:
            with UsbDownloader(firmware.board) as rom:
                _start(rom, firmware)
        else:
            _start(_connected(link), firmware)
        link.baudrate = firmware.board.uart.baud
        return fetch_report(link, firmware)


def _connected(port: serial.Serial) -> UartDownloader:
    rom = UartDownloader(port)
    rom.connect()
    return rom


def _start(rom: Downloader, firmware: Firmware) -> None:
    if firmware.board.sdram:
        rom.configure(device_config(firmware.board.sdram.setup), soc.DOWNLOAD_BASE)
    start_in_ram(rom, read_image(firmware.binary, firmware.board, in_ram=True))


def _board_file(source: str | Path, board: BoardSpec, report: Report, path: Path) -> str:
    base = str(source)
    if base.lower() not in BOARDS.names():
        is_beside = Path(source).resolve().anchor == path.resolve().anchor  # on Windows, on the same drive
        base = Path(os.path.relpath(source, path.parent) if is_beside else Path(source).resolve()).as_posix()
    lines = [
        f"# {MARK} selftest{', on a virtual board' if report.is_virtual else ''}.",
        f"version = {BOARDS.version}",
        f"extends = {json.dumps(base, ensure_ascii=False)}",
        f"name = {json.dumps(board.name, ensure_ascii=False)}",
        "",
        f"[costs] # core cycles at {board.clock_mhz} MHz for a cache line, and more if it follows no other",
    ]
    for key, region in CACHED_REGIONS.items():
        if found := report.memories.get(region):
            opening = max(found.scattered - found.in_order, 0)
            lines.append(f"{key} = {{ transfer = {found.in_order:.1f}, opening = {opening:.1f} }}")
    return "\n".join(lines) + "\n"
