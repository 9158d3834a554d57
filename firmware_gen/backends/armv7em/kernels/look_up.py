"""A table of bytes, applied to whole words."""

from ..asm.routine import Routine


def look_up_routine(words: int) -> Routine:
    """(bytes, table, out)"""
    code = Routine("look_up", unroll_budget=96)
    source, table, out = code.source("in"), code.source("table"), code.target("out")
    with code.repeat(words):
        word, *others = [code.do("look_up", table, code.do("ldrb", source, n=lane)) for lane in range(4)]
        for lane, entry in enumerate(others, 1):
            word = code.do("orr_lsl", word, entry, n=8 * lane)
        code.store("str", word, out)
        code.advance(source, 4)
        code.advance(out, 4)
    return code
