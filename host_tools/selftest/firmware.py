"""The self-test's RAM image, and the report that it sends."""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import serial

from ...common.errors import EdgesmithError
from ...convert.graph.ir import Graph
from ...firmware_gen.application.protocol import Command
from ...firmware_gen.compiler import CompiledModel
from ...firmware_gen.image.build import build_firmware
from ...firmware_gen.image.firmware import Firmware
from ...firmware_gen.targets.board import BoardSpec, Span
from ...firmware_gen.targets.chip import CACHE_LINE, KIB, Region
from ...firmware_gen.targets.frames import frame_header
from ...firmware_gen.targets.imxrt import soc
from ...firmware_gen.targets.imxrt.boot_header import flash_config
from ...firmware_gen.targets.imxrt.c_headers import chip_headers, external_regions
from ...firmware_gen.toolchain import c_defines, c_pairs
from ..link import Link, NoReplyError

REPORT, RESTART = 0x50, 0x51  # frame kinds
LINES = 256  # that a loop reads
OCRAM_TEST_BYTES = 96 * KIB  # at the end of what the image may take
# Scattered reads go backwards by so much: further than FlexSPI reads ahead, or than a row of SDRAM is long.
SCATTER = {Region.OCRAM: 9 * CACHE_LINE, Region.FLASH: 33 * CACHE_LINE, Region.SDRAM: 33 * CACHE_LINE}
RUN_SECONDS, ATTEMPTS = 0.25, 120


@dataclass(frozen=True)
class MemoryReport:
    in_order: float  # cycles for each line, beyond those of the same loop in DTCM
    scattered: float
    wrong_words: int


@dataclass(frozen=True)
class Report:
    is_virtual: bool
    layer_cycles: list[int]
    output_checksums: list[int]
    memories: dict[Region, MemoryReport]


def build_selftest(graph: Graph, board: BoardSpec) -> Firmware:
    memories = _tested_memories(board)
    rows = (
        f"{{{start:#x}, {scatter}, {int(region is not Region.FLASH)}}}"
        for region, (start, scatter) in memories.items()
    )

    def application(model: CompiledModel) -> dict[str, str]:
        settings = {
            "REPORT": REPORT,
            "RESTART": RESTART,
            "LEAVE": Command.DOWNLOADER.value,
            "LINES": LINES,
            "LAYERS": len(model.layers),
            "MOST_WORDS": 3 + len(model.layers) + len(graph.outputs) + 3 * len(memories),
            "INPUT_BYTES": graph.inputs[0].nbytes,
            "OUTPUT_BYTES": ", ".join(str(tensor.nbytes) for tensor in graph.outputs),
            "FLEXSPI_INSTANCE": board.chip.rom.flexspi_instance,
            "FLASH_CONFIG": ", ".join(
                hex(word) for (word,) in struct.iter_unpack("<I", flash_config(board.flash))
            ),
            "EXTERNAL_REGIONS": c_pairs(external_regions(board, flash=True, sdram=True)),
            "MEMORIES": ", ".join(rows),
        }
        source = Path(__file__).with_name("selftest.c").read_text(encoding="utf-8")
        headers = chip_headers(board.chip, board.uart, {}) | {"frame.h": frame_header()}
        return headers | {"selftest.h": c_defines(settings), "selftest.c": source}

    # Nothing of the user's is in RAM now, and the loops need their part of OCRAM to themselves.
    loops = Span("memory loops", memories[Region.OCRAM][0], OCRAM_TEST_BYTES)
    return build_firmware(graph, application, replace(board, reserved=(loops,)), ram_image=True)


def fetch_report(port: serial.Serial, firmware: Firmware) -> Report:
    """Then the board is reset, so that it runs what it ran before."""
    link, board = Link(port), firmware.board
    reply = link.request(REPORT, timeout=RUN_SECONDS, attempts=ATTEMPTS)
    with suppress(NoReplyError):
        link.request(RESTART, timeout=RUN_SECONDS, attempts=1)
    words = (word for (word,) in struct.iter_unpack("<I", reply))
    is_virtual = bool(next(words))
    layer_cycles = [next(words) for _ in firmware.model.layers]
    checksums = [next(words) for _ in firmware.model.graph.outputs]
    if status := next(words):
        raise EdgesmithError(
            f"The boot ROM's driver failed to start the flash, with status {status}.",
            f"Check that this is a {board.name} (--board), and the board file's [flash].",
        )
    in_tcm = next(words)
    loops = {
        region: [max(next(words) - in_tcm, 0) / LINES for _ in range(2)] for region in _tested_memories(board)
    }
    memories = {region: MemoryReport(cycles[0], cycles[1], next(words)) for region, cycles in loops.items()}
    return Report(is_virtual, layer_cycles, checksums, memories)


def _tested_memories(board: BoardSpec) -> dict[Region, tuple[int, int]]:
    """Where each one's loops start, and the step of its scattered reads."""
    starts = {
        Region.OCRAM: soc.DOWNLOAD_BASE + board.chip.rom.download_bytes - OCRAM_TEST_BYTES,
        Region.FLASH: board.chip.flash_base,
    }
    if board.sdram:
        starts[Region.SDRAM] = board.chip.start(Region.SDRAM)
    widest = board.flash.size // (LINES + 1) // CACHE_LINE * CACHE_LINE - CACHE_LINE
    return {
        region: (start, min(SCATTER[region], widest) if region is Region.FLASH else SCATTER[region])
        for region, start in starts.items()
    }
