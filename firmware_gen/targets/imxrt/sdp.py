"""The boot ROM's serial download protocol (SDP), for the flashing tool and the virtual ROM alike."""

import struct
from dataclasses import astuple, dataclass
from enum import IntEnum

_LAYOUT = struct.Struct(">HIBIIx")
COMMAND_BYTES = _LAYOUT.size

# Every reply starts with one of these two.
SECURITY_OPEN = bytes.fromhex("56787856")
SECURITY_CLOSED = bytes.fromhex("12343412")
SECURITY_WORDS = (SECURITY_OPEN, SECURITY_CLOSED)

WRITTEN = bytes.fromhex("128A8A12")
FILE_WRITTEN = bytes.fromhex("88888888")
ALL_WELL = bytes.fromhex("F0F0F0F0")
DCD_SKIPPED = bytes.fromhex("900DD009")
REFUSED = bytes.fromhex("89232389")


class Operation(IntEnum):
    READ = 0x0101
    WRITE_REGISTER = 0x0202
    WRITE_FILE = 0x0404
    STATUS = 0x0505
    WRITE_DCD = 0x0A0A
    JUMP = 0x0B0B
    SKIP_DCD = 0x0C0C


@dataclass(frozen=True)
class Command:
    operation: int
    address: int = 0
    bits: int = 0
    count: int = 0
    value: int = 0

    def encode(self) -> bytes:
        return _LAYOUT.pack(*astuple(self))

    @staticmethod
    def decode(data: bytes) -> "Command":
        return Command(*_LAYOUT.unpack(data))
