"""NXP's own client against the virtual ROM, and our client's bytes against its."""

import shutil
import subprocess
import sys

import pytest
from edgesmith.host_tools.flash.flash import run_from_ram
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.virtual.server import serve_board
from edgesmith.host_tools.virtual.wire import PtyWire
from support.firmware import dense_graph, eiq_firmware, read_line

# SPSDK pins its dependencies tightly, so it has an environment of its own.
# It empties the port before each write, which on a pty drops what a busy board has not yet read.
MAIN = (
    "import serial, spsdk.apps.sdphost as s; serial.Serial.reset_output_buffer = lambda _: 0; s.safe_main()"
)
SDPHOST = ["uv", "tool", "run", "--from", "spsdk>=3,<4", "python", "-c", MAIN]


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("uv"), reason="needs a pty, and uv for SPSDK")
def test_sdphost_starts_an_image_with_the_bytes_that_we_send(tmp_path, monkeypatch):
    image = eiq_firmware(dense_graph(), ram_image=True).binary
    (tmp_path / "ram.bin").write_bytes(image)
    heard, receive = bytearray(), PtyWire.receive
    monkeypatch.setattr(PtyWire, "receive", lambda *given: heard.extend(data := receive(*given)) or data)

    with serve_board(pty=True) as (name, _):
        for job in (
            ["error-status"],
            ["write-file", "0x20208000", "ram.bin"],
            ["read-register", "0x20208000", "32", str(len(image)), "-o", "back.bin"],
            ["jump-address", "0x20208000"],
        ):
            done = subprocess.run([*SDPHOST, "-p", name, *job], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        with open_port(name) as port:
            assert read_line(port, "Inference time:")
    assert (tmp_path / "back.bin").read_bytes() == image
    theirs = bytes(heard)

    heard.clear()
    with serve_board(pty=True) as (name, _):
        run_from_ram(image, name)
    assert bytes(heard) == theirs
