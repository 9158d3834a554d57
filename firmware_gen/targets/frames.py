"""The serial frame, for the host in Python and for the board in C.

    START | kind u16 | sequence u16 | payload | CRC-32 of all three u32 | END      (little-endian)

START and END never occur in UTF-8 text, and are escaped inside a frame. Frames can therefore
share a line with a log, and a receiver recovers at the next START with no timer.
"""

import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from string import Template

START, END, ESCAPE = 0xC1, 0xC0, 0x9D
ESCAPE_FLIP = 0x20  # an escaped byte is sent as ESCAPE, then the byte with this bit flipped
REPLY = 0x8000  # a reply has its request's kind with this bit set, and its sequence
MAX_WIRE_BYTES = 1 << 18

_HEADER = struct.Struct("<HH")
_CHECKSUM = struct.Struct("<I")
OVERHEAD_BYTES = _HEADER.size + _CHECKSUM.size
_ESCAPES = [(bytes([byte]), bytes([ESCAPE, byte ^ ESCAPE_FLIP])) for byte in (ESCAPE, START, END)]
_WHOLE_FRAME = re.compile(b"%c([^%c%c]*)%c" % (START, START, END, END))


@dataclass(frozen=True)
class Frame:
    kind: int
    sequence: int
    payload: bytes = b""

    def encode(self) -> bytes:
        body = _HEADER.pack(self.kind, self.sequence) + self.payload
        body += _CHECKSUM.pack(zlib.crc32(body))
        for plain, escaped in _ESCAPES:
            body = body.replace(plain, escaped)
        return bytes([START]) + body + bytes([END])


class FrameDecoder:
    """Finds the frames in a stream, and counts those that arrived damaged."""

    def __init__(self) -> None:
        self.damaged = 0
        self._pending = b""

    def feed(self, data: bytes) -> list[Frame]:
        stream = self._pending + data
        start = stream.rfind(START)
        is_open = start > stream.rfind(END) and len(stream) - start < MAX_WIRE_BYTES
        self._pending = stream[start:] if is_open else b""
        decoded = [_decode(body) for body in _WHOLE_FRAME.findall(stream)]
        self.damaged += decoded.count(None)
        return [frame for frame in decoded if frame]


def _decode(body: bytes) -> Frame | None:
    for plain, escaped in reversed(_ESCAPES):
        body = body.replace(escaped, plain)
    content, checksum = body[: -_CHECKSUM.size], body[-_CHECKSUM.size :]
    if len(body) < OVERHEAD_BYTES or checksum != _CHECKSUM.pack(zlib.crc32(content)):
        return None
    kind, sequence = _HEADER.unpack_from(content)
    return Frame(kind, sequence, content[_HEADER.size :])


def frame_header() -> str:
    """The text of frame.h, the board's side of this module."""
    template = Template(Path(__file__).with_name("frame.h.in").read_text(encoding="utf-8"))
    constants = {"START": START, "END": END, "ESCAPE": ESCAPE, "ESCAPE_FLIP": ESCAPE_FLIP, "REPLY": REPLY}
    return template.substitute({name: f"0x{value:X}u" for name, value in constants.items()})
