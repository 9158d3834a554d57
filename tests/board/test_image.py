import json
import struct
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import serial
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.elf import flatten
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.firmware_gen.targets.imxrt import boot_header
from edgesmith.firmware_gen.targets.imxrt.boot_image import read_image
from edgesmith.firmware_gen.targets.imxrt.c_headers import mpu_attributes
from edgesmith.host_tools.virtual.server import virtual_port
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.firmware import EVK, board_file, dense_graph, eiq_firmware, read_line
from support.graphs import GraphBuilder, run_tflm


def test_the_header_has_nxps_words(firmware):
    words = dict(enumerate(struct.unpack_from("<128I", firmware.binary)))
    assert {4 * at: word for at, word in words.items() if word} == {
        **{
            0x000: 0x42464346,
            0x004: 0x56010400,
            0x00C: 0x030301,
            0x040: 0x10,
            0x044: 0x070401,
            0x050: 8 << 20,
        },
        **{0x080: 0x0A1804EB, 0x084: 0x26043206, 0x090: 0x24040405, 0x0B0: 0x406, 0x0D0: 0x08180420},
        **{0x100: 0x081804D8, 0x110: 0x08180402, 0x114: 0x2004, 0x130: 0x460},
        **{0x1C0: 0x100, 0x1C4: 0x1000, 0x1C8: 1, 0x1D0: 0x10000},
    }
    ivt = (0x412000D1, 0x60002000, 0, 0, 0x60001020, 0x60001000, 0, 0, 0x60000000, len(firmware.binary), 0)
    assert struct.unpack_from("<11I", firmware.binary, 0x1000) == ivt
    dcd = boot_header.device_config(EVK.sdram.setup)
    assert (len(dcd), dcd[:4]) == (1040, bytes.fromhex("D2041041"))


def test_a_ram_image_is_entered_at_its_reset_handler_as_spsdk_makes_them():
    header = boot_header.boot_header(EVK, boot_header.image_space(EVK, True), True, False, 0x20209401)
    assert struct.unpack_from("<2I", header) == (0x412000D1, 0x20209401)


def test_mpu_sizes():
    assert [mpu_attributes(size, 0) for size in (128 << 10, 8 << 20, 1 << 32)] == [0x21, 0x2D, 0x3F]
    assert mpu_attributes(768 << 10, 0) == 0xC027  # 1 MiB less its last two eighths


def test_the_three_files_agree(firmware, tmp_path):
    intelhex = pytest.importorskip("intelhex")
    binary, elf, hex_file = firmware.write(tmp_path / "fw.bin")
    parsed = intelhex.IntelHex(str(hex_file))
    assert parsed.minaddr() == 0x60000000
    assert parsed.tobinstr() == binary.read_bytes() == flatten(elf.read_bytes(), 0x60000000)


def test_the_memory_table(firmware):
    lines = firmware.memory_table().splitlines()
    assert lines[0] == "Memory region         Used Size  Region Size  %age Used"
    assert lines[-1] == "     BOARD_SDRAM:           0 B        32 MB      0.00%"
    assert [line.split()[0] for line in lines[1:-1]] == ["BOARD_FLASH:", "SRAM_DTC:", "SRAM_ITC:", "SRAM_OC:"]
    assert firmware.memory["BOARD_FLASH"] == len(firmware.binary)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_image_is_read_or_refused(firmware, data):
    image = bytearray(firmware.binary)
    for at in data.draw(
        st.lists(st.sampled_from([*range(0x1000, 0x1034), *range(0x2000, 0x2008)]), max_size=4)
    ):
        image[at] = data.draw(st.integers(0, 255))
    length = data.draw(st.sampled_from([0, 3, 0x1000, 0x1010, 0x2004, len(image)]))
    try:
        read = read_image(bytes(image[:length]), EVK)
    except EdgesmithError as error:
        assert "is not an image for the MIMXRT1060-EVK" in error.cause
    else:
        assert read.address <= read.entry < read.address + length


@pytest.mark.parametrize(
    ("base", "text"),
    [
        ("mimxrt1064-evk", ""),
        ("mimxrt1060-evkb", '[[reserved]]\nname = "bootloader"\nstart = 0x60000000\nsize = 0x10000'),
        ("mimxrt1060-evk", '[uart]\ninstance = 6\ntx = "GPIO_AD_B0_02"\nrx = "GPIO_AD_B0_03"\nbaud = 921600'),
        ("mimxrt1060-evk", "sdram = false\n[core]\nclock_mhz = 24\nmillivolts = 950"),
    ],
    ids=["rt1064", "after a bootloader", "another uart", "slow"],
)
def test_other_boards_boot(tmp_path, base, text):
    board = load_board(board_file(tmp_path, text, base))
    with virtual_port(eiq_firmware(dense_graph(), board).binary, board) as port:
        assert read_line(port, "Inference time:")


def test_a_model_too_large_is_refused(tmp_path):
    small = load_board(board_file(tmp_path, "sdram = false\n[flash]\nsize_kib = 64"))
    with pytest.raises(
        EdgesmithError, match=r"needs about [\d,]+ bytes of flash, and the my board has 65,536"
    ):
        eiq_firmware(dense_graph(1024, 80), small)
    builder = GraphBuilder(0)
    builder.pool(builder.input((1, 600, 600, 4)))
    with pytest.raises(EdgesmithError, match=r"needs 1,[\d,]+ bytes of RAM"):
        eiq_firmware(builder.graph(), small)


def test_build_then_board(edgesmith, tmp_path):
    folder = tmp_path / "dossier é"
    folder.mkdir()
    (folder / "m.tflite").write_bytes(write_tflite(dense_graph(units=3)))
    (folder / "labels.txt").write_text('a "1"\nb */\nc %n\n', encoding="utf-8")
    done = edgesmith("build", "m.tflite", "-o", "fw.bin", "--labels", "labels.txt", "--json", cwd=folder)
    assert json.loads(done.stdout)["memory"]["BOARD_FLASH"] == (folder / "fw.bin").stat().st_size
    command = [sys.executable, "-m", "edgesmith.cli", "board", folder / "fw.bin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as board:
        try:
            with serial.serial_for_url(board.stdout.readline().strip()) as port:
                assert read_line(port, "Detected:").split()[1] in "abc"
                board.stdin.write("\n")  # the reset button
                board.stdin.flush()
                assert read_line(port, "Model:") == "Model: m"
        finally:
            board.terminate()


def test_bad_arguments_leave_nothing(edgesmith, tmp_path):
    (tmp_path / "m.bin").write_bytes(write_tflite(dense_graph()))
    for arguments, message in (
        (("build", "m.bin", "-o", "m.bin"), "is an input"),
        (("build", "m.bin", "-o", "fw.elf"), "does not end in .bin"),
        (("board", "m.bin", "--flash", "flash.img"), "it has no boot header"),
    ):
        assert message in edgesmith(*arguments, status=1, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.bin"]


def test_resnet_names_the_class_that_tflite_micro_does(real_data, edgesmith, tmp_path):
    model = real_data / "models/pretrainedResnet_quant.tflite"
    with tarfile.open(real_data / "cifar10/test.tar.gz") as archive:
        member = next(member for member in archive if member.isfile())
        picture = Image.open(archive.extractfile(member)).convert("RGB")
    picture.save(tmp_path / "picture.png")
    (scores,) = run_tflm(
        model.read_bytes(), [[(np.asarray(picture)[None].astype(int) - 128).astype(np.int8)]]
    )[0]
    edgesmith("build", model, "-o", tmp_path / "fw.bin", "--image", tmp_path / "picture.png")
    with virtual_port((tmp_path / "fw.bin").read_bytes()) as port:
        percent = (int(scores.max()) + 128) * 100 // 255
        assert read_line(port, "Detected:") == f"Detected: {scores.argmax()} ({percent}%)"
