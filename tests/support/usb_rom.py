"""The virtual board's ROM as hidapi would show it, with seeded faults."""

import random
import struct
from collections import Counter, deque
from contextlib import contextmanager
from unittest import mock

from edgesmith.firmware_gen.targets.imxrt.sdp import Command, Operation
from edgesmith.host_tools.flash import usb_downloader
from edgesmith.host_tools.virtual.imxrt.boot_rom import BootRom
from support.bench_link import cabled_board


class UsbRom:
    """The hidapi module and its one device. The ROM is on the bus only while it serves downloads."""

    def __init__(self, cable, product=0x0135):
        self.cable, self.product = cable, product
        self.is_serving, self.may_open = False, True
        self.reports, self.counts = [], Counter()
        self._replies = deque()
        self.inject()

    def inject(self, rate=0.0, cut_after=float("inf"), seed=0):
        """Both count reports. A faulty one is lost, or has a bit of its data flipped."""
        self._rate, self._left, self._dice = rate, cut_after, random.Random(seed)
        self._owed = 0  # bytes of a transfer

    def enumerate(self, vendor, _product):
        self.cable.write(b"")  # the board may have been reset since it last waited
        self._settle()
        is_there = vendor == 0x1FC9 and self.is_serving and self._left > 0
        return [{"product_id": self.product, "path": b"rom"}] * is_there

    def device(self):
        return self

    def open_path(self, _path):
        if not self.may_open:
            raise OSError("open failed")
        self.counts["connections"] += 1
        self._replies.clear()

    def close(self):
        pass

    def write(self, report):
        self.reports.append(report)
        if not self.is_serving or self._left <= 0:
            return -1
        assert len(report) == 1025
        if (data := self._carry(report)) is None:
            return len(report)
        if data[0] == 1:
            self.cable.write(bytes(self._owed))  # a new command ends a transfer that was cut short
            self._settle()
            self.cable.reset_input_buffer()
            self._replies.clear()
            command = Command.decode(data[1:17])
            self._owed = command.count * (command.operation in (Operation.WRITE_FILE, Operation.WRITE_DCD))
            self.cable.write(data[1:17])
        else:
            piece = data[1 : 1 + self._owed]
            self._owed -= len(piece)
            self.cable.write(piece)
        return len(report)

    def read(self, _size, _milliseconds):
        if self._left <= 0:
            raise OSError("read error")
        if not self._replies:
            self._settle()
            if reply := self.cable.read(self.cable.in_waiting):
                pieces = [reply[at : at + 64] for at in range(4, len(reply), 64)]
                self._replies += [b"\3" + reply[:4], *(b"\4" + piece for piece in pieces)]
        report = self._carry(struct.pack("65s", self._replies.popleft())) if self._replies else None
        return list(report or ())

    def _settle(self):
        self.cable.await_board()

    def _carry(self, report):
        self._left -= 1
        self.counts["reports"] += 1
        if self._dice.random() >= self._rate:
            return report
        self.counts["faults"] += 1
        if report[0] in (1, 3) or self._dice.random() < 0.5:
            return None
        at = self._dice.randrange(1, len(report))
        return report[:at] + bytes([report[at] ^ 1 << self._dice.randrange(8)]) + report[at + 1 :]


@contextmanager
def usb_board(spec, flash=None):
    serve, roms = BootRom.serve_downloads, []

    def on_the_bus(self, line):
        roms[0].is_serving = True
        try:
            return serve(self, line)
        finally:
            roms[0].is_serving = False

    def sleep(seconds):
        rom.cable.seconds += seconds

    with (
        mock.patch.object(BootRom, "serve_downloads", on_the_bus),
        cabled_board(spec, flash, prepare=lambda cable: roms.append(UsbRom(cable))) as (cable, board),
        mock.patch.object(usb_downloader, "hid_api", lambda: roms[0]),
        mock.patch.object(usb_downloader, "time", mock.Mock(monotonic=cable.monotonic, sleep=sleep)),
    ):
        rom = roms[0]
        yield rom, board
