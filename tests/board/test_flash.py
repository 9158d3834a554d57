import json
import os
import random
import threading
import time
from contextlib import suppress
from unittest import mock

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.firmware_gen.targets.imxrt.boot_image import read_image
from edgesmith.firmware_gen.targets.imxrt.flasher import build_flasher
from edgesmith.firmware_gen.targets.imxrt.sdp import Command, Operation
from edgesmith.host_tools.flash import uart_downloader
from edgesmith.host_tools.flash.flash import flash_drive, flash_serial, run_from_ram
from edgesmith.host_tools.flash.serial_flash import SerialFlash
from edgesmith.host_tools.ports import open_port, pulse_break
from edgesmith.host_tools.virtual.events import Halt
from edgesmith.host_tools.virtual.nor_flash import NorFlash
from edgesmith.host_tools.virtual.server import programmed_flash, serve_board
from support.bench_link import Faults, cabled_board
from support.firmware import (
    EVK,
    board_file,
    c_firmware,
    dense_graph,
    eiq_firmware,
    read_line,
    used_flash,
    wear_flash,
)

SECTOR = 4096
FAULTY_RUNS = int(os.environ.get("EDGESMITH_FAULTY_RUNS", "30"))


def lengthened(image, size):
    return image + random.Random(1).randbytes(size - len(image))


def test_flash_boot_and_keep_the_contents_in_a_file(edgesmith, firmware, tmp_path):
    firmware.write(tmp_path / "fw.bin")
    with serve_board(flash_file=tmp_path / "flash.img") as (name, _):
        result = json.loads(edgesmith("flash", tmp_path / "fw.bin", "--port", name, "--json").stdout)
        assert result["verified"] and result["started"]
        with open_port(name) as port:
            assert read_line(port, "Inference time:")
    with serve_board(flash_file=tmp_path / "flash.img") as (name, _), open_port(name) as port:
        assert read_line(port, "Inference time:")


def test_the_line_is_used_well_and_only_changes_are_sent_again(two_images):
    image = lengthened(two_images[0], 150_001)
    flash = used_flash()
    rest = flash.read(len(image), 1 << 20)
    with cabled_board(EVK, flash) as (cable, board):
        flash_serial(image, cable)
        assert len(image) / cable.counts.total() > 0.9
        assert flash.read(0, len(image) + (1 << 20)) == image + rest

        changed = image[:100_000] + b"new" + image[100_003:]
        for contents, written in ((image, 0), (changed, 2)):
            board.reset()
            cable.inject(Faults())
            cable.counts.clear()
            assert flash_serial(contents, cable).sectors_written == written
            assert cable.counts["to board"] < len(build_flasher(EVK)) + 300 + written * (SECTOR + 900) / 2
        assert flash.read(0, len(image) + (1 << 20)) == changed + rest


def test_the_header_is_blank_until_all_else_is_written(two_images, monkeypatch):
    old, new = two_images
    flash, program, seen = used_flash(old), NorFlash.program, []

    def watched(self, offset, data):
        seen.append((offset < SECTOR, flash.read(0, 4) == b"FCFB", flash.read(SECTOR, len(new) - SECTOR)))
        program(self, offset, data)

    monkeypatch.setattr(NorFlash, "program", watched)
    with cabled_board(EVK, flash) as (cable, _):
        flash_serial(new, cable)
    assert not any(has_header for is_header, has_header, _ in seen if not is_header)
    assert {body for is_header, _, body in seen if is_header} == {new[SECTOR:]}


@pytest.mark.parametrize("then", ["again", "another board", "another image", "other data"])
def test_power_lost_between_erasing_and_rewriting_a_shared_sector(two_images, rescue_folder, then):
    old, new = two_images
    flash, erase = used_flash(old), NorFlash.erase
    last, rest = len(new) - len(new) % SECTOR, flash.read(len(new), 1 << 16)

    def cut_off(self, offset, length):
        erase(self, offset, length)
        if offset == last:
            raise Halt

    with (
        cabled_board(EVK, flash) as (cable, _),
        mock.patch.object(NorFlash, "erase", cut_off),
        pytest.raises(EdgesmithError, match="stopped answering"),
    ):
        flash_serial(new, cable)
    assert flash.read(last, SECTOR) == b"\xff" * SECTOR
    (saved,) = rescue_folder.iterdir()
    pieces = {str(len(new)): rest[: last + SECTOR - len(new)].hex()}
    assert json.loads(saved.read_bytes()) == {"version": 1, "header": 0, "pieces": pieces}

    if then == "another board":
        flash = NorFlash(EVK)
    elif then == "another image":
        flash.replace(0, new)
    elif then == "other data":
        flash.replace(len(new), b"newer calibration")
    expected = rest if then == "again" else flash.read(len(new), 1 << 16)
    with cabled_board(EVK, flash) as (cable, _):
        flash_serial(new, cable)
    assert flash.read(0, len(new) + (1 << 16)) == new + expected
    assert len(list(rescue_folder.iterdir())) == (then != "again")


@pytest.mark.parametrize(
    "stray", [b"hello\r\n", Command(Operation.WRITE_FILE, 0x20208000, count=2000).encode()]
)
def test_a_rom_left_in_the_middle_of_a_command_needs_no_reset(two_images, stray):
    with cabled_board(EVK) as (cable, _):
        cable.write(stray)
        assert flash_serial(two_images[0], cable).verified


def test_a_flasher_left_running_needs_no_reset(two_images):
    with cabled_board(EVK) as (cable, _):
        flash_serial(b"a backup is not started", cable, restore=True)
        with (
            mock.patch.object(SerialFlash, "write", side_effect=KeyboardInterrupt),
            suppress(KeyboardInterrupt),
        ):
            flash_serial(two_images[0], cable)
        assert flash_serial(two_images[0], cable).sectors_written > 0


def test_a_long_run_of_our_firmware_is_waited_for(two_images):
    source = """int main(void) {
        board_print("net example using a compiled edgesmith model.\\n");
        for (int frames = 0; frames < %d;) frames += board_get_byte() == 0xC0;
        board_enter_downloader();
    }"""
    slow = c_firmware(source % (3 * uart_downloader.WAKE_ATTEMPTS))
    with (
        mock.patch.object(uart_downloader, "SLOW_RUN_SECONDS", 20),
        cabled_board(EVK, used_flash(slow.binary), downloader_mode=False) as (cable, _),
    ):
        cable.reset_input_buffer = lambda: None
        assert flash_serial(two_images[0], cable).verified


def test_backup_and_restore(two_images, tmp_path):
    old, new = two_images
    flash = used_flash(old)
    before = flash.read(0, 1 << 20)
    with cabled_board(EVK, flash) as (cable, board):
        flash_serial(new, cable, backup=tmp_path / "old.bin")
        with pytest.raises(EdgesmithError, match="only copy"):
            flash_serial(new, cable, backup=tmp_path / "old.bin")
        board.reset()
        cable.inject(Faults())
        flash_serial(tmp_path / "old.bin", cable, restore=True)
    assert flash.read(0, 1 << 20) == before


@pytest.mark.parametrize(
    ("base", "text", "offset"),
    [
        ("mimxrt1064-evk", "", 0),
        ("mimxrt1060-evk", 'reserved = [{name="b", start=0x60000000, size=0x5000}]', 0x5000),
    ],
)
def test_other_boards(tmp_path, base, text, offset):
    board = load_board(board_file(tmp_path, text, base))
    image, flash = eiq_firmware(dense_graph(), board).binary, used_flash(board=board)
    bootloader = flash.read(0, offset)
    with cabled_board(board, flash) as (cable, _):
        with pytest.raises(EdgesmithError, match="same --board"):
            flash_serial(image, cable, EVK)
        flash_serial(image, cable, board)
    assert flash.read(0, offset + len(image)) == bootloader + image


def test_what_is_no_image_is_refused_before_a_byte_is_sent(firmware):
    cases = {
        b"": "it is empty",
        firmware.elf[:5000]: "damaged ELF",
        firmware.hex.encode()[:5000]: "damaged ELF or Intel HEX",
        firmware.binary[:-1]: "cut short",
        bytes(9000): "no boot header",
        firmware.binary[0x1000:]: "lacks the FlexSPI configuration block",
        bytes(0x1000) + firmware.binary[0x1000:]: "lacks the FlexSPI configuration block",
        firmware.binary[0x2000:]: "lacks the FlexSPI configuration block",
        firmware.binary + bytes(8 << 20): "there is room for",
    }
    with cabled_board(EVK) as (cable, _):
        for data, message in cases.items():
            with pytest.raises(EdgesmithError, match=message):
                flash_serial(data, cable)
        with pytest.raises(EdgesmithError, match="--run-from-ram"):
            run_from_ram(firmware.binary, cable)
        assert not cable.sent


def test_the_three_files_of_a_build_are_the_same_image(firmware):
    assert {read_image(data, EVK).data for data in (firmware.elf, firmware.hex.encode())} == {firmware.binary}


def test_run_from_ram():
    image = eiq_firmware(dense_graph(), ram_image=True).binary
    assert image[4] % 2, "NXP's tools enter a RAM image at its reset handler, which has the Thumb bit"
    with serve_board() as (name, board), open_port(name) as port:
        assert run_from_ram(image, port).verified
        assert read_line(port, "Inference time:")
        assert board.flash.cells.min() == 0xFF


def test_a_link_that_cannot_go_faster_stays_slow(two_images):
    with cabled_board(EVK) as (cable, board):
        cable.inject(Faults(max_baud=115200))
        flash_serial(two_images[0], cable)
        assert board.flash.read(0, len(two_images[0])) == two_images[0]


def test_worn_flash_is_no_success(two_images, monkeypatch):
    wear_flash(monkeypatch)
    with (
        cabled_board(EVK, used_flash()) as (cable, board),
        pytest.raises(EdgesmithError, match="0x2000 did not"),
    ):
        flash_serial(two_images[0], cable)
    assert board.flash.read(0, 4) != b"FCFB"


def hanging(image):
    reset_handler = int.from_bytes(image[0x2004:0x2008], "little") - 0x60000001
    return image[:reset_handler] + b"\xfe\xe7" + image[reset_handler + 2 :]


def test_our_firmware_that_hangs_at_reset_is_a_failure(firmware):
    with cabled_board(EVK) as (cable, _), pytest.raises(EdgesmithError, match="has not started"):
        flash_serial(hanging(firmware.binary), cable)


def test_other_firmware_is_started_only_if_it_is_heard(two_images):
    with cabled_board(EVK) as (cable, board):
        assert "verified, started" in flash_serial(two_images[0], cable).describe()
        board.reset()
        done = flash_serial(hanging(two_images[0]), cable)
    assert not done.started and "start was not confirmed" in done.describe()


def test_a_fault_at_the_start_is_a_failure():
    faulty = c_firmware("int main(void) { __builtin_trap(); }")
    with cabled_board(EVK) as (cable, _), pytest.raises(EdgesmithError, match="FAULT: HardFault"):
        flash_serial(faulty.binary, cable)


def test_a_break_that_the_driver_refuses_is_still_ended():
    termios = pytest.importorskip("termios")
    port, line = mock.Mock(), mock.PropertyMock(side_effect=termios.error(32, "Broken pipe"))
    type(port).break_condition = line
    pulse_break(port)
    assert line.call_args_list == [mock.call(True), mock.call(False)]


def test_a_terminal_error_is_a_lost_connection(two_images):
    termios = pytest.importorskip("termios")
    with cabled_board(EVK) as (cable, _), pytest.raises(EdgesmithError, match="was lost"):
        cable.flush = mock.Mock(side_effect=termios.error(5, "Input/output error"))
        flash_serial(two_images[0], cable)


def test_an_empty_region_has_no_gigabytes(firmware):
    assert "BOARD_SDRAM:           0 B" in firmware.memory_table()


def test_a_silent_board(two_images):
    with cabled_board(EVK) as (cable, _), pytest.raises(EdgesmithError, match=r"is silent.*boot switch"):
        cable.inject(Faults(cut_after=0))
        flash_serial(two_images[0], cable)


def test_foreign_firmware_is_the_wrong_boot_mode(two_images):
    chatty = c_firmware('int main(void) { for (;;) if (board_get_byte() >= 0) board_print("hello"); }')
    with cabled_board(EVK, used_flash(chatty.binary), downloader_mode=False) as (cable, board):
        with pytest.raises(EdgesmithError, match=r"wrong boot mode.*hello.*0001"):
            flash_serial(two_images[0], cable)
        assert board.flash.read(0, len(chatty.binary)) == chatty.binary


def test_our_firmware_steps_aside_without_the_switch(firmware, two_images):
    with serve_board(firmware.binary) as (name, _), open_port(name) as port:
        assert flash_serial(two_images[1], port).heard == "new"


def test_a_faulty_link_never_gives_a_false_success(two_images):
    old, new = two_images
    expected = used_flash(old)
    expected.replace(0, new)
    expected = expected.read(0, 1 << 18)
    outcomes = []
    flash = used_flash(old)
    start = flash.read(0, 1 << 18)
    with cabled_board(EVK, flash) as (cable, board):
        flash_serial(new, cable)
        clean_bytes = cable.counts.total()
        for seed in range(FAULTY_RUNS):
            dice = random.Random(seed)
            board.reset()
            flash.replace(0, start)
            cut = dice.randrange(clean_bytes) if seed % 2 else float("inf")
            calm = dice.choice([0, 1, 1]) * (2 * len(build_flasher(EVK)) + 100)  # the ROM's stage is frail
            rate = dice.choice([5e-5, 2e-4, 4e-4, 1e-3])
            cable.inject(Faults(rate, cut, dice.random() < 0.5, seed=seed, calm_bytes=calm))
            try:
                flash_serial(new, cable)
            except EdgesmithError as error:
                outcomes.append(error.cause)
                left = flash.read(0, 1 << 18)
                assert left in (start, expected) or not left.startswith(b"FCFB"), seed
                board.reset()
                cable.inject(Faults())
                flash_serial(new, cable)
            assert flash.read(0, 1 << 18) == expected, seed
            assert flash.cells[1 << 18 :].min() == 0xFF
        print(f"{FAULTY_RUNS} runs, {len(outcomes)} needed a second try; injected: {dict(cable.counts)}")
    assert FAULTY_RUNS // 4 < len(outcomes) < FAULTY_RUNS


@pytest.mark.parametrize("failure", [None, "error: The transfer timed out."])
def test_the_drive(firmware, tmp_path, failure):
    def daplink():
        while (
            not (tmp_path / "firmware.bin").exists()
            or (tmp_path / "firmware.bin").read_bytes() != firmware.binary
        ):
            time.sleep(0.01)
        if failure:
            (tmp_path / "FAIL.TXT").write_text(failure, encoding="ascii")
        (tmp_path / "firmware.bin").unlink()

    with pytest.raises(EdgesmithError, match="not a DAPLink drive"):
        flash_drive(firmware.binary, tmp_path)
    (tmp_path / "DETAILS.TXT").touch()
    threading.Thread(target=daplink, daemon=True).start()
    if failure:
        with pytest.raises(EdgesmithError, match="timed out"):
            flash_drive(firmware.binary, tmp_path)
    else:
        assert "unverified" in flash_drive(firmware.binary, tmp_path).describe()


def test_nor_flash_must_be_erased_first():
    flash = programmed_flash(EVK, None)
    flash.program(0, b"\x0f")
    flash.program(0, b"\xf3")
    assert flash.read(0, 1) == b"\x03"
    flash.erase(1, 1)
    assert flash.read(0, 1) == b"\xff"
