"""The virtual board is strict where silicon is."""

import os
import re
import time
from pathlib import Path
from unittest import mock

import pytest
from edgesmith.firmware_gen.elf import sections
from edgesmith.firmware_gen.targets import system_registers as arm
from edgesmith.firmware_gen.targets.imxrt import registers as reg
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.virtual.server import attend, serve_board
from support.firmware import c_firmware, read_line

MISTAKES = {
    "WORD_AT(0x30000000) = 1;": "HardFault .* cfsr=0x00000082 address=0x30000000",
    "MPU_CTRL = 0; WORD_AT(0x30000004);": "HardFault .* cfsr=0x00008200 address=0x30000004",
    "MPU_CTRL = 0; WORD_AT(0x80000000);": "HardFault .* address=0x80000000",  # SDRAM that is not set up
    "MPU_CTRL = 0; WORD_AT(0x20020000);": "HardFault .* address=0x20020000",  # past the DTCM's banks
    "WORD_AT(0x60010000) = 0;": "HardFault .* address=0x60010000",
    "((void (*)(void))0x10000001)();": "HardFault pc=0x10000000 .* cfsr=0x00000001",
    "((void (*)(void))0x60002400)();": "HardFault .* cfsr=0x00020000",
    "__builtin_trap();": "HardFault .* cfsr=0x00010000",
    "recurse(1 << 20);": "StackOverflow",
    "CPACR = 0; BARRIER(); real = real * 3;": "HardFault .* cfsr=0x00080000",
    "CONSOLE_GATE = 0; board_put_byte(1);": "virtual board: LPUART1 was used with its clock gated",
    "WORD_AT(0x401F80EC) = 5; board_put_byte(1);": "virtual board: GPIO_AD_B0_12 is not set up",
    "WORD_AT(0x401F80F0) = 5; board_get_byte();": "virtual board: GPIO_AD_B0_13 is not set up",
    "UART_CTRL = 0; UART_DATA = 1;": "virtual board: .* transmitter was off",
    "UART_BAUD = 13;": "virtual board: .* changed while it was enabled",
    "send_on_lpuart6();": "virtual board: LPUART6 was used",
    "SET(DCDC_REG3, TRG, 14);": "virtual board: 600 MHz needs 1250 mV",
    "SET(PLL_ARM, DIV_SELECT, 90);": "virtual board: PLL_ARM was changed while",
    "WORD_AT(WDOG1_WMCR_ADDRESS) = 0;": "virtual board: WDOG1 takes only 16-bit",
    '__asm__("ldrd r0, r1, [%0]" :: "r"(0x20001002) : "r0", "r1"); later();': ".* not word-aligned",
}
SOURCE = """
volatile float real = 1;
__attribute__((noinline)) int recurse(int depth)
{
    volatile int kept = depth;
    return depth ? recurse(depth - 1) + kept : 0;
}
void send_on_lpuart6(void)
{
    WORD_AT(0x400FC074) |= 3 << 6;
    WORD_AT(0x40198010) = 0x0F00000D;
    WORD_AT(0x40198018) = 1 << 19;
    WORD_AT(0x4019801C) = 1;
}
__attribute__((noinline)) void later(void) { board_cycles(); }
%s
int main(void)
{
    void (*const cases[])(void) = {%s};
    int byte;
    board_print("ready\\n");
    while ((byte = board_get_byte()) < 0) {}
    if (byte == 'R') AIRCR = 0x05FA0004;
    if (byte == 'B') {
        board_print("busy\\n");
        for (volatile int i = 0; i < 400000; i++) {}
        for (int polls = 0; polls < 20; polls++)
            if ((byte = board_get_byte()) >= 0) board_put_byte(byte);
        board_print("\\n");
    }
    if (byte == 'S') for (;;) real++;
    if (byte >= 'a') cases[byte - 'a']();
    return 0;
}
"""


@pytest.fixture(scope="module")
def mistaken():
    cases = "\n".join(f"void case{n}(void) {{ {code} }}" for n, code in enumerate(MISTAKES))
    return c_firmware(SOURCE % (cases, ", ".join(f"case{n}" for n in range(len(MISTAKES)))))


@pytest.fixture
def ready(mistaken):
    with serve_board(mistaken.binary) as (name, board), open_port(name) as port:
        read_line(port, "ready")
        yield board, port


@pytest.mark.parametrize("code", MISTAKES, ids=lambda code: code[:30])
def test_a_mistake_is_reported(ready, code):
    board, port = ready
    port.write(bytes([ord("a") + list(MISTAKES).index(code)]))
    assert re.match(f"FAULT: {MISTAKES[code]}", read_line(port))
    assert len(board.faults) == 1


def test_a_fault_names_its_instruction(ready, mistaken):
    board, port = ready
    port.write(b"a")
    pc = int(re.search("pc=(\\w+)", read_line(port))[1], 16)
    assert any(
        part.is_code and part.address <= pc < part.address + part.size for part in sections(mistaken.elf)
    )
    assert board.machine.memory.read(pc, 2)[1] >> 3 == 0b01100  # STR


def test_start_up_leaves_the_chip_as_documented(ready):
    chip = ready[0].machine.peripherals
    assert chip.core_hz == 600e6
    assert chip.read(reg.PLL_ARM.address) == 0x80002064
    assert chip.field(reg.DCDC_REG3, "TRG") == 0x13
    on = [(arm.CCR, "IC"), (arm.CCR, "DC"), (arm.MPU_CTRL, "ENABLE"), (arm.DWT_CTRL, "CYCCNTENA")]
    off = [(reg.RTWDOG_CS, "EN"), (reg.WDOG1_WMCR, "PDE"), (reg.WDOG2_WMCR, "PDE")]
    assert all(ready[0].machine.core.system.field(*flag) for flag in on)
    assert not any(chip.field(*flag) for flag in off)
    assert ready[0].machine.memory.mpu.attributes[:7] == [
        *(0x1000003F, 0x030B0021, 0x030B0021, 0x030BC027, 0x1310002B, 0x13100027, 0x060B002D)
    ]


def test_a_busy_core_overruns_its_receiver(ready):
    _, port = ready
    port.write(b"B0123456789")
    assert [read_line(port), read_line(port)] == ["busy", "0123"]


def test_resets(ready):
    board, port = ready
    port.write(b"R")
    assert read_line(port) == "ready"
    port.write(b"S")  # a loop that touches no register
    time.sleep(0.05)
    board.reset()
    assert read_line(port) == "ready"


def test_the_board_stays_on_with_an_input_that_cannot_be_read(monkeypatch):
    board, is_on = mock.Mock(), mock.PropertyMock(return_value=False)
    type(board).is_on = is_on
    with Path(os.devnull).open("w", encoding="ascii") as write_only:
        monkeypatch.setattr("sys.stdin", write_only)  # as nohup leaves it
        attend(board)
    assert is_on.called


@pytest.mark.parametrize("timed", [True, False])
def test_the_fpu_before_it_is_enabled(mistaken, timed):
    image = bytearray(mistaken.binary)
    reset_handler = int.from_bytes(image[0x2004:0x2008], "little") - 0x60000001
    image[reset_handler : reset_handler + 4] = bytes.fromhex("30ee000a")  # vadd.f32
    with serve_board(bytes(image), timed=timed) as (name, board), open_port(name) as port:
        assert "cfsr=0x00080000" in read_line(port)
    assert "the FPU was used before it was enabled" in board.faults[0]
