"""The cycle model: its rules one at a time, then whole models."""

import time
from dataclasses import replace

import pytest
import unicorn
from edgesmith.host_tools.estimate import estimate_latency
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.virtual.server import serve_board, virtual_port
from edgesmith.host_tools.virtual.timing import cache
from support.firmware import EVK, c_firmware, conv_graph, dense_graph, printed_numbers, read_line

TURNS = 2000
DTCM, OCRAM, FLASH = 0x20008000, 0x20200000, 0x60100000
# (a loop's body, r0 at its start): cycles a turn. The loop's own two instructions take one more.
LOOPS = {
    ("add r2, r2, r1; add r3, r3, r1", DTCM): 1,
    ("smlad r2, r1, r1, r2; ldr r3, [r0]; smlad r2, r1, r1, r2; ldr r4, [r0]", DTCM): 2,
    ("ldr r2, [r0]; nop; smlad r3, r2, r2, r3; nop", DTCM): 3,  # a factor is needed a cycle early
    ("ldrb r2, [r0]; nop; add r3, r2; nop", DTCM): 3,
    ("sxtb16 r2, r1; nop; sxtb16 r3, r1; nop", DTCM): 2,
    ("ldm r0, {r1-r4}", DTCM): 2,
    ("udiv r2, r1, r0", DTCM): 7,
    ("ldr r2, [r0]; nop", DTCM + 1): 1 + 3,
    ("ldrh r2, [r0]; nop", DTCM + 2): 1,
    ("ldr r2, [r0]; nop", FLASH): 1,  # it stays in the cache
    ("ldr r2, [r0], #32; nop", FLASH): 1 + 320,
    ("ldr r2, [r0], #64; nop", FLASH): 1 + 320 + 142,
    ("ldr r2, [r0], #32; nop", OCRAM): 1 + 28,
}
LOOP = """
__attribute__((naked, section(".text.loop%d"))) void loop%d(uint32_t pointer, uint32_t turns)
{
    __asm__("push {r4, r5}; mov r5, r1; 1: %s; subs r5, #1; bne 1b; pop {r4, r5}; bx lr");
}
"""
MEASURE = "start = board_cycles(); loop%d(%d, %d); cycles = board_cycles() - start; print_number(cycles);"


def test_each_rule():
    loops = "".join(LOOP % (n, n, body) for n, (body, _) in enumerate(LOOPS))
    calls = "".join(MEASURE % (n, pointer, TURNS) for n, (_, pointer) in enumerate(LOOPS))
    # Each loop starts with the cache full of something else.
    calls = calls.replace("start =", "loop10(0x60400000, 8192); start =")
    counted = printed_numbers(
        c_firmware(f"{loops} int main(void) {{ uint32_t start, cycles; {calls} }}"), len(LOOPS)
    )
    assert dict(zip(LOOPS, (cycles / TURNS - 1 for cycles in counted), strict=True)) == pytest.approx(
        LOOPS, abs=0.9
    )


def test_an_unpredictable_branch_costs():
    source = """
    __attribute__((naked)) void loop(uint32_t bits, uint32_t turns)
    {
        __asm__("1: rors r0, r0, #1; bcc 2f; nop; 2: subs r1, #1; bne 1b; bx lr");
    }
    int main(void)
    {
        for (int i = 0; i < 2; i++) {
            const uint32_t start = board_cycles();
            loop(i ? 0x11111111 : 0, 4000);
            print_number(board_cycles() - start);
        }
    }"""
    steady, one_in_four = printed_numbers(c_firmware(source), 2)
    assert (one_in_four - steady) / 1000 == pytest.approx(8, abs=1.5)


def test_an_access_that_is_skipped_need_not_be_aligned():
    source = """int main(void) {
        __asm__ volatile("tst %0, #3; it eq; ldrdeq r0, r1, [%0]" :: "r"(0x20001002) : "r0", "r1", "cc");
        print_number(1);
        print_number(board_cycles() > 0);
    }"""
    assert printed_numbers(c_firmware(source), 2) == [1, 1]


def test_a_core_that_keeps_up_with_a_burst_loses_nothing():
    """Neither the wait for the first byte nor the work on earlier ones is time in which it did not listen."""
    source = """int main(void) {
        board_set_baud(3000000);
        print_number(0);
        for (int count = 0; count < 3000;) {
            const int byte = board_get_byte();
            count += byte >= 0;
            for (volatile int i = 0; byte == 'w' && i < 100; i++) {}
        }
        print_number(1);
    }"""
    with virtual_port(c_firmware(source).binary) as port:
        read_line(port)
        time.sleep(0.05)
        port.write((b"w" + bytes(499)) * 6)
        assert int(read_line(port), 16) == 1


def test_addresses_worked_out_from_blocks_are_those_of_a_hook_on_every_load(monkeypatch):
    source = 'int main(void) { model_init(); board_print("a\\n"); while (board_get_byte() < 0) {} %s }'
    source %= 'model_run(); board_cycles(); board_print("b\\n");'
    firmware = c_firmware(source, conv_graph(24, 16), weights_in_flash=True)
    worked_out, hooked = set(), set()
    with serve_board(firmware.binary) as (name, board), open_port(name) as port:
        read_line(port)
        stall = cache.Cache.stall
        monkeypatch.setattr(
            cache.Cache, "stall", lambda self, run: worked_out.update(run) or stall(self, run)
        )
        board.machine.cpu.hook_add(
            unicorn.UC_HOOK_MEM_READ,
            lambda _cpu, _access, address, *_: hooked.add(address >> 5 << 1),
            begin=0x60000000,
            end=0x60800000,
        )
        port.write(b"x")
        read_line(port)
    assert len(hooked) > 700
    assert len(hooked - worked_out) <= 2  # the last line of text is printed after the count


def test_weights_in_flash_cost_what_the_bus_allows():
    graph = dense_graph(512, 128)
    placed, in_flash = estimate_latency(graph), estimate_latency(graph, weights_in_flash=True)
    assert (in_flash.cycles - placed.cycles) / (512 * 128) == pytest.approx(10, rel=0.05)
    assert placed.memory["SRAM_DTC"] - in_flash.memory["SRAM_DTC"] >= 512 * 128

    half = replace(EVK, clock_mhz=300)
    assert estimate_latency(graph, half).ms == pytest.approx(2 * placed.ms, rel=0.03)
    assert estimate_latency(graph, half, weights_in_flash=True).ms - 2 * placed.ms == pytest.approx(
        in_flash.ms - placed.ms, rel=0.05
    )
