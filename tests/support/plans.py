"""Compile a graph under a plan other than the one that the planner would pick, and check any plan."""

from dataclasses import replace
from functools import cache

import numpy as np
from edgesmith.convert.graph.ir import Tensor
from edgesmith.firmware_gen.compiler import CompiledModel, compile_graph, optimise, variants
from edgesmith.firmware_gen.emit import Interface, emit
from edgesmith.firmware_gen.memory.group import Group
from edgesmith.firmware_gen.memory.planner import Plan
from edgesmith.firmware_gen.memory.storage import Storage, in_arena
from edgesmith.firmware_gen.passes.neighbours import fuse_additions, fuse_quantization
from edgesmith.firmware_gen.passes.points import repeat_point_layers
from edgesmith.firmware_gen.program import Program
from edgesmith.firmware_gen.targets.target import target_for


def compile_at_random(graph, name, seed, cpu=None):
    """Any variant of each layer, streamed with any neighbours, so that the slow ones are tested too."""
    random = np.random.default_rng(seed)
    lowered, target = optimise(graph), replace(target_for(cpu), weights_in_tcm=seed % 2 == 1)
    lowered = repeat_point_layers(lowered) or lowered
    options_of = cache(lambda op: variants(op, target))
    for fuse in (fuse_additions, fuse_quantization) if seed % 7 != 6 else ():
        lowered = fuse(lowered, lambda fused, _: bool(options_of(fused)))
    offered = [options_of(op) for op in lowered.ops]
    # Variants that cost flash are offered seldom, and so are taken when they are.
    offered = [[each for each in options if each.extra_flash_bytes] or options for options in offered]
    if name.startswith("tiles"):
        offered = [[each for each in options if each.spends_ram] or options for options in offered]
    if name.startswith("unstaged"):
        offered = [[each for each in options if not each.scratch_bytes] or options for options in offered]
    chosen = [options[random.integers(len(options))] for options in offered]
    storage, runs = Storage(lowered, chosen), []
    for variant in (variant for variant in chosen if not variant.views):
        if runs and variant.bands > 1 and runs[-1][-1].bands > 1 and random.random() < 0.8:
            runs[-1].append(variant)
        else:
            runs.append([variant])
    groups = [Group(layers, sum(map(len, runs[:index])), storage) for index, layers in enumerate(runs)]
    program = Program(Plan(lowered, groups, storage, target))
    return CompiledModel(name, graph, program, emit(program, Interface(name, external_arena=True)))


def compiled_as(graph, name, variant):
    """A graph of one layer, as that variant of it."""
    storage = Storage(graph, [variant])
    plan = Plan(graph, [Group([variant], 0, storage)], storage, target_for())
    return compile_graph(graph, name, program=Program(plan))


def addresses(plan, tensor, sweep=None, band=0):
    """Where the bytes of `tensor` that a band touches lie, and a number for each that no other byte has."""
    first = sweep.start + band * sweep.step if sweep else 0
    positions = np.arange(max(first, 0), min(first + sweep.length, tensor.nbytes) if sweep else tensor.nbytes)
    owner, offset = plan.storage.locate(tensor)
    positions = positions + offset
    return plan.offsets[owner] + positions % plan.rings.get(owner, owner.nbytes), (
        id(owner) << 16
    ) + positions


def touched(plan, layer, band):
    """(reads, writes, scratch) of one step, each a list of what `addresses` gives."""
    reads, writes = (
        [addresses(plan, tensor, sweep, band) for tensor, sweep in sweeps.items() if in_arena(tensor)]
        for sweeps in (layer.reads, layer.writes)
    )
    places = plan.offsets.get(layer, 0) + np.arange(layer.scratch_bytes)
    return reads, writes, (places, (id(layer) << 16) + places)


def steps(plan):
    return [(group.layers[index], band) for group in plan.groups for index, band in group.steps]


def assert_no_live_byte_is_lost(program):
    """Follow every byte through the run. This knows nothing of the planner's lifetimes or conflicts."""
    plan, graph = program.plan, program.graph
    holds = np.zeros(program.arena_bytes, np.int64)

    def expect(places, identities, when):
        assert np.array_equal(holds[places], identities), f"a byte was overwritten before {when}"

    for places, identities in (addresses(plan, tensor) for tensor in graph.inputs):
        assert not holds[places].any()
        holds[places] = identities
    for layer, band in steps(plan):
        reads, writes, (scratch, marks) = touched(plan, layer, band)
        if layer.keeps_scratch and band:
            expect(scratch, marks, f"{layer.op.name} came back to it")
        holds[scratch] = marks
        for read in reads:
            expect(*read, f"{layer.op.name} read it")
        for places, identities in writes:
            assert not np.isin(places, scratch).any()
            for source, (read_places, _) in zip(filter(in_arena, layer.reads), reads, strict=True):
                _, at_write, at_read = np.intersect1d(places, read_places, return_indices=True)
                assert not at_write.size or not ((at_write - at_read) % layer.period_over(source)).any()
            holds[places] = identities
    for tensor in filter(in_arena, graph.outputs):
        expect(*addresses(plan, tensor), "the end")
    assert all(plan.offsets[buffer] % 4 == 0 for buffer in plan.sizes if isinstance(buffer, Tensor))
