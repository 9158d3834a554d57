import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import unicorn
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.firmware_gen.elf import flatten, sections
from edgesmith.firmware_gen.image import build
from edgesmith.firmware_gen.placement import Item, Kind, Placement, place, place_on_board
from edgesmith.firmware_gen.targets.board import Span, load_board
from edgesmith.firmware_gen.targets.chip import RamSplit, Region
from edgesmith.firmware_gen.toolchain import Workspace
from support.firmware import EVK, board_file, c_firmware, conv_graph, dense_graph, printed_numbers
from support.graphs import GraphBuilder
from support.programs import need_program
from unicorn import arm_const

K = 1024
# Prints the sum of the outputs for an input of ones.
SUM = """
static uint32_t answer(void)
{
    uint32_t sum = 0;
    model_init();
    for (uint32_t i = 0; i < MODEL_INPUT0_BYTES; i++)
        ((volatile int8_t *)model_input(0))[i] = (int8_t)(i % 7 * 9);
    model_run();
    for (uint32_t i = 0; i < MODEL_OUTPUT0_BYTES; i++) sum += ((uint8_t *)model_output(0))[i] * (i + 1);
    return sum;
}
"""


def expected_sum(graph):
    tensor = graph.inputs[0]
    (output,) = Interpreter(graph).run(
        [(np.arange(tensor.size) % 7 * 9).astype(np.int8).reshape(tensor.shape)]
    )
    return int(output.ravel().view(np.uint8) @ np.arange(1, output.size + 1)) % 2**32


def test_the_most_read_bytes_get_the_fastest_memory():
    arena = Item("arena", Kind.DATA, 30 * K, 30 * K)
    hot, warm, cold = (Item(str(reads), Kind.WEIGHTS, 40 * K, reads * 40 * K) for reads in (9, 3, 1))
    unread = Item("unread", Kind.WEIGHTS, 8, 0)
    regions = place([cold, unread, warm, hot, arena], {Region.DTCM: 80 * K, Region.OCRAM: 50 * K}).regions
    assert [regions[item].name for item in (arena, hot, warm, cold, unread)] == [
        *("DTCM", "DTCM", "OCRAM", "FLASH", "FLASH")
    ]


@pytest.mark.parametrize(
    ("code", "data", "split", "region"),
    [
        (20, 50, EVK.chip.split, Region.DTCM),
        (40, 440, RamSplit(64 * K, 448 * K, 512 * K), Region.DTCM),
        (20, 800, RamSplit(32 * K, 192 * K, 800 * K), Region.OCRAM),
        (20, 2000, EVK.chip.split, Region.SDRAM),
    ],
)
def test_flexram_is_split_to_fit(code, data, split, region):
    arena = Item("arena", Kind.DATA, data * K, data * K)
    placement = place_on_board([Item("code", Kind.CODE, code * K, code * K), arena], EVK, {}, 0, 0)
    assert (placement.split, placement.regions[arena]) == (split, region)


@pytest.mark.parametrize(
    ("size", "core_cycles", "board", "region"),
    [
        (2000, 5e6, EVK, Region.SDRAM),
        (2000, 5e8, EVK, Region.FLASH),
        (2000, None, EVK, Region.FLASH),
        (2000, 5e6, replace(EVK, reserved=(Span("frames", 0x80000000, 31 * K * K),)), Region.FLASH),
        (2000, 5e6, replace(EVK, sdram=None), Region.FLASH),
        (500, 0, EVK, Region.OCRAM),
    ],
)
def test_sdram_is_started_for_weights_only_where_it_pays(size, core_cycles, board, region):
    weights = Item("weights", Kind.WEIGHTS, size * K, size * K)
    arena = Item("arena", Kind.DATA, 100 * K, 100 * K)
    assert place_on_board([weights, arena], board, {}, 0, core_cycles).regions[weights] == region


def test_weights_that_outgrow_the_chip_run_from_sdram_unless_kept_in_flash():
    graph, main = dense_graph(4096, 260), SUM + "int main(void) { print_number(answer()); }"
    firmware = c_firmware(main, graph)
    assert firmware.memory["BOARD_SDRAM"] > 4096 * 260
    assert printed_numbers(firmware, 1, timed=False) == [expected_sum(graph)]
    assert c_firmware(main, graph, weights_in_flash=True).memory["BOARD_SDRAM"] == 0


def test_an_image_that_a_bootloader_starts_keeps_its_weights_out_of_sdram(tmp_path):
    """A bootloader jumps to the vector table, so nothing runs the DCD."""
    board = load_board(
        board_file(tmp_path, '[[reserved]]\nname = "loader"\nstart = 0x60000000\nsize = 0x10000')
    )
    firmware = c_firmware(SUM + "int main(void) { return answer(); }", dense_graph(4096, 260), board)
    assert firmware.memory["BOARD_SDRAM"] == 0


def test_weights_follow_the_arena_to_sdram_for_any_gain_unless_barred():
    weights = Item("weights", Kind.WEIGHTS, 2000 * K, 2000 * K)
    arena = Item("arena", Kind.DATA, 2000 * K, 2000 * K)
    found = (place_on_board([weights, arena], EVK, {}, 0, cycles) for cycles in (5e9, None))
    assert [placement.regions[weights] for placement in found] == [Region.SDRAM, Region.FLASH]


def test_a_project_has_weights_in_sdram_only_with_a_budget_for_it():
    graph = conv_graph(side=32, channels=2)
    arena_bytes = compile_graph(graph).program.arena_bytes
    without, given = (
        compile_graph(graph, place={"dtcm": arena_bytes + 8} | more).placement.summary()
        for more in ({}, {"sdram": 100 * K})
    )
    assert "BOARD_SDRAM" not in without
    assert without["BOARD_FLASH"]["weights"] == given["BOARD_SDRAM"]["weights"]


def test_itcm_keeps_room_for_long_branches_to_flash(monkeypatch):
    """Every layer's function is in ITCM, and each calls a kernel in flash."""
    builder = GraphBuilder(0)
    x = builder.input((1, 8))
    for width in range(9, 69):
        x = builder.dense(x, width)
        x.quantization = builder.inputs[0].quantization
    graph = builder.graph()

    def crowded(items, board, kept, *others):
        layers = [item for item in items if item.name.startswith(".text.layer")]
        found = place_on_board(items, board, kept, *others)
        regions = found.regions | {item: Region.FLASH for item in items if item.kind is Kind.CODE}
        placement = Placement(regions | dict.fromkeys(layers, Region.ITCM), found.split)
        spare.append((kept[Region.ITCM], placement.bytes_in(Region.ITCM)))
        return placement

    spare = []
    monkeypatch.setattr(build, "place_on_board", crowded)
    firmware = c_firmware(SUM + "int main(void) { print_number(answer()); }", graph)
    kept, placed = spare[-1]
    assert placed + 512 < firmware.memory["SRAM_ITC"] <= placed + kept


@pytest.mark.parametrize(("side", "region"), [(160, "SRAM_DTC"), (200, "SRAM_OC"), (256, "BOARD_SDRAM")])
def test_a_large_arena_runs_where_it_is_placed(side, region):
    builder = GraphBuilder(0)
    builder.pool(builder.input((1, side, side, 16)), kernel=(8, 8), stride=(8, 8))
    graph = builder.graph()
    firmware = c_firmware(SUM + "int main(void) { print_number(answer()); }", graph)
    assert firmware.memory[region] >= side * side * 16
    assert printed_numbers(firmware, 1, timed=False) == [expected_sum(graph)]


def test_the_applications_sections_take_no_room_that_was_planned_for_the_model():
    """Whatever its files and sections are called, and however they are aligned."""
    graph = dense_graph(64, 64)
    main = SUM + "uint32_t extra(void);\nint main(void) { print_number(answer() + extra()); }"
    alone = c_firmware(main + "uint32_t extra(void) { return 0; }", graph)
    weights = max(
        (item for item in alone.placement.regions if item.kind is Kind.WEIGHTS), key=lambda x: x.size
    )
    extra = f"""
    __attribute__((section("{weights.name}"))) const char table[700 * 1024] = {{1}};
    __attribute__((aligned(1024))) volatile char flag, other;
    unsigned extra(void) {{ return table[flag + other]; }}
    """
    firmware = c_firmware(main, graph, more={"model_extra.c": extra})
    assert printed_numbers(firmware, 1, timed=False) == [expected_sum(graph) + 1]
    assert firmware.placement.copied_bytes == alone.placement.copied_bytes
    assert 1024 < firmware.memory["SRAM_OC"] <= firmware.placement.bytes_in(Region.OCRAM)


def test_a_small_constant_of_the_model_leaves_those_of_start_up_in_flash():
    builder = GraphBuilder(0)
    builder.binary("SQUARED_DIFFERENCE", builder.input((1, 4, 32)), builder.constant((32,)))
    graph = builder.graph()
    firmware = c_firmware(SUM + "int main(void) { print_number(answer()); }", graph)
    assert any(item.name == ".rodata.cst32" for item in firmware.placement.regions)
    assert printed_numbers(firmware, 1, timed=False) == [expected_sum(graph)]


# A project whose start-up neither copies nor clears the fast sections. As in the SDK's script for SDRAM
# projects, its code for ITCM is stored in flash, and its data for DTCM has no load address.
PROJECT = """
ENTRY(Reset_Handler)
MEMORY
{
    flash : ORIGIN = 0x60000000, LENGTH = 256K
    itcm : ORIGIN = 0x20, LENGTH = 128K
    dtcm : ORIGIN = 0x20000000, LENGTH = 128K
    ocram : ORIGIN = 0x20200000, LENGTH = 256K
    sdram : ORIGIN = 0x80000000, LENGTH = 256K
}
SECTIONS
{
    .text : { *(.text.Reset_Handler) *(.text*) *(.rodata*) } > flash
    .itcm : AT(ADDR(.text) + SIZEOF(.text)) { *(CodeQuickAccess) *(.bss.$SRAM_ITC) } > itcm
    .dtcm : { *(DataQuickAccess) *(.bss.$SRAM_DTC) } > dtcm
    .ocram : { *(.bss.$SRAM_OC) } > ocram
    .bss : { *(.bss*) } > sdram
    /DISCARD/ : { *(.ARM.exidx*) }
}
"""
BUDGETS = {"itcm": 32 * K, "dtcm": 2 * K, "ocram": 8 * K}
GCC = [
    "arm-none-eabi-gcc",
    "-mcpu=cortex-m7",
    "-mthumb",
    "-mfloat-abi=hard",
    "-mfpu=fpv5-d16",
    "-ffunction-sections",
]


@pytest.mark.parametrize(
    "flags", ["clang -O2", "gcc -O2 -D__MCUXPRESSO", "gcc -O0", "gcc -Os -DMODEL_PORTABLE"]
)
def test_compile_fills_its_own_sections(tmp_path, flags):
    graph = conv_graph()
    model = compile_graph(graph, place=BUDGETS)
    files = model.files | {
        "main.c": f'#include "model.h"\n{SUM}int Reset_Handler(void) {{ return answer(); }}'
    }
    workspace = Workspace(tmp_path)
    compiler, *options = flags.split()
    options += ["-Wall", "-Wextra", "-Werror", "-std=c99"]
    if compiler == "clang":
        elf = workspace.link(workspace.compile(files, options), PROJECT)
    else:
        need_program(GCC[0])
        workspace.add(files | {"link.ld": PROJECT})
        sources = [name for name in files if name.endswith((".c", ".S"))]
        command = [
            *GCC,
            *options,
            *sources,
            "-nostartfiles",
            "-T",
            "link.ld",
            "-Wl,--gc-sections",
            "-o",
            "a.elf",
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
        elf = (tmp_path / "a.elf").read_bytes()

    assert [section.name for section in sections(elf) if not section.is_zeros] == [".text"]
    sizes = {section.name: section.size for section in sections(elf)}
    assert all(0 < sizes[f".{name}"] <= BUDGETS[name] for name in BUDGETS if "PORTABLE" not in flags)
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M7)
    for start in (0, 0x20000000, 0x20200000, 0x60000000, 0x80000000):
        cpu.mem_map(start, 256 * K)
        cpu.mem_write(start, bytes([0xA5 * (start != 0x80000000)]) * 256 * K)
    cpu.mem_write(0x60000000, flatten(elf, 0x60000000))
    in_itcm = []
    cpu.hook_add(unicorn.UC_HOOK_BLOCK, lambda *_: in_itcm.append(1), begin=0, end=32 * K)
    cpu.reg_write(arm_const.UC_ARM_REG_SP, 0x80040000)
    cpu.reg_write(arm_const.UC_ARM_REG_LR, 0x6003F001)
    cpu.emu_start(0x60000001, 0x6003F000)
    assert cpu.reg_read(arm_const.UC_ARM_REG_R0) == expected_sum(graph)
    assert bool(in_itcm) == ("PORTABLE" not in flags)


def test_budgets_on_the_command_line(edgesmith, tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_tflite(conv_graph()))
    done = edgesmith(
        "compile", "m.tflite", "-o", "c", "--place", "ITCM=32K, SRAM_DTC=65,536", "--json", cwd=tmp_path
    )
    result = json.loads(done.stdout)
    assert set(result["placement"]) == {"SRAM_ITC", "SRAM_DTC"}
    assert result["ram_bytes"] > result["arena_bytes"] + result["placement"]["SRAM_DTC"]["weights"]
    assert (
        "itcm=32K"
        in edgesmith("compile", "m.tflite", "-o", "d", "--place", "dtcm", status=2, cwd=tmp_path).stderr
    )
    with pytest.raises(EdgesmithError, match="not a region"):
        compile_graph(conv_graph(), place={"sram": 1})
    with pytest.raises(EdgesmithError, match="fit none of the budgets"):
        compile_graph(conv_graph(), place={"dtcm": 8, "sdram": 8})
