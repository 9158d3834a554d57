"""A load under a condition that is the first to touch its page must leave the next instructions alone."""

import pytest
from edgesmith.host_tools.virtual.server import virtual_port
from support.firmware import c_firmware, read_line

SOURCE = r"""
int main(void)
{
    int count = 0;
    __asm__ volatile(
        "cmp %0, %0\n ite eq\n ldreq r1, [%1]\n movne r1, r1\n b 1f\n"
        "1: add %0, #1\n add %0, #1\n add %0, #1\n"
        : "+r"(count) : "r"(0x20240000) : "r1", "cc");
    board_print(count == 3 ? "all ran\n" : "some were skipped\n");
    for (;;) board_get_byte();
}
"""


@pytest.mark.parametrize("timed", [True, False])
def test_instructions_after_the_block_all_run(timed):
    with virtual_port(c_firmware(SOURCE).binary, timed=timed) as port:
        assert "all ran" in read_line(port)
