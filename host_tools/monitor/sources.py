"""Bytes from a saved log, or from a port that may come and go. None marks a break in the stream."""

import queue
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import serial

from ...common.console import note, progress, warn
from ...common.errors import EdgesmithError
from ..link import read_available
from ..ports import PORT_ERRORS, REOPEN_SECONDS, SILENT_BOARD_REMEDY, open_port

LOG_CHUNK_BYTES = 1 << 20
QUEUED_READS = 4096
TICK_SECONDS = 0.05
SILENCE_SECONDS = 5.0
JUDGED_BYTES = 64
GARBLED_SHARE = 0.3

Stream = Generator[bytes | None, None, None]


def read_log(path: Path) -> Stream:
    with path.open("rb") as log, progress("Reading", path.stat().st_size) as advance:
        while chunk := log.read(LOG_CHUNK_BYTES):
            yield chunk
            advance(len(chunk))
    yield None


def read_port(port: str | serial.Serial | None, baud: int) -> Stream:
    """Yields several times a second, with or without bytes. A port given by name is reopened when lost."""
    is_named = port is None or isinstance(port, str)
    opened = open_port(port, baud) if port is None or isinstance(port, str) else port
    while True:
        try:
            yield from _with_advice(_read_until_lost(opened), opened)
        finally:
            if is_named:
                opened.close()
        yield None
        if not (port is None or isinstance(port, str)):
            return
        warn(f"{opened.port} is gone. Waiting for it to return; Ctrl-C stops.")
        while not opened.is_open:
            time.sleep(REOPEN_SECONDS)
            yield b""
            with suppress(EdgesmithError):
                opened = open_port(port, baud)
        note(f"{opened.port} is back.")


def looks_garbled(data: bytes) -> bool:
    text = data.decode(errors="replace")
    odd = sum(
        character == "\ufffd" or not (character.isprintable() or character.isspace()) for character in text
    )
    return odd > GARBLED_SHARE * len(text)


def _with_advice(chunks: Generator[bytes, None, None], port: serial.Serial) -> Generator[bytes, None, None]:
    silent_until = time.monotonic() + SILENCE_SECONDS
    sample, was_garbled = b"", False
    try:
        for chunk in chunks:
            if chunk or time.monotonic() > silent_until:
                if not chunk:
                    warn(f"Nothing has come from {port.port} yet. {SILENT_BOARD_REMEDY}")
                silent_until = float("inf")
            sample += chunk
            if len(sample) >= JUDGED_BYTES:
                is_garbled = looks_garbled(sample[-8 * JUDGED_BYTES :])
                if is_garbled and not was_garbled:
                    warn(f"This is not text: the baud rate ({port.baudrate}) looks wrong. Try --baud.")
                sample, was_garbled = b"", is_garbled
            yield chunk
    finally:
        chunks.close()


def _read_until_lost(port: serial.Serial) -> Generator[bytes, None, None]:
    """A thread empties the driver's small buffer, so that a slow terminal loses nothing."""
    reads: queue.Queue[bytes] = queue.Queue(QUEUED_READS)
    stop = threading.Event()

    def pump() -> None:
        with suppress(
            *PORT_ERRORS, AttributeError, TypeError
        ):  # the last two: pyserial, closed while it reads
            while not stop.is_set():
                if data := read_available(port):
                    reads.put(data)

    def take_all() -> bytes:
        return b"".join(reads.get() for _ in range(reads.qsize()))

    reader = threading.Thread(target=pump, daemon=True)
    reader.start()
    try:
        while reader.is_alive() or reads.qsize():
            if not reads.full():
                reader.join(TICK_SECONDS)
            yield take_all()
    finally:
        stop.set()
        take_all()
        reader.join(1.0)
