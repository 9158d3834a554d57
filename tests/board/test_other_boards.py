"""Boards other than the RT1060's, and profiles of whole firmware."""

import json

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.compiler import compile_model
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.firmware_gen.targets.board import load_board
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.host_tools.profile.firmware import profile_firmware
from edgesmith.host_tools.profile.measure import profile_model
from edgesmith.host_tools.symbols import readable
from support.firmware import c_firmware, dense_graph, printed_numbers

READER = """
__attribute__((noinline)) void read_lines(uint32_t from)
{
    for (uint32_t at = 0; at < 32 * 500; at += 32) WORD_AT(from + at);
}
__attribute__((noinline)) void count(void) { for (volatile int i = 0; i < 5000; i++) {} }
__attribute__((noinline)) void both(void) { read_lines(0x60100000); read_lines(0x20200000); count(); }
__attribute__((noinline)) void late(void) { board_print("late"); }
int main(void)
{
    const uint32_t start = board_cycles();
    both();
    print_number(board_cycles() - start);
    model_init();
    model_run();
    while (board_get_byte() < 0) {}
    late();
}
"""


@pytest.mark.parametrize("name", ["mimxrt1050-evkb", "mimxrt1060-evkc", "teensy40"])
def test_an_image_boots(name):
    firmware = c_firmware("int main(void) { print_number(board_clock_hz); }", board=load_board(name))
    assert printed_numbers(firmware, 1) == [600_000_000]


def test_a_chip_file_alone_gives_a_profile_and_a_placement(tmp_path):
    profile = profile_model("zoo:demo", board="nucleo-h743zi")
    assert (profile.clock_mhz, profile.region_sizes["SRAM_ITC"]) == (480, 64 << 10)
    assert profile.cycles == pytest.approx(compile_model("zoo:demo", tmp_path).cycles, rel=0.2)
    placed = compile_model("zoo:demo", tmp_path, board="mimxrt1170-evkb", place={"dtcm": 200 << 10})
    assert "$SRAM_DTC_cm7" in placed.files["model_sections.h"]
    with pytest.raises(EdgesmithError, match="NUCLEO-H743ZI has 131,072"):
        compile_model("zoo:demo", tmp_path, board="nucleo-h743zi", place={"dtcm": 200 << 10})
    with pytest.raises(EdgesmithError, match="compile --server"):
        build_model("zoo:demo", tmp_path / "fw.bin", board="nucleo-h743zi")


def test_each_boards_flash_has_its_own_cost():
    graph = dense_graph(512, 128)
    for name, cycles_a_byte in (("mimxrt1170-evkb", 2 * 996 / 133), ("nucleo-h743zi", 16 / 32)):
        placed, in_flash = (estimate_latency(graph, name, weights_in_flash=stay) for stay in (False, True))
        assert (in_flash.cycles - placed.cycles) / (512 * 128) == pytest.approx(cycles_a_byte, rel=0.06)


def test_the_list_of_boards(edgesmith):
    boards = {board["name"]: board for board in json.loads(edgesmith("boards", "--json").stdout)["boards"]}
    assert boards["mimxrt1050-evkb"]["flash_methods"] == ["probe", "drive"]
    assert boards["teensy41"]["builds"] and not boards["mimxrt1170-evkb"]["builds"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    firmware = c_firmware(READER)
    return firmware, firmware.write(tmp_path_factory.mktemp("reader") / "fw.bin")[1]


def test_cycles_and_stalls_by_function(reader):
    firmware, elf = reader
    profile = profile_firmware(elf, function="both")
    functions = {row.name: row for row in profile.functions}
    assert profile.cycles == pytest.approx(printed_numbers(firmware, 1)[0], rel=0.01)
    assert sum(row.cycles for row in profile.functions) == pytest.approx(profile.cycles, abs=5)
    assert functions["read_lines"].stalls == pytest.approx(
        {"BOARD_FLASH": 500 * 320, "SRAM_OC": 500 * 28}, rel=0.02
    )
    assert functions["count"].cycles > 20_000 > 10 * sum(functions["count"].stalls.values())


def test_an_inference_is_found_and_set_beside_a_model(edgesmith, reader):
    result = json.loads(edgesmith("profile", reader[1], "--compare", "zoo:demo", "--json").stdout)
    assert (result["timed"], result["estimated"], result["compared"]["estimated"]) == (
        "model_run",
        True,
        True,
    )
    assert 0 < result["cycles"] < result["compared"]["cycles"]


def test_all_from_reset(reader):
    profile = profile_firmware(reader[1], function="reset", seconds=0.05)
    assert profile.ms == pytest.approx(50, rel=0.01) and profile.functions[0].name == "(waiting or asleep)"
    assert {"Reset_Handler", "read_lines"} <= {row.name for row in profile.functions}


def test_an_elf_that_is_linked_for_ram_is_started_as_by_a_debugger(tmp_path):
    (tmp_path / "ram.axf").write_bytes(
        c_firmware(READER.replace("0x60100000", "0x20260000"), ram_image=True).elf
    )
    assert profile_firmware(tmp_path / "ram.axf", function="count").functions[0].name == "count"


def test_what_cannot_be_timed_is_explained(reader, tmp_path):
    with pytest.raises(EdgesmithError, match="Did you mean read_lines"):
        profile_firmware(reader[1], function="read_line")
    with pytest.raises(EdgesmithError, match=r"late was not called after 0\.05"):
        profile_firmware(reader[1], function="late", seconds=0.05)
    (tmp_path / "bad.elf").write_bytes(c_firmware("int main(void) { WORD_AT(0x30000000) = 1; }").elf)
    with pytest.raises(EdgesmithError, match=r"faulted.*0x30000000.*\(main\+"):
        profile_firmware(tmp_path / "bad.elf")


def test_cpp_names():
    assert readable("_ZN6tflite16MicroInterpreter6InvokeEv") == "tflite::MicroInterpreter::Invoke"
    assert readable("_Zbroken") == "_Zbroken"
