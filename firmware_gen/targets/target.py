"""What a model is compiled for."""

from dataclasses import dataclass

from .chip import Chip, load_chip
from .cores import core_named
from .pipeline import Core


@dataclass(frozen=True)
class Target:
    """The core's rules order the instructions and price the kernels. The chip's caches shape the plan."""

    core: Core
    chip: Chip
    weights_in_tcm: bool = False  # placement has room for all of them, so reading them again costs nothing
    spare_flash_bytes: int | None = None  # that faster variants may add; by default a modest amount
    is_portable: bool = False  # only the kernels' C will be built, so none is assembled


def target_for(cpu: str | None = None, chip: Chip | None = None) -> Target:
    """By default the i.MX RT1062, and the core that the chip has."""
    chip = chip or load_chip()
    return Target(core_named(cpu or chip.core), chip)
