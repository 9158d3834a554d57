import zlib

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets.board import Span, load_board
from edgesmith.firmware_gen.targets.board_file import BOARDS
from edgesmith.firmware_gen.targets.imxrt.boot_header import device_config, flash_config, image_space
from support.firmware import EVK, board_file


def test_shipped_boards():
    boards = {name: load_board(name.upper()) for name in BOARDS.names()}
    assert {name: (board.chip.flash_base, board.flash.size >> 20) for name, board in boards.items()} == {
        "mimxrt1060-evk": (0x60000000, 8),
        "mimxrt1060-evkb": (0x60000000, 8),
        "mimxrt1060-evkc": (0x60000000, 16),
        "mimxrt1064-evk": (0x70000000, 4),
        "mimxrt1050-evkb": (0x60000000, 64),
        "teensy40": (0x60000000, 2),
        "teensy41": (0x60000000, 8),
        "mimxrt1170-evkb": (0x30000000, 64),
        "nucleo-h743zi": (0x08000000, 2),
    }


@pytest.mark.parametrize(
    ("name", "config", "sdram"),
    [
        ("mimxrt1060-evkb", 0xC8157EB4, 0x36B31AC4),
        ("mimxrt1060-evkc", 0xEEE1F85B, 0x36B31AC4),
        ("mimxrt1050-evkb", 0x8B1421E0, 0x2B36343C),
        ("teensy40", 0x78B5364F, None),
        ("teensy41", 0x14AE1513, None),
    ],
)
def test_boot_headers_have_the_checksums_of_the_makers_own(name, config, sdram):
    board = load_board(name)
    assert zlib.crc32(flash_config(board.flash)) == config
    assert (board.sdram and zlib.crc32(device_config(board.sdram.setup))) == sdram


def test_the_rt1050_has_only_flexram():
    """The sizes at reset are those of NXP's MIMXRT1052xxxxx_flexspi_nor_sdram.ld."""
    board = load_board("mimxrt1050-evkb")
    assert [(span.start, span.size) for span in board.ram(board.chip.split).values()] == [
        *((0x20000000, 0x20000), (0, 0x20000), (0x20200000, 0x40000), (0x80000000, 0x2000000))
    ]
    assert {split.itcm + split.dtcm + split.ocram for split in board.chip.splits()} == {512 << 10}
    assert min(split.ocram for split in board.chip.splits()) == 64 << 10


def test_a_chip_file_of_ones_own_lies_beside_its_board(tmp_path):
    chip = tmp_path / "small.toml"
    chip.write_text('extends = "stm32h743"\n[dtcm]\nsize_kib = 64', encoding="utf-8")
    board = board_file(tmp_path, 'chip = "small.toml"', "nucleo-h743zi")
    assert load_board(board).chip.most_dtcm_bytes == 64 << 10
    chip.write_text('extends = "stm32h743"\n[ocram]\nstart = 0x20010000', encoding="utf-8")
    with pytest.raises(EdgesmithError, match="SRAM_DTC overlaps SRAM_OC"):
        load_board(board)
    chip.write_text('extends = "stm32h743"\n[itcm]\nsections = [\'a"); b\']', encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"itcm\.sections"):
        load_board(board)


def test_a_board_file_as_the_first_releases_wrote_it(tmp_path):
    text = "version = 1\nsdram = false\n[core]\nclock_mhz = 528\nmillivolts = 1175\n[uart]\ninstance = 6\n"
    board = load_board(board_file(tmp_path, text + 'tx = "GPIO_AD_B0_02"\nrx = "GPIO_AD_B0_03"'))
    assert (board.clock_mhz, board.uart.instance, board.sdram) == (528, 6, None)


def test_a_file_as_windows_saves_it(tmp_path):
    text = (BOARDS.folder / "mimxrt1060-evk.toml").read_text(encoding="utf-8").replace("GPIO_AD", "gpio_ad")
    (tmp_path / "b.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_board(tmp_path / "b.toml") == EVK


def test_an_image_stays_where_the_rom_boots_it(tmp_path):
    board = load_board(board_file(tmp_path, 'reserved = [{name = "a", start = 0x60100000, size = 5000}]'))
    assert image_space(board) == Span("BOARD_FLASH", 0x60000000, 0x100000)


def test_after_a_bootloader_an_image_takes_the_longest_free_stretch(tmp_path):
    text = 'reserved = [{name = "a", start = 0x60000000, size = 5000},'
    text += '{name = "b", start = 0x607F0010, size = 9}]'
    board = load_board(board_file(tmp_path, text))
    assert image_space(board) == Span("BOARD_FLASH", 0x60002000, 0x7EE000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[core]\nclock_mhz = 900", "core.clock_mhz is 900"),
        ('[core]\nclock_mhz = "600"', "a whole number from 24 to 600"),
        ("[core]\nmillivolts = 1150", "from 1250 to 1300"),
        ("[core]\nclock_hz = 1", "Did you mean clock_mhz"),
        ("[uart]\ninstance = 6", "GPIO_AD_B0_02, GPIO_EMC_25"),
        ("[uart]\nbaud = 5000000", "24 MHz crystal"),
        ('chip = "stm32"', "mimxrt1062, mimxrt1064"),
        ("flash = 3", "a table with"),
        ("[flash.lut]\nread = []", "flash.lut.read"),
        ("[sdram]\nsetup = [{write = 4}]", r"setup\[0\].values is missing"),
        ('[[reserved]]\nname = "x"\nstart = 0x20000000\nsize = 4', "FlexRAM is re-split"),
        ("version = 3", "Update edgesmith"),
        ("[core", "not a TOML file"),
        ("a = " + "[" * 5000, "not a TOML file"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(EdgesmithError, match=message):
        load_board(board_file(tmp_path, text))


def test_unknown_and_circular_boards(tmp_path):
    with pytest.raises(EdgesmithError, match=r"one of: .*mimxrt1060-evk"):
        load_board("evk")
    with pytest.raises(EdgesmithError, match="extends itself"):
        load_board(board_file(tmp_path, "", base="my board.toml"))


def test_an_image_ends_where_the_read_command_would_wrap(tmp_path):
    large = "[flash]\nsize_kib = 32768\n"
    assert image_space(load_board(board_file(tmp_path, large))).size == 16 << 20
    four_byte_addresses = "[flash.lut]\nread = [0x0A2004EC, 0x26043206]"
    assert image_space(load_board(board_file(tmp_path, large + four_byte_addresses))).size == 32 << 20


def test_a_set_up_that_the_rom_would_refuse(tmp_path):
    steps = "{write = 0x402F0090, values = [1]}, {wait = 0x402F003C, mask = 1}," * 80
    board = load_board(board_file(tmp_path, f"[sdram]\nsetup = [{steps}]"))
    with pytest.raises(EdgesmithError, match="takes 1,924 bytes"):
        device_config(board.sdram.setup)
    with pytest.raises(EdgesmithError, match=r"setup\[0\].write"):
        load_board(board_file(tmp_path, "[sdram]\nsetup = [{write = 0xFFFFFFFC, values = [1, 2]}]"))
