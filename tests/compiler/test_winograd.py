"""Winograd's tiles at the ends of their ranges, and when the planner takes them."""

import numpy as np
from edgesmith.firmware_gen.backends.armv7em.kernels.geometry import describe
from edgesmith.firmware_gen.backends.armv7em.kernels.transforms import transforms
from edgesmith.firmware_gen.backends.armv7em.kernels.winograd_forms import winograd_kernels
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.firmware_gen.targets.target import target_for
from support.graphs import GraphBuilder, assert_same, run_tflm
from support.machine import CortexM7, Host
from support.plans import compiled_as


def tiled_kernels(graph):
    return [each for each in winograd_kernels(describe(graph.ops[0]), target_for()) if each.width > 1]


def test_every_tile_is_exact_where_its_transforms_grow_most(tmp_path):
    """Each run has the signs of one point's transform, and each filter those of one point's weights."""
    matrices, models, cases = transforms(4, 3), [], []
    signs = np.sign(matrices.weights[2:]).astype(np.int8)
    filters = 127 * np.stack([np.outer(y, x) for y in signs[2:] for x in signs[2:]])
    for zero_point in (-128, 127):
        b = GraphBuilder(0)
        x = b.input((1, 6, 6, 4), zero_point=zero_point)
        b.conv(x, 8, padding="VALID")
        b.ops[0].input(1).data = np.repeat(np.concatenate([filters, -filters])[..., None], 4, axis=3)
        patterns = [
            sign * np.outer(y, x) for y in matrices.inputs for x in matrices.inputs for sign in (1, -1)
        ]
        runs = [
            [np.where(each > 0, 127, -128).astype(np.int8).repeat(4).reshape(x.shape)] for each in patterns
        ]
        kernels, expected = tiled_kernels(b.graph()), run_tflm(b.graph(), runs)
        assert {(each.height, each.width) for each in kernels} == {(2, 2), (2, 4), (4, 2), (4, 4)}
        for kernel in kernels:
            is_stored = (kernel.height == kernel.width) == (zero_point > 0)
            models.append(compiled_as(b.graph(), f"tile{len(models)}", kernel.variant(is_stored)))
            cases.append((runs, expected))
    for runner in (CortexM7(models, tmp_path), Host(models, tmp_path)):
        for model, (runs, expected) in zip(models, cases, strict=True):
            assert_same(runner.run(model, runs), expected)


def test_tiles_whose_sums_could_outgrow_a_word_are_not_offered():
    b = GraphBuilder(0, extreme=True)
    b.conv(b.input((1, 4, 4, 320)), 2)
    assert {(each.height, each.width) for each in tiled_kernels(b.graph())} == {(2, 2), (2, 4), (4, 2)}


def test_tiles_take_ram_and_flash_only_where_those_are_spare():
    b = GraphBuilder(0)
    b.conv(b.input((1, 8, 8, 32)), 32, activation="RELU")
    graph, roomy = b.graph(), {"dtcm": 256 << 10}
    options = [{}, {"ram": 32 << 10}, {"place": roomy}, {"place": roomy, "flash": 24 << 10}]
    usual, in_ram, in_tcm, bounded = (compile_graph(graph, **each) for each in options)
    (first,), (second,), (third,) = (each.program.plan.layers for each in (usual, in_ram, in_tcm))
    assert not first.spends_ram and second.spends_ram and third.spends_ram
    assert usual.cycles > 1.3 * in_ram.cycles > 1.6 * in_tcm.cycles
    assert in_tcm.flash_bytes > 8 * graph.ops[0].input(1).size
    assert bounded.flash_bytes <= 24 << 10 and bounded.cycles == in_ram.cycles
