"""Seeded damage to images, downloader commands, frames and board files: each gives a result or a refusal."""

import os
import random
import re
import struct
from contextlib import suppress
from unittest import mock

from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets import frames
from edgesmith.firmware_gen.targets.board import Span, load_board
from edgesmith.firmware_gen.targets.board_file import BOARDS
from edgesmith.firmware_gen.targets.imxrt import boot_header, sdp
from edgesmith.firmware_gen.targets.imxrt import registers as reg
from edgesmith.firmware_gen.targets.imxrt.boot_image import read_image
from edgesmith.firmware_gen.targets.imxrt.c_headers import startup_settings
from edgesmith.firmware_gen.targets.imxrt.flasher import Request
from edgesmith.host_tools.flash.serial_flash import SerialFlash
from edgesmith.host_tools.link import Link
from edgesmith.host_tools.virtual.events import BoardEvent, PowerOff
from edgesmith.host_tools.virtual.imxrt.boot_rom import BootRom
from edgesmith.host_tools.virtual.imxrt.machine import ImxRt
from edgesmith.host_tools.virtual.machine import Observers
from edgesmith.host_tools.virtual.nor_flash import NorFlash
from support.bench_link import cabled_board
from support.firmware import EVK, used_flash

ROUNDS = int(os.environ.get("EDGESMITH_FUZZ_ROUNDS", "300"))
EDGES = [0, 1, 3, 4, 4096, 8 << 20, 0x20208000, 0x2027FFFF, 0x60000000, 0x607FFFFE, 1 << 31, (1 << 32) - 1]
ADDRESSES = EDGES + [register.address for register in reg.NAMED.values()]


def fresh_rom(flash):
    chip = ImxRt(EVK, flash, mock.Mock(), False, Observers())
    return BootRom(EVK, chip.memory, chip.peripherals)


def test_an_image_that_is_accepted_is_one_that_the_rom_can_read(firmware):
    dice, flash = random.Random(0), NorFlash(EVK)
    header = boot_header.boot_header(EVK, Span("", 0x60000000, len(firmware.binary)), False, with_sdram=True)
    places = [*range(0x1000, 0x1040, 4)] * 8 + [*range(0x1040, 0x1440, 4), 0, 0x80, 0x2000, 0x2004]
    accepted = 0
    for _ in range(ROUNDS):
        image = bytearray(header + firmware.binary[len(header) :])
        for at in dice.sample(places, dice.randint(1, 3)):
            if dice.random() < 0.5:
                image[at + dice.randrange(4)] ^= 1 << dice.randrange(8)
            else:
                struct.pack_into(dice.choice(["<I", ">I"]), image, at, dice.choice(ADDRESSES))
        flash.replace(0, image)
        started = None
        with suppress(BoardEvent):
            started = fresh_rom(flash).boot_from_flash()
        with suppress(EdgesmithError):
            entry = read_image(bytes(image), EVK).entry
            assert started is None or started[0] == entry
            accepted += 1
    assert 0 < accepted < ROUNDS


def test_the_downloader_outlasts_any_command():
    dice, flash = random.Random(0), NorFlash(EVK)
    for _ in range(ROUNDS // 10):
        commands = [
            sdp.Command(
                dice.choice([*sdp.Operation, 0]),
                dice.choice(ADDRESSES),
                dice.choice([0, 8, 16, 32, 255]),
                *dice.choices(EDGES, k=2),
            )
            for _ in range(30)
        ]
        sent = [command.encode() for command in commands]

        def read(count, sent=sent):
            if not sent:
                raise PowerOff
            return sent.pop() if count == sdp.COMMAND_BYTES else bytes(count)

        line = mock.Mock(read=read)
        with suppress(BoardEvent):
            fresh_rom(flash).serve_downloads(line)
        assert all(call.args[0].startswith(sdp.SECURITY_OPEN) for call in line.write.call_args_list)


def test_the_flasher_refuses_what_is_out_of_range():
    dice, flash = random.Random(0), used_flash()
    before = flash.read(0, EVK.flash.size)
    outside = [
        (1, 4096),
        (8 << 20, 4096),
        (4096, 8 << 20),
        (4096, (1 << 32) - 4096),
        ((1 << 32) - 4096, 8192),
    ]
    with cabled_board(EVK, flash) as (cable, board):
        SerialFlash(cable, EVK).connect(115200, None)
        for _ in range(ROUNDS // 3):
            cable.write(dice.randbytes(dice.choice([0, 9, 5000])).replace(bytes([frames.END]), b""))
            kind = dice.choice([Request.CHECKSUM, Request.READ, Request.ERASE, Request.WRITE, 0x7F])
            payload = struct.pack("<2I", *dice.choice(outside)) + dice.randbytes(40)
            assert Link(cable).request(kind, payload[: dice.randrange(48)])[:4] != bytes(4)
        assert not board.faults
    assert flash.read(0, EVK.flash.size) == before


def test_frames_are_found_in_any_noise_in_bounded_memory():
    dice, decoder = random.Random(0), frames.FrameDecoder()
    marks = [frames.START, frames.END, frames.ESCAPE, 0, 0xBD, 0xE0]
    for sequence in range(ROUNDS):
        frame = frames.Frame(1, sequence % 65536, bytes(dice.choices(marks, k=dice.randrange(40))))
        stream = bytes(dice.choices(marks, k=dice.randrange(40))) + frame.encode()
        cut = dice.randrange(len(stream))
        assert decoder.feed(stream[:cut]) + decoder.feed(stream[cut:]) == [frame]
    decoder.feed(bytes([frames.START]))
    for _ in range(20):
        decoder.feed(bytes(1 << 16))
        assert len(decoder._pending) < frames.MAX_WIRE_BYTES


def test_a_board_file_that_is_accepted_can_be_built_for(tmp_path):
    dice = random.Random(0)
    text = (BOARDS.folder / "mimxrt1060-evk.toml").read_text(encoding="utf-8")
    text += '[[reserved]]\nname = "mine"\nstart = 0x60100000\nsize = 4096\n'
    values = list(re.finditer(r'(?<== )("[^"]*"|\w+|\[[^]\n]*\])', text))
    wrong = [*map(str, EDGES), "-1", "1e3", "nan", "true", '""', "[]", "[[]]", "{}", "1979-05-27", "9" * 5000]
    for _ in range(ROUNDS):
        value = dice.choice(values)
        path = tmp_path / "board.toml"
        path.write_text(text[: value.start()] + dice.choice(wrong) + text[value.end() :], encoding="utf-8")
        with suppress(EdgesmithError):
            board = load_board(path)
            startup_settings(board, board.chip.split, flash=True, sdram=True)
            assert len(boot_header.boot_header(board, boot_header.image_space(board), False, True)) == 0x2000
