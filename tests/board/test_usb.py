"""Flashing through the ROM's USB port, and a Teensy through its loader."""

import json
import os
import random
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import serial
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.elf import intel_hex
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.firmware_gen.targets.imxrt.boot_image import read_image
from edgesmith.host_tools.flash import flash as ways
from edgesmith.host_tools.flash import starting, teensy
from edgesmith.host_tools.flash.flash import (
    default_method,
    flash_serial,
    flash_teensy,
    flash_usb,
    run_from_ram,
)
from edgesmith.host_tools.virtual.imxrt.uart import Lpuart
from support.firmware import EVK, c_firmware, used_flash, wear_flash
from support.usb_rom import usb_board

FAULTY_RUNS = int(os.environ.get("EDGESMITH_FAULTY_RUNS", "12"))
SPSDK_CLIENT = """
import json, sys
from unittest import mock
from spsdk.sdp.protocol.bulk_protocol import SDPBulkProtocol
from spsdk.sdp.sdp import SDP
image, replies = (json.loads(line) for line in sys.stdin)
image, sent = bytes(image), []
device = mock.Mock(write=lambda report: sent.append(report.hex()), read=lambda *_: bytes(replies.pop(0)))
client = SDP(SDPBulkProtocol(device))
assert client.read_status() == 0xF0F0F0F0 and client.write_file(0x20208000, image)
assert client.read(0x20208000, len(image)) == image and client.jump_and_run(0x20208000)
print(json.dumps(sent))
"""


@pytest.fixture(scope="module")
def ram_image():
    return c_firmware("int main(void) { for (;;) board_get_byte(); }", ram_image=True).binary


def test_a_large_image_in_few_connections_and_with_no_uart(two_images, tmp_path):
    image = two_images[0] + random.Random(1).randbytes(230_001)
    flash = used_flash()
    before = flash.read(0, 1 << 20)
    with usb_board(EVK, flash) as (rom, board):
        assert default_method() == "usb"
        with mock.patch.object(Lpuart, "_check_clock", side_effect=AssertionError("a UART was used")):
            done = flash_usb(image, backup=tmp_path / "old.bin", restore=True)
        assert flash.read(0, 1 << 20) == image + before[len(image) :]
        assert (tmp_path / "old.bin").read_bytes() == before[: len(image)]
        assert done.verified and rom.counts["connections"] < 16 and not board.faults


def test_sectors_that_a_hex_file_leaves_out_are_kept(two_images):
    image, far, base = two_images[0], 128 << 10, EVK.chip.flash_base
    records = intel_hex(image, base).splitlines(keepends=True)[:-1]
    file = "".join(records) + intel_hex(b"settings", base + far)
    gap = slice(-(-len(image) // 4096) * 4096, far)
    flash = used_flash()
    before = flash.read(0, far)
    with usb_board(EVK, flash):
        assert flash_usb(file.encode()).verified
    after = flash.read(0, far + 8)
    assert after.startswith(image) and after.endswith(b"settings") and after[gap] == before[gap]


def test_the_start_is_confirmed_only_on_a_console(two_images):
    with usb_board(EVK) as (rom, board):
        assert "start was not confirmed" in flash_usb(two_images[0]).describe()
        board.reset()
        console = mock.Mock(wraps=rom.cable, port="console", baudrate=115200, in_waiting=0)
        console.read.side_effect = lambda count: b"new\n" if board.flash.read(0, 4) == b"FCFB" else b""
        assert flash_usb(two_images[1], console).started
        assert board.flash.read(0, len(two_images[1])) == two_images[1]


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv for SPSDK")
def test_the_reports_are_those_of_spsdk(ram_image):
    with usb_board(EVK) as (rom, _):
        replies, read = [], rom.read
        rom.read = lambda *given: replies.append(read(*given)) or replies[-1]
        run_from_ram(ram_image, usb=True)
    command = ["uv", "tool", "run", "--from", "spsdk>=3,<4", "python", "-c", SPSDK_CLIENT]
    given = f"{json.dumps(list(ram_image))}\n{json.dumps(replies)}\n"
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [report.hex() for report in rom.reports]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"product": 0x0130}, "1FC9:0130 is not that of a MIMXRT1062.*--board"),
        ({"product": 0x0143}, "No boot ROM is on USB 1FC9:0135.*data cable"),
        ({"may_open": False}, "cannot be opened"),
    ],
)
def test_what_stands_in_the_way_is_named(two_images, change, message):
    with usb_board(EVK) as (rom, _), pytest.raises(EdgesmithError, match=message):
        vars(rom).update(change)
        flash_usb(two_images[0])


def test_the_wrong_board_is_named_before_flash_is_touched(two_images):
    with (
        usb_board(load_board("mimxrt1064-evk")) as (_, board),
        pytest.raises(EdgesmithError, match="--board"),
    ):
        flash_usb(two_images[0])
    assert board.flash.cells.min() == 0xFF


def test_no_write_follows_one_that_failed(two_images, monkeypatch):
    wear_flash(monkeypatch)
    with usb_board(EVK, used_flash()) as (_, board), pytest.raises(EdgesmithError, match="0x2000 did not"):
        flash_usb(two_images[0], verify=False)
    assert board.flash.read(0, 4) != b"FCFB"


def test_a_faulty_link_never_gives_a_false_success(two_images):
    old, new = two_images
    flash, failures = used_flash(old), 0
    start = flash.read(0, 1 << 18)
    expected = new + start[len(new) :]
    with usb_board(EVK, flash) as (rom, board):
        flash_usb(new)
        clean_reports = rom.counts["reports"]
        for seed in range(FAULTY_RUNS):
            dice = random.Random(seed)
            board.reset()
            flash.replace(0, start)
            cut = dice.randrange(clean_reports) if seed % 2 else float("inf")
            rom.inject(dice.choice([0.002, 0.005, 0.02]), cut, seed)
            try:
                flash_usb(new)
            except EdgesmithError:
                failures += 1
                left = flash.read(0, 1 << 18)
                assert left in (start, expected) or not left.startswith(b"FCFB"), seed
                board.reset()
                rom.inject()
                flash_usb(new)
            assert flash.read(0, 1 << 18) == expected, seed
        print(f"{FAULTY_RUNS} runs, {failures} needed a second try; {dict(rom.counts)}")
    assert 0 < failures < FAULTY_RUNS and rom.counts["faults"] > FAULTY_RUNS


@pytest.mark.parametrize(
    ("board", "message"),
    [
        ("mimxrt1050-evkb", r"--probe.*--drive"),
        ("teensy40", "teensy_loader_cli"),
        ("nucleo-h743zi", "own project"),
    ],
)
def test_a_board_that_the_rom_cannot_flash_names_its_way(board, message):
    with pytest.raises(EdgesmithError, match=message):
        flash_serial(b"", "none", board)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not on the PATH"),
        ('echo "Waiting for Teensy device..."; exec /bin/sleep 9', "press its button"),
        ('echo "Found device but unable to open"; exec /bin/sleep 9', "00-teensy.rules"),
        ('echo "Found HalfKay Bootloader"; echo "error writing to Teensy"; exit 1', "error writing"),
        (
            'echo "Found HalfKay Bootloader"; echo "$1" > "$0.mcu"; for f; do :; done; /bin/cp "$f" "$0.hex"',
            None,
        ),
    ],
)
def test_a_teensy(two_images, tmp_path, monkeypatch, script, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(teensy, "BUTTON_SECONDS", 0.3 if script and "sleep" in script else 30)
    loader = tmp_path / teensy.LOADER
    if script:
        loader.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        loader.chmod(0o755)
    if message:
        with pytest.raises(EdgesmithError, match=message):
            flash_teensy(two_images[0])
        return
    assert "unverified" in flash_teensy(two_images[0]).describe()
    assert loader.with_suffix(".mcu").read_text(encoding="utf-8") == "--mcu=TEENSY41\n"
    assert read_image(loader.with_suffix(".hex"), EVK).data == two_images[0]


def test_a_teensys_old_firmware_does_not_confirm_the_start(two_images, monkeypatch):
    with serial.serial_for_url("loop://", timeout=0.01) as console:
        monkeypatch.setattr(ways, "load_teensy", lambda *_: console.write(b"Inference time: 5 us\r\n"))
        monkeypatch.setattr(starting, "OTHERS_SECONDS", 0.1)
        assert not flash_teensy(two_images[0], console).started


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_a_teensys_own_port_is_opened_once_it_is_back(two_images, tmp_path, monkeypatch):
    link, (board_end, host_end) = tmp_path / "ttyACM0", os.openpty()
    monkeypatch.setattr(ways, "CONSOLE_RETURN_SECONDS", 0.1)
    monkeypatch.setattr(ways, "load_teensy", lambda *_: None)
    with pytest.raises(EdgesmithError, match=r"on the board, but .* cannot be opened"):
        flash_teensy(two_images[0], str(link))
    monkeypatch.setattr(ways, "load_teensy", lambda *_: link.symlink_to(os.ttyname(host_end)))
    monkeypatch.setattr(ways, "await_start", lambda console, *_: console.port)
    assert flash_teensy(two_images[0], str(link)).heard == str(link)
    os.close(board_end)
    os.close(host_end)


def test_a_teensys_loader_is_kept_from_reserved_flash(two_images, tmp_path):
    board = tmp_path / "gate.toml"
    reserved = 'reserved = [{ name = "calibration", start = 0x60400000, size = 4096 }]'
    board.write_text(f'extends = "teensy41"\n{reserved}', encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"'calibration'.*may erase"):
        flash_teensy(two_images[0], board=board)
