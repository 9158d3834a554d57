"""What an image holds besides the model and its application: start-up code, and a boot header."""

import struct
from dataclasses import replace

from ...common.errors import EdgesmithError
from ..elf import flatten, sections
from ..placement import Placement
from ..targets import system_registers as reg
from ..targets.board import BoardSpec, Span
from ..targets.chip import Region
from ..targets.imxrt.boot_header import boot_header, image_space
from ..targets.imxrt.c_headers import chip_headers, startup_settings
from ..toolchain import c_defines, c_pairs, shipped


class BareStartUp:
    """For a chip that is only a file. Its image runs on the virtual board alone."""

    def __init__(self, board: BoardSpec) -> None:
        self.board = board
        self.space = replace(board.flash_span, size=board.unreserved(board.flash_span).size)

    def sources(self, placement: Placement) -> dict[str, str]:
        writes = [
            (reg.CCR.address, reg.CCR["IC"].mask | reg.CCR["DC"].mask),
            (reg.DEMCR.address, reg.DEMCR["TRCENA"].mask),
            (reg.DWT_LAR.address, reg.DWT_UNLOCK_KEY),
            (reg.DWT_CTRL.address, reg.DWT_CTRL["CYCCNTENA"].mask),
        ]
        settings = {
            "CORE_HZ": self.board.clock_hz,
            "CONSOLE_BAUD": self.board.uart.baud,
            "VIRTUAL_CONSOLE": reg.VIRTUAL_CONSOLE,
            "CPACR_ADDRESS": reg.CPACR.address,
            "CPACR_FULL_ACCESS": reg.CPACR["CP10"].mask | reg.CPACR["CP11"].mask,
            "CACHES_AND_COUNTER": c_pairs(writes),
        }
        return shipped("start_up.h", "bare_startup.c") | {"board_config.h": c_defines(settings)}

    def finish(self, elf: bytes, placement: Placement) -> bytes:
        return elf


class ImxRtStartUp:
    def __init__(self, board: BoardSpec, in_ram: bool) -> None:
        self.board, self.in_ram = board, in_ram
        self.space = image_space(board, in_ram)

    def sources(self, placement: Placement) -> dict[str, str]:
        board, with_sdram = self.board, placement.bytes_in(Region.SDRAM) > 0
        assert placement.split is not None
        settings = startup_settings(board, placement.split, flash=not self.in_ram, sdram=with_sdram)
        header = f'.section .boot_header, "a"\n.space {len(self._header(placement, self.space))}\n'
        code = shipped("start_up.h", "startup.c", "uart.c", "fault.c")
        return chip_headers(board.chip, board.uart, settings) | code | {"header.S": header}

    def finish(self, elf: bytes, placement: Placement) -> bytes:
        """The boot header names the image's size and its entry, which only the linker knew."""
        image = replace(self.space, size=len(flatten(elf, self.space.start)))
        start = next(section.file_offset for section in sections(elf) if section.name == ".boot")
        end = start + len(self._header(placement, image))
        _, reset_handler = struct.unpack_from("<II", elf, end)  # the vector table follows
        return elf[:start] + self._header(placement, image, reset_handler) + elf[end:]

    def _header(self, placement: Placement, image: Span, reset_handler: int = 0) -> bytes:
        return boot_header(
            self.board, image, self.in_ram, placement.bytes_in(Region.SDRAM) > 0, reset_handler
        )


def start_up_for(board: BoardSpec, in_ram: bool) -> BareStartUp | ImxRtStartUp:
    if in_ram and not board.can_run_from_ram:
        raise EdgesmithError(f"The {board.name} cannot run an image from RAM.", "Leave out --run-from-ram.")
    return ImxRtStartUp(board, in_ram) if board.chip.imxrt else BareStartUp(board)
