"""From a rewritten graph to a program: try its fused forms, and plan again once sizes are known."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from ..convert.graph.ir import Graph, Op
from .layer import Variant
from .memory.planner import Planner
from .passes.neighbours import fuse_additions, fuse_quantization, is_faster
from .passes.points import repeat_point_layers
from .program import FRAME_BYTES, Program, state_sizes
from .targets.target import Target

MOST_PLANS = 6  # that are assembled to learn the size of their code

Offers = Callable[[Op, Target], list[Variant]]


def planning(graph: Graph, target: Target, variants: Offers) -> Callable[[int | None], Program]:
    """The program for any limit on RAM, or for none. Each operator's variants are made once."""
    options = cache(lambda op: variants(op, target))
    return partial(_planned, _equal_graphs(graph, options), options, target)


def _planned(
    graphs: list[Graph], options: Callable[[Op], list[Variant]], target: Target, ram: int | None
) -> Program:
    """Code is measured only once it is assembled, so a plan that crowds its cache is made again."""
    planner = Planner(graphs, options, target, has_ram_limit=ram is not None)
    fixed_bytes = FRAME_BYTES + sum(state_sizes(graphs[0]).values())
    for _ in range(MOST_PLANS - 1):
        program = _within_ram(planner, ram, fixed_bytes)
        is_news = planner.note_code(program.code_sizes())
        if not is_news or not any(group.refetched_code_bytes(target) for group in program.plan.groups):
            return program
    return _within_ram(planner, ram, fixed_bytes)


def _equal_graphs(graph: Graph, options: Callable[[Op], list[Variant]]) -> list[Graph]:
    """A fused ADD never takes more RAM. A fused QUANTIZE can, so the planner gets both."""

    def pays(fused: Op, parts: Sequence[Op]) -> bool:
        return is_faster(options(fused), [options(part) for part in parts])

    graphs = [fuse_additions(each, pays) for each in (graph, repeat_point_layers(graph)) if each]
    quantizing = fuse_quantization(graphs[0], pays)
    return graphs if quantizing is graphs[0] else [*graphs, quantizing]


def _within_ram(planner: Planner, ram: int | None, fixed_bytes: int) -> Program:
    """If none fits `ram`, the smallest."""
    if ram is None:
        return Program(planner.best_trade(fixed_bytes))
    while True:  # the stack is known only once the layers are built
        program = Program(planner.fastest_within(ram - fixed_bytes))
        is_smallest = ram <= fixed_bytes
        if is_smallest or program.ram_bytes <= ram or program.ram_bytes - program.arena_bytes <= fixed_bytes:
            return program
        fixed_bytes = program.ram_bytes - program.arena_bytes
