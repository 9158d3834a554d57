"""The boot ROM's two ways to an image: the header in flash, and the serial downloader."""

import struct

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.chip import MIB
from ....firmware_gen.targets.imxrt import boot_header as header
from ....firmware_gen.targets.imxrt import sdp, soc
from ....firmware_gen.targets.imxrt.sdp import Command, Operation
from ..core.memory import Memory
from ..wire import Line
from .peripherals import BLOCK_BYTES, Peripherals

MAX_TRANSFER_BYTES = 32 * MIB
_DCD_CLEAR, _DCD_SET = 0x08, 0x18
_LUT_COMMAND_OPCODES = (0x01, 0x21)  # single and double data rate

PERIPHERAL_SPACE = range(0x40000000, 0x40400000)

Start = tuple[int, int, int]  # entry, stack, vector table


class BootRom:
    def __init__(self, board: BoardSpec, memory: Memory, peripherals: Peripherals) -> None:
        self.board, self.memory, self.peripherals = board, memory, peripherals
        self._skip_dcd = False

    def boot_from_flash(self) -> Start | None:
        """None without a valid image. One that follows a reserved region starts as if by a bootloader."""
        flash, base = self.memory.flash, header.image_space(self.board).start
        flash.size = flash.cells.size
        config = self.memory.read(base, header.FCB_BYTES)
        (read_command,) = struct.unpack_from("<H", config, header.FCB_LUT)
        readable = config.startswith(header.FCB_TAG) and read_command >> 10 in _LUT_COMMAND_OPCODES
        start = self._follow_ivt(base + header.IVT_OFFSET, stored_at=base) if readable else None
        if start is None:
            flash.size = 0
        return start

    def serve_downloads(self, line: Line) -> Start:
        """Until the host starts an image."""
        line.set_baud(soc.DOWNLOAD_BAUD)
        while True:
            command = Command.decode(line.read(sdp.COMMAND_BYTES))
            if command.operation == Operation.JUMP:
                start = self._follow_ivt(command.address)
                line.write(sdp.SECURITY_OPEN + (b"" if start else sdp.REFUSED))
                if start:
                    return start
            elif command.operation in list(Operation) and command.count <= MAX_TRANSFER_BYTES:
                line.write(sdp.SECURITY_OPEN + self._answer(command, line))

    def _answer(self, command: Command, line: Line) -> bytes:
        address, count = command.address, command.count
        match command.operation:
            case Operation.READ if self._is_register(address):
                words = (
                    self.peripherals.read(at) for at in range(address, address + min(count, BLOCK_BYTES), 4)
                )
                return b"".join(word.to_bytes(4, "little") for word in words)[:count]
            case Operation.READ:
                return (
                    self.memory.read(address, count) if self.memory.bank_at(address, count) else sdp.REFUSED
                )
            case Operation.WRITE_REGISTER:
                written = command.bits in (8, 16, 32) and self._poke(
                    address, command.value, command.bits // 8
                )
                return sdp.WRITTEN if written else sdp.REFUSED
            case Operation.WRITE_FILE:
                data = line.read(count)
                loaded = self._may_load(address, count) and self.memory.write(address, data)
                return sdp.FILE_WRITTEN if loaded else sdp.REFUSED
            case Operation.WRITE_DCD:
                return sdp.WRITTEN if self._run_dcd(line.read(count)) else sdp.REFUSED
            case Operation.SKIP_DCD:
                self._skip_dcd = True
                return sdp.DCD_SKIPPED
            case _:
                return sdp.ALL_WELL

    def _may_load(self, address: int, count: int) -> bool:
        if self.memory.bank_at(address) is self.memory.ocram:
            return (
                soc.DOWNLOAD_BASE <= address <= soc.DOWNLOAD_BASE + self.board.chip.rom.download_bytes - count
            )
        return address != 0

    def _follow_ivt(self, address: int, stored_at: int | None = None) -> Start | None:
        """`stored_at` is the image's start in flash. An image that is linked for RAM is copied there."""
        tag, entry, _, dcd, boot_data, own_address = struct.unpack("<6I", self.memory.read(address, 24))
        moved = address - own_address  # how far the image lies from where it is linked
        if not header.is_ivt(tag) or (moved and stored_at is None):
            return None
        if (
            dcd
            and not self._skip_dcd
            and not self._run_dcd(self.memory.read(dcd + moved, header.MAX_DCD_BYTES))
        ):
            return None
        if moved and stored_at is not None:
            start, length = struct.unpack("<II", self.memory.read(boot_data + moved, 8))
            if not self.memory.bank_at(start, length):
                return None
            self.memory.write(start, self.memory.read(stored_at, length))
        stack = soc.DOWNLOAD_BASE  # the top of the ROM's own
        vectors = 0
        if entry % 2 == 0:
            vectors = entry
            stack, entry = struct.unpack("<II", self.memory.read(entry, 8))
        return (entry, stack, vectors) if entry % 2 and self.memory.bank_at(entry) else None

    def _run_dcd(self, data: bytes) -> bool:
        try:
            commands = list(header.dcd_commands(data))
        except ValueError:
            return False
        for tag, mode, words in commands:
            if tag != header.DCD_WRITE:
                continue  # what a check waits for is always ready here
            for address, value in zip(words[::2], words[1::2], strict=True):
                old = self.peripherals.read(address)
                new = {_DCD_CLEAR: old & ~value, _DCD_SET: old | value}.get(mode & _DCD_SET, value)
                if not self._poke(address, new, mode & 7):
                    return False
        return True

    def _poke(self, address: int, value: int, size: int) -> bool:
        if not self._is_register(address):
            return self._may_load(address, size) and self.memory.write(
                address, value.to_bytes(4, "little")[:size]
            )
        self.peripherals.write(address, value, size)
        return True

    @staticmethod
    def _is_register(address: int) -> bool:
        return address in PERIPHERAL_SPACE
