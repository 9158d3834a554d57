"""Small firmware for tests of the image, the virtual board and flashing."""

import random
import time

from edgesmith.firmware_gen.application.sources import application
from edgesmith.firmware_gen.image.build import build_firmware
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.firmware_gen.targets.imxrt.c_headers import chip_headers
from edgesmith.host_tools.virtual.nor_flash import NorFlash
from edgesmith.host_tools.virtual.server import virtual_port
from support.graphs import GraphBuilder

EVK = load_board()
PRELUDE = """
#include "board.h"
#include "chip.h"
#include "model.h"
__attribute__((unused)) static void print_number(uint32_t value)
{
    for (int shift = 28; shift >= 0; shift -= 4) board_put_byte("0123456789abcdef"[value >> shift & 15]);
    board_put_byte('\\n');
}
"""


def dense_graph(inputs=16, units=4, seed=0):
    builder = GraphBuilder(seed)
    builder.dense(builder.input((1, inputs)), units)
    return builder.graph()


def conv_graph(side=12, channels=8, seed=0):
    builder = GraphBuilder(seed)
    x = builder.conv(builder.input((1, side, side, 3)), channels, stride=(2, 2), activation="RELU")
    x = builder.conv(builder.depthwise(x), 2 * channels, (1, 1))
    builder.dense(builder.reshape(x, (1, x.size)), 5)
    return builder.graph()


def eiq_firmware(graph, board=EVK, **options):
    return build_firmware(graph, application(graph), board, **options)


def c_firmware(source, graph=None, board=EVK, more=None, **options):
    """`source` holds main(), and may use the registers by name. `more` are other files."""
    files = chip_headers(board.chip, board.uart, {}) | {"main.c": PRELUDE + source} | (more or {})
    return build_firmware(graph or dense_graph(), lambda _: files, board, profile=False, **options)


def read_line(port, containing=""):
    """The next line that is not empty and holds the text."""
    port.timeout, deadline = 60, time.monotonic() + 60
    while (line := port.readline()) and time.monotonic() < deadline:
        if line.strip() and containing in line.decode(errors="replace"):
            return line.decode().strip()
    raise AssertionError(f"no line with {containing!r}")


def printed_numbers(firmware, count, timed=True):
    with virtual_port(firmware.binary, firmware.board, timed) as port:
        return [int(read_line(port), 16) for _ in range(count)]


def board_file(folder, text, base="mimxrt1060-evk"):
    path = folder / "my board.toml"
    path.write_text(f'extends = "{base}"\n{text}', encoding="utf-8")
    return path


def used_flash(image=b"", board=EVK):
    """With a user's own data wherever the image is not."""
    flash = NorFlash(board)
    flash.replace(0, random.Random(0).randbytes(256 * 1024))
    flash.replace(0, image)
    return flash


def wear_flash(monkeypatch):
    """One byte of the sector at 0x2000 no longer erases."""
    erase = NorFlash.erase

    def worn(self, offset, length):
        erase(self, offset, length)
        self.cells[0x2004] = 0

    monkeypatch.setattr(NorFlash, "erase", worn)
