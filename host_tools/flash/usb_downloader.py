"""The boot ROM's downloader as a USB HID device. The reports are those that NXP's SPSDK sends."""

import importlib
import sys
import time
from contextlib import suppress
from typing import Any, Self

from ...common.errors import EdgesmithError
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.chip import CHIPS, load_chip
from ...firmware_gen.targets.imxrt import sdp
from ...firmware_gen.targets.imxrt.soc import USB_VENDOR
from .device import Advance, unwatched
from .downloader import REPLY_SECONDS, SWITCH_TO_DOWNLOADER, Downloader, GarbledError

COMMAND_REPORT, DATA_REPORT, SECURITY_REPORT, RESULT_REPORT = 1, 2, 3, 4
REPORT_BYTES = 1024  # to the ROM
REPLY_BYTES = {SECURITY_REPORT: 4, RESULT_REPORT: 64}
RETURN_SECONDS = 30.0  # for the flasher to finish a batch, and the host to find the ROM again
POLL_SECONDS = 0.1
UDEV_RULE = f'SUBSYSTEM=="hidraw", ATTRS{{idVendor}}=="{USB_VENDOR:04x}", TAG+="uaccess"'


def hid_api() -> Any:
    """On Linux the kernel's own driver, which needs no libusb."""
    return importlib.import_module("hidraw" if sys.platform == "linux" else "hid")


def plugged_roms() -> dict[int, list[bytes]]:
    """The paths of the downloaders that are plugged in, by product id."""
    products = {rom.usb_product for name in CHIPS.names() if (rom := load_chip(name).imxrt)}
    found: dict[int, list[bytes]] = {}
    for device in hid_api().enumerate(USB_VENDOR, 0):
        if device["product_id"] in products:
            found.setdefault(device["product_id"], []).append(device["path"])
    return found


class UsbDownloader(Downloader):
    def __init__(self, board: BoardSpec) -> None:
        self.place = f"USB {USB_VENDOR:04X}:{board.chip.rom.usb_product:04X}"
        self._board, self._device = board, None

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        if self._device is not None:
            self._device.close()
        self._device = None

    def reconnect(self) -> None:
        """The ROM leaves the bus while a program runs, and comes back when that returns to it."""
        deadline = time.monotonic() + RETURN_SECONDS
        while time.monotonic() < deadline:
            self.__exit__()
            time.sleep(POLL_SECONDS)
            with suppress(EdgesmithError):  # udev, too, takes a moment to give access
                self._connect()
                return
        raise EdgesmithError(
            f"The boot ROM did not come back on {self.place}.",
            "Check the cable and --board, then reset the board and try again.",
        )

    def jump(self, ivt: int) -> None:
        self._send(sdp.Command(sdp.Operation.JUMP, ivt))
        with suppress(GarbledError):  # it may leave the bus before its reply has been fetched
            self._receive(len(sdp.SECURITY_OPEN), REPLY_SECONDS)

    def _connect(self) -> None:
        path = self._find()
        self._device = hid_api().device()
        try:
            self._device.open_path(path)
        except OSError as error:
            self._device = None
            raise EdgesmithError(
                f"The boot ROM is on {self.place}, but it cannot be opened.",
                f"Put this line in /etc/udev/rules.d/70-imxrt.rules, and plug the board in again: {UDEV_RULE}"
                if sys.platform == "linux"
                else "Close any other tool that holds it, and plug the board in again.",
            ) from error
        self._send(sdp.Command(sdp.Operation.STATUS))
        if not self._is_open(self._receive(8, REPLY_SECONDS)):
            raise self._garbled()

    def _find(self) -> bytes:
        found = plugged_roms()
        paths = found.get(self._board.chip.rom.usb_product, [])
        if len(paths) > 1:
            raise EdgesmithError(f"Several boards are on {self.place}.", "Unplug all but one.")
        if found and not paths:
            raise EdgesmithError(
                f"The boot ROM on USB {USB_VENDOR:04X}:{min(found):04X} is not that of a "
                f"{self._board.chip.name}.",
                "Name the board with --board; `edgesmith boards` lists them.",
            )
        if not paths:
            raise EdgesmithError(
                f"No boot ROM is on {self.place}.",
                f"Connect the chip's own USB port (J9 on the EVK) with a data cable. {SWITCH_TO_DOWNLOADER}",
            )
        return paths[0]

    def _send(self, command: sdp.Command) -> None:
        self._report(COMMAND_REPORT, command.encode())

    def _write(self, data: bytes, advance: Advance) -> None:
        for at in range(0, len(data), REPORT_BYTES):
            self._report(DATA_REPORT, data[at : at + REPORT_BYTES])
            advance(len(data[at : at + REPORT_BYTES]))

    def _report(self, number: int, data: bytes) -> None:
        assert self._device is not None
        try:
            sent = self._device.write(bytes([number]) + data.ljust(REPORT_BYTES, b"\0"))
        except OSError as error:
            raise self._garbled() from error
        if sent < 0:
            raise self._garbled()

    def _receive(self, count: int, patience: float, advance: Advance = unwatched) -> bytes:
        assert self._device is not None
        data = bytearray()
        try:
            while len(data) < count and (report := self._device.read(REPORT_BYTES, int(1000 * patience))):
                # Windows pads every report to the length of the longest.
                piece = bytes(report[1 : 1 + REPLY_BYTES.get(report[0], 0)])[: count - len(data)]
                data += piece
                advance(len(piece))
        except OSError as error:
            raise self._garbled() from error
        return bytes(data)
