"""The boot ROM's image format: flash configuration block, IVT, boot data and DCD."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....common.errors import EdgesmithError
from ...elf import ERASED
from ..board import BoardSpec, Flash, Span
from . import soc
from .board_settings import FLASH_CLOCKS_MHZ

FCB_TAG, FCB_VERSION, FCB_BYTES = b"FCFB", 0x56010400, 512
FCB_LUT, FCB_FLASH_SIZE = 0x80, 0x50
IVT_OFFSET = 0x1000  # in a flash image; a RAM image starts with its IVT
IVT_HEADER, IVT_BYTES = 0x412000D1, 0x20
SHORT_HEADER_BYTES = 0x30  # the IVT and the boot data
VECTORS_AFTER_IVT = 0x1000
MAX_DCD_BYTES = 1768
DCD_TAG, DCD_VERSION, DCD_WRITE, DCD_CHECK, DCD_NOP = 0xD2, 0x41, 0xCC, 0xCF, 0xC0
DCD_WORD_WRITE, DCD_UNTIL_ANY_SET = 0x04, 0x1C
_LUT_ADDRESS_OPCODES = (0x02, 0x22, 0x03, 0x23)  # row and column, at single and double data rate
_DCD_HEAD = struct.Struct(">BHB")


def flash_config(flash: Flash) -> bytes:
    block = bytearray(FCB_BYTES)
    struct.pack_into("<4sI", block, 0x000, FCB_TAG, FCB_VERSION)
    struct.pack_into("<4B", block, 0x00C, flash.sample_clock, 3, 3, 0)  # then chip-select hold and set-up
    struct.pack_into("<I", block, 0x040, 0x10)  # configure the chip at a safe clock
    struct.pack_into("<3B", block, 0x044, 1, flash.pads, FLASH_CLOCKS_MHZ.index(flash.clock_mhz) + 1)
    struct.pack_into("<I", block, FCB_FLASH_SIZE, flash.size)
    for sequence, words in flash.lut:
        struct.pack_into(f"<{len(words)}I", block, FCB_LUT + 16 * sequence, *words)
    struct.pack_into("<3I4xI", block, 0x1C0, flash.page, flash.sector, 1, flash.block)
    for offset, words in flash.config:
        struct.pack_into(f"<{len(words)}I", block, offset, *words)
    return bytes(block)


def device_config(setup: Sequence[tuple[str, int, int]]) -> bytes:
    """A DCD: register writes that the ROM makes before it starts the image. It is big-endian."""
    commands: list[tuple[int, int, bytes]] = []
    for action, address, value in setup:
        pair = struct.pack(">II", address, value)
        if action == "wait":
            commands.append((DCD_CHECK, DCD_UNTIL_ANY_SET, pair))
        else:
            earlier = commands.pop()[2] if commands and commands[-1][0] == DCD_WRITE else b""
            commands.append((DCD_WRITE, DCD_WORD_WRITE, earlier + pair))
    body = b"".join(_DCD_HEAD.pack(tag, len(data) + 4, mode) + data for tag, mode, data in commands)
    if len(body) + 4 > MAX_DCD_BYTES:
        raise EdgesmithError(
            f"sdram.setup takes {len(body) + 4:,} bytes, and the boot ROM accepts {MAX_DCD_BYTES:,}.",
            "Shorten it in the board file: a write takes 8 bytes, and a wait 16.",
        )
    return _DCD_HEAD.pack(DCD_TAG, len(body) + 4, DCD_VERSION) + body


def dcd_commands(data: bytes) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """(tag, mode, words) of each command. Raises ValueError on a damaged DCD."""
    tag, length, _ = _DCD_HEAD.unpack_from(data.ljust(4))
    if tag != DCD_TAG or length % 4 or not 4 <= length <= min(len(data), MAX_DCD_BYTES):
        raise ValueError("its DCD has a damaged header")
    at = 4
    while at < length:
        tag, size, mode = _DCD_HEAD.unpack_from(data, at)
        sizes = {DCD_WRITE: range(4, length - at + 1, 8), DCD_CHECK: (12, 16), DCD_NOP: (4,)}
        if size not in sizes.get(tag, ()) or at + size > length:
            raise ValueError("its DCD has a damaged command")
        yield tag, mode, struct.unpack_from(f">{size // 4 - 1}I", data, at + 4)
        at += size


def image_vector_table(address: int, entry: int, image: Span, dcd: bytes = b"") -> bytes:
    """An IVT that lies at `address`, with its boot data and DCD."""
    dcd_address = address + SHORT_HEADER_BYTES if dcd else 0
    ivt = struct.pack("<8I", IVT_HEADER, entry, 0, dcd_address, address + IVT_BYTES, address, 0, 0)
    return ivt + struct.pack("<4I", image.start, image.size, 0, 0xFFFFFFFF) + dcd


def boot_header(
    board: BoardSpec, image: Span, in_ram: bool, with_sdram: bool, reset_handler: int = 0
) -> bytes:
    """All that comes before the vector table.

    The entry is what NXP's own tools give: the vector table in flash, and the reset handler in RAM.
    """
    config = b"" if in_ram else flash_config(board.flash).ljust(IVT_OFFSET, ERASED)
    ivt = image.start + len(config)
    entry = reset_handler if in_ram and reset_handler else ivt + VECTORS_AFTER_IVT
    dcd = device_config(board.sdram.setup) if with_sdram and board.sdram else b""
    return config + image_vector_table(ivt, entry, image, dcd).ljust(VECTORS_AFTER_IVT, ERASED)


def image_space(board: BoardSpec, in_ram: bool = False) -> Span:
    """Where an image may lie."""
    if in_ram:
        return board.unreserved(Span("LOADED_RAM", soc.DOWNLOAD_BASE, board.chip.rom.download_bytes), 0x400)
    # The ROM boots only from the start of flash. An image goes elsewhere only if a bootloader is there.
    readable = replace(board.flash_span, size=_readable_bytes(board.flash))
    free = board.free_stretches(readable, board.flash.sector)
    return free[0] if free[0].size else max(free, key=lambda span: span.size)


def _readable_bytes(flash: Flash) -> int:
    """As far as the address in the read command reaches. Beyond that, reads wrap round."""
    steps = [half for word in dict(flash.lut).get(0, ()) for half in (word & 0xFFFF, word >> 16)]
    bits = sum(step & 0xFF for step in steps if step >> 10 in _LUT_ADDRESS_OPCODES)
    return min(flash.size, 1 << (bits or 32))


def is_ivt(word: int) -> bool:
    return word & 0xF0FFFFFF == IVT_HEADER & 0xF0FFFFFF
