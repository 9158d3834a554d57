"""The compiler's pipeline, from a graph to C files."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..common.console import progress
from ..common.errors import EdgesmithError
from ..common.files import is_users_file, protect_users_file, refuse_overwrite, write_files
from ..common.preprocessing import Preprocessing
from ..convert.describing import Labels
from ..convert.graph.checking import check_graph
from ..convert.graph.departures import Departure, find_departures
from ..convert.graph.ir import Graph, Op
from ..convert.graph.operators.fused import CHAINS, ROUTING
from ..convert.loading import load_graph
from ..tasks.options import TaskOptions
from ..tasks.task import Task
from . import operators
from .application.server import with_server
from .backends.armv7em import offers
from .budgets import fitted_program
from .control_flow import control_variants
from .costs import BufferUse, LayerCost, buffer_uses, layer_costs
from .eiq.sdk import sdk_files
from .emit import Interface, emit
from .layer import Variant, round_up
from .lowering import c_variants
from .passes.addressing import fuse_padding, read_unsigned, skip_flattening
from .passes.channels import remove_idle_channels
from .passes.order import hoist_shortcuts
from .passes.points import share_global_features
from .passes.routing import fuse_routing
from .passes.shuffles import pick_channels
from .passes.state import keep_windows
from .placement import Placement, check_budgets, dtcm_budget, place_in_project, spread_in_project
from .planning import planning
from .program import Program
from .projects.arduino import ARDUINO, TEENSY
from .projects.packaging import compile_project, without_edited_examples
from .projects.project import Project
from .projects.zephyr import ZEPHYR
from .targets.board import DEFAULT_BOARD, load_board
from .targets.target import Target, target_for
from .task_code import TASK_FILES, task_declarations, task_parts, task_sources

PASSES: tuple[Callable[[Graph], Graph], ...] = (
    remove_idle_channels,
    pick_channels,
    partial(fuse_padding, is_taken=offers.takes),
    skip_flattening,
    partial(share_global_features, is_taken=offers.takes),
    partial(read_unsigned, is_taken=offers.takes),
    hoist_shortcuts,
)
OPTIONAL_FILES = (*TASK_FILES, "_eiq.c", "_eiq.h", ".cmake", "_server.c", "_server.h", "_mcuxpresso.h")


@dataclass(frozen=True)
class CompiledModel:
    name: str
    graph: Graph  # as it was given
    program: Program = field(repr=False)
    files: dict[str, str] = field(repr=False)
    placement: Placement | None = field(default=None, repr=False)
    limits: tuple[object, ...] = ()  # on a firmware's placement, which is chosen after the C is compiled
    answer_bytes: int = 0  # of the self-test
    departures: tuple[Departure, ...] = ()  # layers whose bits are not tflite-micro's

    @property
    def ram_bytes(self) -> int:
        """Static data and the worst-case stack, and whatever placement copies to RAM."""
        return self.program.ram_bytes + (self.placement.copied_bytes if self.placement else 0)

    @property
    def flash_bytes(self) -> int:
        """Constants, and an estimate of the code."""
        return self.program.flash_bytes + self.answer_bytes

    @property
    def cycles(self) -> int:
        """An estimate for one inference, on memory with no wait states."""
        return sum(variant.cycles for variant in self.program.plan.layers)

    @property
    def stack_bytes(self) -> int:
        return self.program.stack_bytes

    @property
    def crowded_code_bytes(self) -> int:
        """The most code that runs again and again from flash, if that outgrows the instruction cache."""
        hot = self.program.hot_code_bytes(placed=self.placement.in_ram() if self.placement else ())
        return hot if hot > self.program.plan.target.chip.instruction_cache.size else 0

    @property
    def layers(self) -> list[LayerCost]:
        """In the order of the indices that model_profile_layer() gets."""
        return layer_costs(self.graph, self.program)

    @property
    def buffers(self) -> list[BufferUse]:
        return buffer_uses(self.program.plan)


def compile_model(
    model: str | Path,
    output: str | Path,
    *,
    name: str = "model",
    cpu: str | None = None,
    board: str | Path | None = None,
    ram: int | None = None,
    flash: int | None = None,
    external_arena: bool = False,
    selftest: bool = False,
    place: Mapping[str, int] | None = None,
    sdk: bool = False,
    server: bool = False,
    arduino: bool = False,
    zephyr: bool = False,
    calibration: str | Path | None = None,
    preprocessing: Preprocessing | None = None,
    labels: Labels | None = None,
    task: TaskOptions | str | None = None,
    force: bool = False,
) -> CompiledModel:
    """Write a model as C into the folder `output`.

    `server` adds the protocol's server. An `arduino` library and a `zephyr` module always have it.
    """
    output, project = Path(output), _project(sdk, arduino, zephyr)
    sources = output / "src" if project else output
    if output.exists() and not output.is_dir():
        raise EdgesmithError(f"{output} is a file.", "Name a folder for the generated code.")
    for suffix in (".h", ".c", *([".cmake"] if sdk else [])):  # the other names depend on the model
        protect_users_file(sources / f"{name}{suffix}", force)
    if project and board is None and cpu is None:
        board = TEENSY if arduino else DEFAULT_BOARD
    spec = None if board is None else load_board(board)
    target = target_for(cpu, spec and spec.chip)
    if place and spec:
        check_budgets(place, spec)
    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels)
    options = {"ram": ram, "flash": flash, "external_arena": external_arena, "selftest": selftest}
    compile_with = partial(compile_graph, graph, name, **options)
    with progress("Compiling"):
        if project:
            has_sections = spec and (zephyr or spec.teensy_mcu)
            compiled = compile_project(project, compile_with, target, spec if has_sections else None, place)
        else:
            compiled = compile_with(target=target, place=place)
    files = with_server(compiled) if server and not project else compiled.files
    if sdk:
        files = sdk_files(graph, name, files)
    if project and not force:
        files = without_edited_examples(project, files, output)
    compiled = replace(compiled, files=files)
    for file in files:
        refuse_overwrite(output / file, [model, calibration])
        protect_users_file(output / file, force)
    write_files({output / file: text for file, text in files.items()})
    for suffix in OPTIONAL_FILES:  # one left by an earlier model would be built with this one
        stale = sources / f"{name}{suffix}"
        is_current = stale.relative_to(output).as_posix() in files
        if not is_current and stale.is_file() and not is_users_file(stale):
            stale.unlink()
    return compiled


def _project(sdk: bool, arduino: bool, zephyr: bool) -> Project | None:
    if sdk + arduino + zephyr > 1:
        raise EdgesmithError("--sdk, --arduino and --zephyr are for different projects.", "Give one of them.")
    return ARDUINO if arduino else ZEPHYR if zephyr else None


def compile_graph(
    graph: Graph,
    name: str = "model",
    *,
    target: Target | None = None,
    ram: int | None = None,
    flash: int | None = None,
    external_arena: bool = False,
    selftest: bool = False,
    place: Mapping[str, int] | None = None,
    program: Program | None = None,
    links_code: bool = False,
) -> CompiledModel:
    """`ram` bounds static data and stack, and `flash` code and constants. `place` has budgets by region.

    `program` is a plan of this graph that the caller has chosen already.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", name):
        raise EdgesmithError(
            f"{name!r} cannot start the names in C.",
            "Give a name of up to 31 letters, digits and underscores that starts with a letter.",
        )
    checked = check_graph(graph)
    if program is None:
        target = target or target_for()
        dtcm = 0 if external_arena else dtcm_budget(place or {}, target.chip)
        program = fitted_program(partial(plan_program, checked), target, ram, flash, dtcm)
    if place and not external_arena:
        program = spread_in_project(program, place)
    chip = program.plan.target.chip
    placement = place_in_project(program, place, external_arena, chip, links_code) if place else None
    parts = task_parts(Task.of(graph), name)
    interface = Interface(
        name, external_arena, graph if selftest else None, task_declarations(parts), placement
    )
    files = emit(program, interface) | task_sources(parts, name, f"{name}.h")
    answer_bytes = sum(round_up(tensor.nbytes) for tensor in graph.outputs) if selftest else 0
    departures = tuple(find_departures(checked))
    return CompiledModel(
        name, graph, program, files, placement, answer_bytes=answer_bytes, departures=departures
    )


def optimise(graph: Graph) -> Graph:
    """Refuse what is not supported, then rewrite the rest."""
    return keep_windows(fuse_routing(_rewritten(graph)))


def variants(op: Op, target: Target) -> list[Variant]:
    """The ways to run an operator: the back end's kernels, or else its lowering to C."""
    if op.subgraphs:
        return control_variants(op, partial(plan_program, target=target))
    if op.form in CHAINS:  # without a kernel, its parts stay apart
        return offers.variants(op, target)
    return offers.variants(op, target) or c_variants(op, target)


def plan_program(graph: Graph, ram: int | None = None, target: Target | None = None) -> Program:
    program = nearest_program(graph, ram, target)
    if ram is not None and program.ram_bytes > ram:
        raise EdgesmithError(
            f"{graph.name} needs at least {program.ram_bytes:,} bytes of RAM, and {ram:,} are allowed.",
            f"Pass --ram {program.ram_bytes}, or shrink the model's input or its widest layers.",
        )
    return program


def nearest_program(graph: Graph, ram: int | None, target: Target | None = None) -> Program:
    """The fastest within `ram`, or else the smallest."""
    return nearest_programs(graph, target or target_for())(ram)


def nearest_programs(graph: Graph, target: Target) -> Callable[[int | None], Program]:
    """`nearest_program` for any amount of RAM. The passes run once, and so does each layer's search."""
    plan = planning(optimise(graph), target, variants)

    def nearest(ram: int | None) -> Program:
        program = plan(ram)
        if ram is None or program.ram_bytes <= ram:
            return program
        if program.starts or any(op.kind == ROUTING for op in program.graph.ops):
            # Rings take room, and with few capsules a round's scratch is more than the tensors that it saves.
            plain = planning(keep_windows(_rewritten(graph), ring_bytes=0), target, variants)(ram)
            return min(program, plain, key=lambda each: each.ram_bytes)
        return program

    return nearest


def _rewritten(graph: Graph) -> Graph:
    graph = operators.prepare(graph)
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
