"""From a graph to a bootable image: compile, place, link, and add the boot header."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf, isqrt
from pathlib import Path

from ...common.errors import EdgesmithError
from ...convert.graph.ir import Graph
from ..compiler import CompiledModel, compile_graph, nearest_programs, plan_program
from ..elf import flatten, sections
from ..layer import round_up
from ..placement import Item, Kind, Placement, model_items, place_on_board, ram_spans
from ..program import Program
from ..targets.board import DEFAULT_BOARD, BoardSpec, Span, load_board
from ..targets.chip import KIB, Region
from ..targets.imxrt import soc
from ..targets.target import target_for
from ..toolchain import shipped, temporary_workspace
from .firmware import Firmware
from .linker_script import linker_script, section_items
from .start_up import start_up_for

APPLICATION_STACK_BYTES = 2048
DTCM_BESIDE_ARENA = 16 << 10  # the stack, and the application's small data
RUNTIME_BYTES = 8 * KIB  # of the compiler's library: long division, expf and the like
LONG_BRANCH_BYTES = 12  # the linker adds one to ITCM for each function in flash that is called from there
# Room for what only the linker knows: long branches to the runtime, and its data and start-up's.
KEPT_BYTES = {Region.ITCM: 512, Region.DTCM: 256, Region.OCRAM: 64, Region.SDRAM: 64}

Application = Callable[[CompiledModel], Mapping[str, str]]


class TooLittleRamError(EdgesmithError):
    """The board cannot hold the model's working memory."""


class TooLittleFlashError(EdgesmithError):
    """The board cannot hold the image."""


def build_firmware(
    graph: Graph,
    application: Application,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
    *,
    profile: bool = True,
    weights_in_flash: bool = False,
    ram_image: bool = False,
    ram: int | None = None,
    max_ram: int | None = None,
) -> Firmware:
    """`application` gives the C files that hold main(), and with `profile` model_profile_layer() too.

    A `ram_image` is for the ROM's downloader to load and run, and leaves flash alone. `ram` bounds the
    working memory. `max_ram` also counts code and weights that are copied to RAM; where the model
    cannot fit it, the build is the smallest there is.
    """
    spec = load_board(board)
    start_up = start_up_for(spec, ram_image)
    space = start_up.space
    if max_ram is None or ram is not None:
        program = plan_program(graph, ram, target_for(chip=spec.chip))
    else:
        program = _fastest_within(graph, max_ram, spec, space, weights_in_flash)
    program = program.spread(spec.chip.most_dtcm_bytes - DTCM_BESIDE_ARENA - program.state_bytes)
    model = replace(compile_graph(graph, program=program), limits=(weights_in_flash, max_ram))
    # Refuse what cannot fit before the C compiler spends time on it.
    estimate = model_items(model.program, spec.chip)
    _check_image_size(graph, spec, space, sum(item.size for item in estimate if item.kind is Kind.WEIGHTS))
    _place(program, [item for item in estimate if item.kind is Kind.DATA], spec, space)

    with temporary_workspace() as workspace:
        workspace.add(shipped("board.h"))
        flags = ["-O2", "-DMODEL_PROFILE"] if profile else ["-O2"]
        objects = workspace.compile({**model.files, **application(model)}, flags)
        of_model = [path for path in objects if path.stem in model.files]
        items = section_items(
            model.program, spec.chip, of_model, [path for path in objects if path not in of_model]
        )
        placement = _place(program, items, spec, space, weights_in_flash, max_ram)
        assert placement.split is not None
        regions = (space, *ram_spans(spec, placement.split, _lowest_ocram(spec, space)).values())

        objects += workspace.compile(start_up.sources(placement), ["-Os"])
        stored = (part.size for path in objects for part in sections(path) if not part.is_zeros)
        _check_image_size(graph, spec, space, sum(round_up(size, 8) for size in stored) + RUNTIME_BYTES)
        elf = workspace.link(objects, linker_script(placement, of_model, regions, _stack_bytes(program)))

    elf = start_up.finish(elf, placement)
    return Firmware(flatten(elf, space.start), elf, spec, model, placement, regions)


def _fastest_within(
    graph: Graph, max_ram: int, board: BoardSpec, space: Span, weights_in_flash: bool
) -> Program:
    """A smaller arena costs cycles, but leaves room for weights and code that would wait on flash."""
    nearest = nearest_programs(graph, target_for(chip=board.chip))
    least = nearest(0)
    if least.ram_bytes >= max_ram:
        return least
    largest = nearest(max_ram)
    between = nearest(isqrt(least.ram_bytes * largest.ram_bytes))

    def cycles(program: Program) -> float:
        placement = _place(program, model_items(program, board.chip), board, space, weights_in_flash, max_ram)
        return program.plan.cycles + placement.waiting_cycles(board)

    return min((least, between, largest), key=cycles)


def _stack_bytes(program: Program) -> int:
    return round_up(program.stack_bytes + APPLICATION_STACK_BYTES, 8)


def _lowest_ocram(board: BoardSpec, space: Span) -> int:
    """A RAM image keeps the downloader's part of OCRAM to itself."""
    return soc.DOWNLOAD_BASE + board.chip.rom.download_bytes if _is_ram(space) else 0


def _is_ram(space: Span) -> bool:
    return space.name != Region.FLASH


def _place(
    program: Program,
    items: Sequence[Item],
    board: BoardSpec,
    space: Span,
    weights_in_flash: bool = False,
    max_ram: int | None = None,
) -> Placement:
    if weights_in_flash:
        items = [replace(item, traffic=0) if item.kind is Kind.WEIGHTS else item for item in items]
    stack_bytes = _stack_bytes(program)
    kept = dict(KEPT_BYTES)
    kept[Region.DTCM] += stack_bytes
    kept[Region.ITCM] += LONG_BRANCH_BYTES * sum(item.kind is Kind.CODE for item in items)
    # Only an image that the ROM boots from flash moves weights to SDRAM. Those of a RAM image lie in
    # OCRAM already, and a bootloader need not run the DCD that sets SDRAM up.
    is_booted_by_rom = space.start == board.flash_span.start
    cycles = sum(variant.cycles for variant in program.plan.layers) if is_booted_by_rom else None
    copies = inf if max_ram is None else max_ram - program.ram_bytes
    placement = place_on_board(items, board, kept, _lowest_ocram(board, space), cycles, copies)
    if placement is None:
        needed = stack_bytes + sum(item.size for item in items if item.kind is Kind.DATA)
        spans = [
            span
            for split in board.chip.splits()
            for span in ram_spans(board, split, _lowest_ocram(board, space)).values()
        ]
        raise TooLittleRamError(
            f"{program.graph.name} needs {needed:,} bytes of RAM, and the largest stretch on the "
            f"{board.name} has {max(span.size for span in spans):,}.",
            "Trade time for memory with --ram, shrink the model (`adapt --max-ram`), or use more SDRAM.",
        )
    return placement


def _check_image_size(graph: Graph, board: BoardSpec, space: Span, size: int) -> None:
    if size > space.size:
        raise TooLittleFlashError(
            f"{graph.name} needs about {size:,} bytes of {'loadable RAM' if _is_ram(space) else 'flash'}, "
            f"and the {board.name} has {space.size:,}.",
            "Build it for flash, without --run-from-ram."
            if _is_ram(space)
            else "Make it int8 (`convert`) or smaller (`adapt --max-flash`), or use a board with more flash.",
        )
