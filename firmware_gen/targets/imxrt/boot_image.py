"""Reading an image, and checking that it is whole and meant for a board."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path

from ....common.errors import EdgesmithError
from ...elf import ELF_MAGIC, read_loadable
from ..board import BoardSpec
from ..chip import MIB
from .boot_header import FCB_TAG, IVT_OFFSET, MAX_DCD_BYTES, dcd_commands, image_space, is_ivt

IVT_OWN_ADDRESS = 0x14
MAX_LINKED_BYTES = 512 * MIB  # an .elf may hold far more debugging information than code


@dataclass(frozen=True)
class BootImage:
    data: bytes
    address: int  # of its first byte
    in_ram: bool
    entry: int  # the reset handler, with the Thumb bit
    stack: int | None  # None if the IVT names the reset handler, and not a vector table
    dcd: bytes
    gaps: tuple[range, ...] = ()  # offsets for which a .hex or .elf has no bytes


class _NoFlashConfig(Exception):
    pass


def read_image(source: bytes | Path, board: BoardSpec, in_ram: bool = False) -> BootImage:
    """Check that `source`, a .bin, .hex or .elf, is a whole image for this board's flash, or for its RAM."""
    name, data = ("The data", source) if isinstance(source, bytes) else (source, read_capped(source, board))
    if board.chip.imxrt is None:
        raise cannot_boot(board)

    def refusal(why: str, remedy: str = "Give the .bin that `edgesmith build` wrote.") -> EdgesmithError:
        return EdgesmithError(f"{name} is not an image for the {board.name}: {why}.", remedy)

    try:
        data, gaps = _flat(data, board)
        image = replace(_parse(data, board), gaps=gaps)
    except _NoFlashConfig as error:
        raise refusal(
            "it is linked for flash, but lacks the FlexSPI configuration block that the ROM boots by",
            "Build it with its boot header: XIP_BOOT_HEADER_ENABLE=1 in NXP's SDK, "
            "or CONFIG_NXP_IMXRT_BOOT_HEADER=y in Zephyr.",
        ) from error
    except ValueError as error:
        raise refusal(str(error)) from error
    if image.in_ram and not in_ram:
        raise refusal("it runs from RAM", "Load it with `flash --ram`, or build it without --run-from-ram.")
    if in_ram and not image.in_ram:
        raise refusal("it runs from flash", "Build it with --run-from-ram, or flash it without --ram.")
    space = image_space(board, image.in_ram)
    fits = image.address >= space.start if image.in_ram else image.address == space.start
    if not fits or image.address >= space.end:
        raise refusal(
            f"it is linked for {image.address:#010x}, and this board's images start at {space.start:#010x}",
            "Give the same --board to `build` and to this command.",
        )
    if image.address + len(data) > space.end:
        raise refusal(f"it has {len(data):,} bytes, and there is room for {space.end - image.address:,}")
    return image


def read_capped(path: Path, board: BoardSpec) -> bytes:
    with path.open("rb") as file:
        is_flat = not file.read(4).startswith((ELF_MAGIC, b":"))
    if path.stat().st_size > (max(board.flash.size, MIB) if is_flat else MAX_LINKED_BYTES):
        raise EdgesmithError(
            f"{path} has {path.stat().st_size:,} bytes, more than the {board.name}'s flash holds.",
            "Check the path and --board.",
        )
    return path.read_bytes()


def cannot_boot(board: BoardSpec) -> EdgesmithError:
    return EdgesmithError(
        f"edgesmith has no start-up code or flasher for the {board.name}.",
        "Add the model to your own project with `edgesmith compile --server`: `profile --port`, "
        "`validate --port` and `run --port` then work there. `edgesmith profile` estimates without it.",
    )


def _flat(data: bytes, board: BoardSpec) -> tuple[bytes, tuple[range, ...]]:
    loadable = read_loadable(data)
    if loadable is None:
        return data, ()
    if loadable.end - loadable.start > max(board.flash.size, MIB):
        raise ValueError(
            f"it loads from {loadable.start:#010x} to {loadable.end:#010x}, which no one memory holds"
        )
    return loadable.flat(loadable.start), loadable.gaps


def _parse(data: bytes, board: BoardSpec) -> BootImage:
    def words(offset: int, count: int, what: str) -> tuple[int, ...]:
        if not 0 <= offset <= len(data) - 4 * count:
            raise ValueError(f"its {what} is missing, so it is cut short or damaged")
        return struct.unpack_from(f"<{count}I", data, offset)

    if _lacks_flash_config(data, board):
        raise _NoFlashConfig
    in_ram = is_ivt(int.from_bytes(data[:4], "little"))
    if not in_ram and not data.startswith(FCB_TAG):
        raise ValueError("it has no boot header" if data else "it is empty")
    ivt_offset = 0 if in_ram else IVT_OFFSET
    header, entry, _, dcd_address, boot_data, own_address = words(ivt_offset, 6, "IVT")
    if not is_ivt(header):
        raise ValueError(f"it has no IVT at offset {IVT_OFFSET:#x}")
    address = own_address - ivt_offset
    start, length = words(boot_data - address, 2, "boot data")
    # NXP's SDK gives the size of the flash, a power of two, in place of the image's own.
    is_flash_size = not in_ram and length >= MIB and length & (length - 1) == 0
    if start + length > address + len(data) and not is_flash_size:
        raise ValueError(f"it is cut short, at {len(data):,} of {start + length - address:,} bytes")
    stack = None
    if entry % 2 == 0:
        stack, entry = words(entry - address, 2, "vector table")
    if entry % 2 == 0 or not address <= entry < address + len(data):
        raise ValueError(f"its reset handler, {entry:#010x}, is not code in the image")
    dcd = b""
    if dcd_address:
        words(dcd_address - address, 1, "DCD")
        dcd = data[dcd_address - address :][:MAX_DCD_BYTES]
        dcd = dcd[: 4 + sum(4 + 4 * len(command) for _, _, command in dcd_commands(dcd))]
    return BootImage(data, address, in_ram, entry, stack, dcd)


def _lacks_flash_config(data: bytes, board: BoardSpec) -> bool:
    """Without it, a linker's .bin starts at the IVT, at padding before the IVT, or at the vector table."""

    def word(offset: int) -> int:
        return int.from_bytes(data[offset : offset + 4], "little")

    def in_flash(address: int) -> bool:
        return board.flash_span.overlaps(address, address + 1)

    if data.startswith(FCB_TAG):
        return False
    has_ivt = any(is_ivt(word(at)) and in_flash(word(at + IVT_OWN_ADDRESS)) for at in (0, IVT_OFFSET))
    return has_ivt or (not is_ivt(word(0)) and word(4) % 2 == 1 and in_flash(word(4)))
