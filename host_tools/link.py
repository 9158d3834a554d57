"""Requests and replies in frames, over a port that may lose, change or delay bytes."""

import secrets
import time

import serial

from ..common.errors import EdgesmithError
from ..firmware_gen.application.protocol import BANNER, ESTIMATE_LINE
from ..firmware_gen.targets.board import BITS_PER_BYTE
from ..firmware_gen.targets.frames import REPLY, Frame, FrameDecoder
from .ports import reporting_loss

SLOW_RUN_SECONDS = 120.0  # for one run of a large model, above all on the virtual board
_READ_BYTES = 1 << 16
_KEPT_BYTES = 4096


class NoReplyError(EdgesmithError):
    """The board answered none of the attempts."""


def read_available(port: serial.Serial) -> bytes:
    """Wait up to the port's timeout for a byte, and return it with all that follows at once."""
    first = port.read(1)
    waiting = port.in_waiting if first else 0
    if not (waiting and str(port.port).startswith("socket://")):
        return first + port.read(waiting)
    # A socket counts any amount as 1.
    timeout, port.timeout = port.timeout, 0
    try:
        return first + port.read(_READ_BYTES)
    finally:
        port.timeout = timeout


class Link:
    """One request at a time. A request may arrive twice, so each must be safe to repeat."""

    def __init__(self, port: serial.Serial) -> None:
        self.port = port
        self.heard = b""  # the last bytes received, frames or not, to tell what a board is doing
        self.late_replies = 0  # to requests that had been given up
        self._decoder = FrameDecoder()
        self._sequence = secrets.randbelow(1 << 16)  # so that a reply to an earlier program does not match

    def request(self, kind: int, payload: bytes = b"", timeout: float = 1.0, attempts: int = 8) -> bytes:
        """The reply's payload. `timeout` is for each attempt, beyond the time on the wire."""
        self._sequence = (self._sequence + 1) % (1 << 16)
        wire = Frame(kind, self._sequence, payload).encode()
        with reporting_loss(self.port):
            for _ in range(attempts):
                self.port.write(wire)
                reply = self._await_reply(kind, timeout + self.wire_seconds(len(wire)))
                if reply is not None:
                    return reply
        raise NoReplyError(
            f"The board on {self.port.port} stopped answering.", "Check the cable, reset it and try again."
        )

    @property
    def heard_fault(self) -> bool:
        return b"\nFAULT: " in self.heard

    @property
    def awaits_slow_run(self) -> bool:
        """Whether our firmware is there, and has had no chance to answer: it listens only between runs."""
        is_ours = BANNER.encode() in self.heard or ESTIMATE_LINE.encode() in self.heard
        return is_ours and self.heard.count(b"Inference time:") < 2 and not self.heard_fault

    def _await_reply(self, kind: int, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        damaged = self._decoder.damaged
        while time.monotonic() < deadline and self._decoder.damaged == damaged:
            data = read_available(self.port)
            self.heard = (self.heard + data)[-_KEPT_BYTES:]
            for frame in self._decoder.feed(data):
                if (frame.kind, frame.sequence) == (kind | REPLY, self._sequence):
                    return frame.payload
                self.late_replies += bool(frame.kind & REPLY)
        return None

    def wire_seconds(self, count: int) -> float:
        return count * BITS_PER_BYTE / self.port.baudrate
