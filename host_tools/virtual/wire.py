"""What joins the virtual board's UART to a host: a loopback socket, or a pseudo-terminal."""

import os
import select
import socket
import time
from collections.abc import Callable
from typing import Protocol

from ...common.errors import EdgesmithError
from ...firmware_gen.application.protocol import ESTIMATE_LINE

POLL_SECONDS = 0.05  # the longest that the board goes without noticing a reset
SETTLE_SECONDS = 0.1  # pyserial empties a port just after opening it
LINE_FEED, TIME_WORDS = 10, b"Inference time:"
_ESTIMATE = ESTIMATE_LINE.encode()
_CHUNK_BYTES = 1 << 16
_BATCH_BYTES = 1024


class Wire(Protocol):
    baud: float  # the board's side; a wire that models rates can compare the host's with it

    def is_connected(self, timeout: float) -> bool: ...

    def receive(self, timeout: float) -> bytes: ...

    def send(self, data: bytes, timeout: float) -> int:
        """The count of bytes that were taken."""
        ...


class Line:
    """The board's end of a wire. The board stands still while no host is there, or while it reads nothing."""

    def __init__(self, wire: Wire, check_events: Callable[[], None]) -> None:
        self._wire, self._check_events = wire, check_events
        self.incoming, self._outgoing = bytearray(), bytearray()
        self._text, self._is_marked = bytearray(), False  # the line that is being printed

    def set_baud(self, baud: float) -> None:
        if baud != self._wire.baud:
            self.flush()
            self._wire.baud = baud

    def put(self, byte: int) -> None:
        if len(self._outgoing) >= _BATCH_BYTES:
            self.flush()
        self._outgoing.append(byte)
        self._text.append(byte)
        if byte == LINE_FEED or len(self._text) > _BATCH_BYTES:
            self._mark_estimate()

    def _mark_estimate(self) -> None:
        """Our firmware knows that it is on the virtual board, and says so before a time. Others do not."""
        if _ESTIMATE in self._text:
            self._is_marked = True
        elif TIME_WORDS in self._text and self._text[-1] == LINE_FEED:
            self._outgoing += b"" if self._is_marked else _ESTIMATE + b"\r\n"
            self._is_marked = False
        self._text.clear()

    def write(self, data: bytes) -> None:
        self._outgoing += data
        self.flush()

    def flush(self) -> None:
        while self._outgoing:
            self.await_host()
            del self._outgoing[: self._wire.send(bytes(self._outgoing), POLL_SECONDS)]

    def await_host(self) -> None:
        self._check_events()
        while not self._wire.is_connected(POLL_SECONDS):
            self._check_events()

    def wait(self, seconds: float) -> None:
        """Until there is something to take."""
        if not self.incoming:
            self.await_host()
            self.incoming += self._wire.receive(seconds)

    def pause(self, seconds: float) -> bool:
        """Whether more has come, which ends the pause early."""
        self.flush()
        self.await_host()
        if len(self.incoming) > _CHUNK_BYTES:  # nobody reads it
            time.sleep(seconds)
            return False
        data = self._wire.receive(seconds)
        self.incoming += data
        return bool(data)

    def take(self, most: int) -> bytes:
        if not self.incoming:
            self.incoming += self._wire.receive(0)
        taken = bytes(self.incoming[:most])
        del self.incoming[:most]
        return taken

    def read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            self.wait(POLL_SECONDS)
            data += self.take(count - len(data))
        return bytes(data)

    def discard(self) -> None:
        self._outgoing.clear()
        while self.take(_CHUNK_BYTES):
            pass


class OpenWire:
    """With no host at its end. It keeps the last that was sent, and lets a core that waits go on at once."""

    def __init__(self) -> None:
        self.baud = 0.0
        self.sent = bytearray()

    def is_connected(self, timeout: float) -> bool:
        return True

    def receive(self, timeout: float) -> bytes:
        if timeout >= POLL_SECONDS:  # the core has halted, or the ROM is listening
            time.sleep(timeout / 10)
        return b""

    def send(self, data: bytes, timeout: float) -> int:
        self.sent += data
        del self.sent[:-_CHUNK_BYTES]
        return len(data)


class SocketWire:
    """Serves one host at a time, on this machine only."""

    def __init__(self, tcp_port: int = 0, settle_seconds: float = SETTLE_SECONDS) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", tcp_port))
        except (OSError, OverflowError) as error:
            raise EdgesmithError(
                f"TCP port {tcp_port} cannot be used: {error}.", "Choose another."
            ) from error
        self.name = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self.baud = 0.0
        self._settle_seconds = settle_seconds
        self._host: socket.socket | None = None

    def is_connected(self, timeout: float) -> bool:
        if self._host is None and select.select([self._listener], [], [], timeout)[0]:
            self._host = self._listener.accept()[0]
            self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._host.setblocking(False)
            time.sleep(self._settle_seconds)
        return self._host is not None

    def receive(self, timeout: float) -> bytes:
        if self._host is None or not select.select([self._host], [], [], timeout)[0]:
            return b""
        try:
            data = self._host.recv(_CHUNK_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._hang_up()
        return data

    def send(self, data: bytes, timeout: float) -> int:
        if self._host is None or not select.select([], [self._host], [], timeout)[1]:
            return 0
        try:
            return self._host.send(data)
        except ConnectionError:
            self._hang_up()
            return len(data)

    def close(self) -> None:
        self._hang_up()
        self._listener.close()

    def _hang_up(self) -> None:
        if self._host is not None:
            self._host.close()
        self._host = None


class PtyWire:
    """A device file, for tools that do not take pyserial's URLs."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise EdgesmithError("Windows has no pseudo-terminals.", "Leave out --pty, and use the socket.")
        import tty

        self._board_end, self._host_end = os.openpty()  # keeping both open lets hosts come and go
        tty.setraw(self._host_end)
        os.set_blocking(self._board_end, False)
        self.name = os.ttyname(self._host_end)
        self.baud = 0.0

    def is_connected(self, timeout: float) -> bool:
        return True

    def receive(self, timeout: float) -> bytes:
        ready = select.select([self._board_end], [], [], timeout)[0]
        return os.read(self._board_end, _CHUNK_BYTES) if ready else b""

    def send(self, data: bytes, timeout: float) -> int:
        ready = select.select([], [self._board_end], [], timeout)[1]
        return os.write(self._board_end, data) if ready else 0

    def close(self) -> None:
        os.close(self._board_end)
        os.close(self._host_end)
