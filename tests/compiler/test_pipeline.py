"""Each rule of each core has a loop here whose cycles change when the rule is broken."""

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.firmware_gen.targets.cores import core_named
from edgesmith.host_tools.virtual.timing.core import CoreCycles
from edgesmith.host_tools.virtual.timing.decode import decode
from elftools.elf.elffile import ELFFile
from support.machine import CLANG, build

COPIES = 24
# A loop's body, and its cycles when it runs again and again.
M7 = {
    "add r2, r2, r1; add r3, r3, r1": 1,
    "mla r2, r1, r1, r2; mla r3, r1, r1, r3": 2,  # one multiply a cycle
    "smlad r2, r1, r1, r2; ldr r3, [r0]": 1,  # which chains on its accumulator, beside a load
    "mul r2, r1, r1; nop; nop; nop": 2,
    "mul r2, r2, r1": 2,
    "mul r2, r1, r1; str r3, [r0]": 2,  # but not beside a store
    "str r2, [r0]; str r3, [r0, #4]": 2,
    "sxtb16 r2, r1; sxtb16 r3, r1": 2,
    "sxtb16 r2, r1; nop": 1,
    "udiv r4, r1, r1; nop; sxtb16 r2, r1": 9,  # SIMD cannot have the second slot
    "udiv r4, r1, r1; sxtb16 r2, r1; nop": 8,
    "ldr r2, [r0]; ldr r3, [r0, #4]": 1,
    "ldr r2, [r0]; ldr r3, [r0, #8]": 2,  # one bank
    "ldr r2, [r0]; ldr r3, [r1]": 1.5,  # half of the time
    "ldr r2, [r0]; eor r0, r2, r1": 3,  # an address is needed early, and a logical result is late
    "ldr r0, [r0]": 2,
    "udiv r4, r1, r1; ldr r2, [r0]; mul r3, r2, r2": 10,  # so is a loaded factor
    "udiv r4, r1, r1; ldrb r2, [r0]; eor r3, r2, r2": 10,
    "eor r2, r1, r2, lsl #1": 2,
    "udiv r4, r1, r1; add r2, r2, r1; eor r3, r1, r2, lsl #1": 9,  # the early ALU
    "add r2, r2, r1; eor r3, r2, r3": 1,
    "eor r2, r1, r1, lsl #1; eor r3, r1, r1, lsl #2": 2,  # one shifter
    "ssat r2, #8, r2": 3,
    "bfi r2, r3, #8, #8; eor r3, r2, r1": 3,
    "uxtb r2, r2, ror #8": 1,
    "strb r2, [r0]": 4,
    "strb r2, [r0]; strb r2, [r0, #4]": 4,
    "udiv r4, r1, r1; strb r2, [r0]; strb r2, [r0]; strb r2, [r0]; strb r2, [r0]; udiv r4, r1, r1": 18,
    "str r2, [r0]; ldr r2, [r0]": 4,
    "ldm r0, {r1-r4}; nop": 3,
    "vadd.f32 s0, s0, s1": 3,
    "vmul.f32 s0, s1, s1; vldr s2, [r0]": 1,
    "vfma.f32 s0, s1, s1": 3,
    "vfma.f32 s0, s1, s1; vmul.f32 s1, s0, s0": 8,
    "vfma.f32 s0, s3, s3; vldr s4, [r0]; vfma.f32 s1, s3, s3; vldr s5, [r0]": 4,
    "vfma.f32 s0, s3, s3; vldr s4, [r0]; vldr s5, [r0, #4]; vldr s6, [r0]; vldr s7, [r0, #4]": 5,
    "vmov s0, s1, r2, r3; nop": 2,
    "udiv r4, r1, r1; vmov s0, s1, r2, r3; vmul.f32 s2, s1, s1": 11,
    "vdiv.f32 s0, s1, s1": 15,
}
M4 = {
    "add r2, r2, r1; add r3, r3, r1": 2,
    "mul r2, r2, r1": 1,
    "ldr r2, [r0]; nop; ldr r3, [r0]; nop": 6,
    "ldr r2, [r0]; ldr r3, [r0]; nop; nop": 5,
    "ldm r0, {r1-r4}; nop": 6,
}
M33 = {
    "ldr r2, [r0]; nop; ldr r3, [r0]; nop": 4,
    "ldr r2, [r0]; add r3, r2, r2": 3,
    "mul r2, r2, r1": 2,
    "smlad r2, r1, r1, r2": 1,
}
LOOPS = {"m7": M7, "m4": M4, "m33": M33}


@pytest.fixture(scope="module")
def machine_code(tmp_path_factory):
    bodies = list(dict.fromkeys([*M7, *M4, *M33, "pop {pc}", "pop {r4}"]))
    folder = tmp_path_factory.mktemp("loops")
    source = "".join(f".section .loop{n}\n{body}\n" for n, body in enumerate(bodies))
    (folder / "loops.s").write_text(f".syntax unified\n.thumb\n{source}", encoding="utf-8")
    with build([], folder, [*CLANG, "-r", "-w", "loops.s"], "loops.o").open("rb") as stream:
        elf = ELFFile(stream)
        return {body: elf.get_section_by_name(f".loop{n}").data() for n, body in enumerate(bodies)}


def cycles_a_turn(core, code):
    clock = CoreCycles(core)
    clock.add(0, len(code), [instruction for _, instruction in decode(code, 0)])
    return sum(clock.issue_cycles(0, np.zeros(1, np.int64))[1])


@pytest.mark.parametrize("name", LOOPS)
def test_each_rule(name, machine_code):
    core = core_named(name)
    counted = {
        body: (cycles_a_turn(core, machine_code[body] * COPIES) - core.taken_branch_cycles) / COPIES
        for body in LOOPS[name]
    }
    assert counted == pytest.approx(LOOPS[name], abs=0.1)


@pytest.mark.parametrize(("name", "jump", "returns"), [("m7", 0, 6), ("m4", 2, 0), ("m33", 1, 0)])
def test_jumps(name, jump, returns, machine_code):
    plain, returning = (cycles_a_turn(core_named(name), machine_code[b]) for b in ("pop {r4}", "pop {pc}"))
    assert (plain, returning) == (1 + jump, 1 + jump + returns)


def test_a_core_is_named_as_compilers_name_it():
    assert core_named("Cortex_M4") is core_named("cortex-m4")
    with pytest.raises(EdgesmithError, match="cortex-m55"):
        core_named("cortex-m55")
