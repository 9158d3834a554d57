"""A virtual board on an in-memory cable, with seeded faults and a clock that skips waiting."""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import serial
from edgesmith.host_tools import link
from edgesmith.host_tools.flash import starting, uart_downloader
from edgesmith.host_tools.virtual.board import VirtualBoard

MAX_SECONDS = 600  # of the cable's time: a tool that waits longer hangs


@dataclass
class Faults:
    rate: float = 0.0  # for each byte: dropped, flipped, repeated, or the start of a stall
    cut_after: float = float("inf")  # bytes
    cut_raises: bool = False  # as an unplugged USB port does; otherwise the line just goes dead
    max_baud: float = float("inf")
    seed: int = 0
    calm_bytes: int = 0  # before the first fault


class Cable:
    """The board's Wire and the host's port at once. Time passes only while both ends wait."""

    port = "cable"
    timeout = 0.05

    def __init__(self):
        self.baud = self.baudrate = 115200
        self.seconds = self.line_seconds = 0.0
        self.counts = Counter()
        self.sent = bytearray()
        self._to_board, self._to_host = bytearray(), bytearray()
        self._changed = threading.Condition()
        self._board_waits = False
        self.inject(Faults())

    def inject(self, faults):
        self._faults, self._random = faults, random.Random(faults.seed)
        self._carried, self._stalled_until, self._deadline = 0, 0.0, self.seconds + MAX_SECONDS
        self._to_host.clear()

    def monotonic(self):
        return self.seconds

    def is_connected(self, timeout):
        return True

    def receive(self, timeout):
        with self._changed:
            if timeout and not self._to_board:
                self._board_waits = True
                self._changed.notify_all()
                self._changed.wait(min(timeout, 0.005))
            data, self._to_board = bytes(self._to_board), bytearray()
            return data

    def send(self, data, timeout):
        with self._changed:
            self._to_host += self._carry(data, "to host")
            self._changed.notify_all()
        return len(data)

    def write(self, data):
        self._check_plugged()
        self.sent += data
        with self._changed:
            self._to_board += self._carry(data, "to board")
            self._board_waits = False
            self._changed.notify_all()

    def read(self, count):
        self._check_plugged()
        with self._changed:
            assert self._changed.wait_for(lambda: self._to_host or self._board_waits, 60), "the board hangs"
            if count and not self.in_waiting:
                self.seconds += self.timeout
                assert self.seconds < self._deadline, "the tool hangs"
                return b""
            data = bytes(self._to_host[:count])
            del self._to_host[:count]
            return data

    def await_board(self):
        with self._changed:
            assert self._changed.wait_for(lambda: self._board_waits, 60), "the board hangs"

    @property
    def in_waiting(self):
        return len(self._to_host) if self.seconds >= self._stalled_until else 0

    def reset_input_buffer(self):
        with self._changed:
            del self._to_host[: self.in_waiting]

    def flush(self):
        pass

    def _check_plugged(self):
        if self._faults.cut_raises and self._carried >= self._faults.cut_after:
            raise serial.SerialException("device disconnected")

    def _carry(self, data, direction):
        faults, dice = self._faults, self._random
        self.counts[direction] += len(data)
        self.line_seconds += 10 * len(data) / self.baudrate
        data, self._carried = (
            data[: int(max(min(faults.cut_after - self._carried, len(data)), 0))],
            self._carried + len(data),
        )
        if abs(self.baud / self.baudrate - 1) > 0.03 or self.baudrate > faults.max_baud:
            return dice.randbytes(len(data))
        data = bytearray(data)
        at = (
            int(dice.expovariate(faults.rate))
            if faults.rate and self._carried > faults.calm_bytes
            else len(data)
        )
        while at < len(data):
            kind = dice.choice(("drop", "flip", "repeat", "stall"))
            self.counts[kind] += 1
            if kind == "stall":
                self._stalled_until = self.seconds + dice.uniform(0.1, 5)
            else:
                byte = data[at]
                data[at : at + 1] = {
                    "drop": [],
                    "flip": [byte ^ 1 << dice.randrange(8)],
                    "repeat": [byte] * 2,
                }[kind]
            at += 1 + int(dice.expovariate(faults.rate))
        return data


@contextmanager
def cabled_board(spec, flash=None, downloader_mode=True, prepare=lambda cable: None):
    cable = Cable()
    prepare(cable)
    with (
        mock.patch.object(link, "time", cable),
        mock.patch.object(uart_downloader, "time", cable),
        mock.patch.object(starting, "time", cable),
        VirtualBoard(spec, cable, flash, downloader=downloader_mode, timed=False) as board,
    ):
        yield cable, board
