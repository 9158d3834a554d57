"""Finding and opening serial ports, with the fix for each way that it fails."""

import errno
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import serial
from serial.tools import list_ports as system_ports

from ..common.errors import EdgesmithError

if sys.platform == "win32":
    PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import termios

    PORT_ERRORS = (OSError, termios.error)  # pyserial lets the second through, and it is no OSError

DEFAULT_BAUD, FAST_BAUD = 115200, 921600
BREAK_SECONDS, REOPEN_SECONDS = 0.1, 0.25
SILENT_BOARD_REMEDY = (
    "Set the boot switch (SW7 on the EVK, SW4 on the EVKB) to 0010 and press reset. "
    "A blank board needs `edgesmith flash` first."
)
VIRTUAL = "virtual"  # as a port: start the virtual board
KNOWN_PROBES = {
    (0x0D28, 0x0204): "DAPLink",
    (0x1FC9, 0x0090): "LPC-Link2",
    (0x1FC9, 0x0143): "MCU-Link",
    (0x1366, 0x0105): "J-Link",
    (0x1366, 0x1015): "J-Link",
    (0x0483, 0x374B): "ST-Link",
    (0x0483, 0x374E): "ST-Link",
    (0x16C0, 0x0483): "Teensy",
}


class PortLostError(EdgesmithError):
    """A board's own USB serial port vanishes whenever the board resets."""


@dataclass(frozen=True)
class PortInfo:
    device: str
    description: str
    usb_id: str | None
    serial_number: str | None
    probe: str | None  # the debug probe that carries a board's UART, if the USB id is one


def list_ports() -> list[PortInfo]:
    """The machine's serial ports, those of boards first."""
    found = [
        PortInfo(
            port.device,
            port.description,
            None if port.vid is None else f"{port.vid:04X}:{port.pid:04X}",
            port.serial_number,
            KNOWN_PROBES.get((port.vid or 0, port.pid or 0)),
        )
        for port in system_ports.comports()
    ]
    return sorted(found, key=lambda port: (port.probe is None, port.device))


def find_port() -> str:
    """The port of the one board that is plugged in."""
    boards = [port.device for port in list_ports() if port.probe]
    if not boards:
        raise EdgesmithError(
            "No board is plugged in.",
            "Connect the debug USB port (J41 on the EVK) with a data cable, or name a port with --port. "
            "`edgesmith board` starts a virtual one.",
        )
    if len(boards) > 1:
        raise EdgesmithError(f"Several boards are plugged in: {', '.join(boards)}.", "Pick one with --port.")
    return boards[0]


def open_port(port: str | None, baud: int = DEFAULT_BAUD, timeout: float = 0.05) -> serial.Serial:
    """Open a device or a pyserial URL; None or "auto" finds the board by its USB id."""
    name = find_port() if port in (None, "auto") else str(port)
    try:
        return serial.serial_for_url(name, baudrate=baud, timeout=timeout, exclusive=True)
    except ValueError as error:
        raise EdgesmithError(f"{name} cannot be opened: {error}.", "Check the port and baud rate.") from error
    except OSError as error:
        raise _explain(name, error) from error
    except PORT_ERRORS as error:
        raise _explain(name, OSError(*error.args)) from error


def reopen_port(port: str | None, baud: int, seconds: float) -> serial.Serial | None:
    """Wait for a port that has vanished to come back."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(REOPEN_SECONDS)
        with suppress(EdgesmithError):
            return open_port(port, baud)
    return None


@contextmanager
def reporting_loss(port: serial.Serial) -> Iterator[None]:
    """Turn a port that vanishes inside the block into a message."""
    try:
        yield
    except PORT_ERRORS as error:
        raise PortLostError(
            f"The connection to {port.port} was lost ({error}).", "Check the cable and power, then try again."
        ) from error


def pulse_break(port: serial.Serial) -> None:
    """DAPLink holds the board in reset for as long as a break lasts. Some adapters have none."""
    try:
        with suppress(*PORT_ERRORS):
            port.break_condition = True
            time.sleep(BREAK_SECONDS)
    finally:
        with suppress(*PORT_ERRORS):
            port.break_condition = False


def _explain(name: str, error: OSError) -> EdgesmithError:
    if "://" in name:
        return EdgesmithError(
            f"Nothing answers at {name}.", "Start `edgesmith board` and use the port on its first line."
        )
    # On Windows pyserial gives the cause only as text, and a port in use is "access denied".
    if error.errno in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return EdgesmithError(
            f"{name} is in use by another program.", "Close the terminal, IDE or monitor that holds it."
        )
    if error.errno in (errno.EACCES, errno.EPERM):
        return EdgesmithError(
            f"You may not open {name}.",
            "Join its group, then log in again: sudo usermod -aG dialout $USER (uucp on Arch)."
            if sys.platform == "linux"
            else "Give your account read and write access to the device.",
        )
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO) or "FileNotFoundError" in str(error):
        present = ", ".join(port.device for port in list_ports()) or "none"
        return EdgesmithError(
            f"There is no port {name}.", f"Plug in the board's debug USB port. Ports present: {present}."
        )
    return EdgesmithError(f"{name} is not a usable serial port ({error}).", "`edgesmith ports` lists them.")
