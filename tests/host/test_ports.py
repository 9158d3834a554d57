import errno
import os
import socket
from types import SimpleNamespace

import pytest
import serial
from edgesmith.cli import options
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets.board import DEFAULT_BOARD
from edgesmith.firmware_gen.targets.frames import Frame, FrameDecoder
from edgesmith.host_tools import ports
from edgesmith.host_tools.ports import DEFAULT_BAUD
from hypothesis import given
from hypothesis import strategies as st


def test_a_missing_port(tmp_path):
    with pytest.raises(EdgesmithError, match=r"no port.*Plug in"):
        ports.open_port(str(tmp_path / "ttyACM0"))


def test_a_virtual_board_that_is_not_running():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(EdgesmithError, match="Start `edgesmith board`"):
            ports.open_port(f"socket://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_busy_port():
    ends = os.openpty()
    with ports.open_port(os.ttyname(ends[1])), pytest.raises(EdgesmithError, match="in use"):
        ports.open_port(os.ttyname(ends[1]))
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((errno.EACCES, "could not open port"), "may not open"),
        (("could not open port 'COM3': PermissionError(13, 'Access is denied.', None, 5)",), "in use"),
        (("could not open port 'COM3': FileNotFoundError(2, 'The system cannot find', None, 2)",), "no port"),
    ],
)
def test_what_the_system_refuses(monkeypatch, arguments, message):
    def refuse(*_, **__):
        raise serial.SerialException(*arguments)

    monkeypatch.setattr(serial, "serial_for_url", refuse)
    with pytest.raises(EdgesmithError, match=message):
        ports.open_port("COM3")


def test_a_board_is_found_by_its_usb_id(monkeypatch):
    def plugged(device, vid, pid):
        return SimpleNamespace(device=device, vid=vid, pid=pid, description="", serial_number=None)

    present = [plugged("COM1", None, None), plugged("COM2", 0x0403, 0x6001)]
    monkeypatch.setattr(ports.system_ports, "comports", lambda: present)
    with pytest.raises(EdgesmithError, match="No board"):
        ports.find_port()
    present.append(plugged("COM7", 0x0D28, 0x0204))
    assert ports.find_port() == "COM7"
    present.append(plugged("COM8", 0x1FC9, 0x0143))
    with pytest.raises(EdgesmithError, match="COM7, COM8"):
        ports.find_port()


def test_the_frame_layout_is_pinned():
    assert Frame(1, 0x02C0, b"\x9d").encode().hex() == "c101009de0029dbd96c565d6c0"


@given(st.binary(max_size=200), st.binary(max_size=50), st.integers(0, 300))
def test_a_frame_is_found_after_any_noise(payload, noise, split):
    frame, decoder = Frame(5, 7, payload), FrameDecoder()
    stream = noise + frame.encode() + noise
    assert decoder.feed(stream[:split]) + decoder.feed(stream[split:]) == [frame]


def test_the_command_line_has_the_defaults_of_the_functions():
    assert (options.DEFAULT_BOARD, options.DEFAULT_BAUD) == (DEFAULT_BOARD, DEFAULT_BAUD)
