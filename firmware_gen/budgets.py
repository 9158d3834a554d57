"""Spend the flash and the TCM that the user allows on speed."""

from collections.abc import Callable
from dataclasses import replace

from ..common.errors import EdgesmithError
from .program import Program
from .targets.target import Target


def fitted_program(
    plan: Callable[[int | None, Target], Program],
    target: Target,
    ram: int | None,
    flash: int | None,
    dtcm: int,
) -> Program:
    """`plan` gives the fastest program within so much RAM. `dtcm` is what placement may fill."""
    program = plan(ram, target)
    spare = None if flash is None else flash - _least_flash(program)
    room = dtcm - program.ram_bytes - (program.flash_bytes - program.code_bytes)
    if room > 0:  # half of what is left goes to working memory, and half to transformed weights
        target, ram = replace(target, weights_in_tcm=True), ram or program.ram_bytes + room // 2
        in_tcm = program.flash_bytes - _least_flash(program) + room // 2
        spare = in_tcm if spare is None else min(spare, in_tcm)
    while spare is not None:
        program = plan(ram, replace(target, spare_flash_bytes=max(spare, 0)))
        if flash is None or program.flash_bytes <= flash:
            break
        if spare <= 0:
            raise EdgesmithError(
                f"{program.graph.name} needs about {program.flash_bytes:,} bytes of flash, "
                f"and {flash:,} are allowed.",
                f"Pass --flash {program.flash_bytes}, or use a smaller or int8 model.",
            )
        spare = flash - _least_flash(program)  # less than before, since this one is too large
    return program


def _least_flash(program: Program) -> int:
    """About what it would take with the plainest variant of each layer."""
    return program.flash_bytes - sum(variant.extra_flash_bytes for variant in program.plan.layers)
