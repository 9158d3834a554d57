"""The generated kernels against tflite-micro, under random plans, with every other byte as a guard."""

import os
import re
from functools import cache

import numpy as np
import pytest
import unicorn
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.firmware_gen.backends.armv7em import offers
from edgesmith.firmware_gen.compiler import compile_graph, optimise, target_for
from edgesmith.firmware_gen.operators.tables import table_of
from support import kernel_cases
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import OTHER_CORES, SPARE, CortexM7, Host
from support.plans import assert_no_live_byte_is_lost, compile_at_random, compiled_as, steps, touched

FIRST_SEED = int(os.environ.get("EDGESMITH_SEED", 0))  # for a longer search by hand
CASES = {"convolution": 48, "depthwise": 32, "dense": 16, "pooling": 24, "binary": 30, "network": 12}
CASES |= {
    "point_network": 6,
    "table": 2,
    "routing": 16,
    "winograd": 16,
    "unstaged": 20,
    "few_taps": 15,
    "tiles": 6,
    "shortcut": 12,
    "float_input": 14,
    "floats": 12,
    "quantization": 3,
    "wide_pooling": 10,
    "any_pooling": 24,
    "resizing": 10,
    "broadcast": 28,
    "odd_scales": 12,
    "wide_products": 8,
    "camera": 15,
    "extreme_sums": 12,
}
GUARD = 64
FARTHEST = {"int8": -128, "uint8": 255, "int16": -32768, "float32": -1}
CALLED_FROM_C = {"product", "channel_product", "long_dot_products"}  # C may merge accesses as it likes


def seeds(kind):
    return range(FIRST_SEED, FIRST_SEED + CASES[kind])


@cache
def models(kind):
    return [
        compile_at_random(getattr(kernel_cases, kind)(seed), f"{kind}{seed}", seed) for seed in seeds(kind)
    ]


def run_guarded(machine, model, runs):
    """Check that each step changes only the bytes that it declares, and makes no unaligned access."""
    size, plan = model.program.arena_bytes + 2 * GUARD, model.program.plan
    machine.write(SPARE, np.random.default_rng(0).bytes(size))
    machine.call(f"{model.name}_use_arena", SPARE + GUARD)
    order, snapshots, unaligned = steps(plan), [], []

    def snapshot(*_):
        snapshots.append(np.frombuffer(machine.read(SPARE, size), np.uint8))

    def on_access(_cpu, _access, address, width, *_):
        if address % min(width, 4):
            unaligned.append(address)

    entries = [machine.symbols[name] & ~1 for name in (f"{model.name}_run", "model_profile_layer")]
    hooks = [machine.cpu.hook_add(unicorn.UC_HOOK_CODE, snapshot, begin=at, end=at) for at in entries]
    kinds = [{routine.kind for routine, _ in layer.routines.values()} for _, layer in model.program.layers]
    if kinds and all(each and not each & CALLED_FROM_C for each in kinds):
        hooks.append(machine.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, on_access))
    machine.cpu.ctl_flush_tb()
    first = machine.run(model, runs[:1])
    for hook in hooks:
        machine.cpu.hook_del(hook)
    machine.cpu.ctl_flush_tb()
    assert not unaligned
    for (layer, band), before, after in zip(order, snapshots[:-1], snapshots[1:], strict=True):
        _, writes, scratch = touched(plan, layer, band)
        declared = np.concatenate([places for places, _ in (*writes, scratch)]) + GUARD
        assert np.isin(np.flatnonzero(before != after), declared).all(), (
            f"{layer.op.name} strayed in band {band}"
        )
    return first + machine.run(model, runs[1:])


@pytest.mark.parametrize("kind", CASES)
def test_assembly_and_portable_c_equal_tflite_micro(kind, tmp_path):
    compiled = models(kind)
    (tmp_path / "hook.c").write_text("void model_profile_layer(int index) { (void)index; }", encoding="utf-8")
    machine = CortexM7(compiled, tmp_path, flags=["-DMODEL_PROFILE", "hook.c"])
    host = Host(compiled, tmp_path)
    for model in compiled:
        print(model.name)
        assert_no_live_byte_is_lost(model.program)
        runs = random_runs(model.graph, 4)
        runs.append([np.full_like(x, FARTHEST[x.dtype.name]) for x in runs[0]])
        expected = run_tflm(model.graph, runs)
        assert_same(run_guarded(machine, model, runs), expected)
        arena = np.zeros(model.program.arena_bytes // 4, np.uint32)
        host.call(f"{model.name}_use_arena", arena.ctypes)
        assert_same(host.run(model, runs), expected)


@pytest.mark.parametrize("cpu", OTHER_CORES)
def test_code_for_the_other_cores_equals_tflite_micro(cpu, tmp_path):
    compiled = [
        compile_at_random(getattr(kernel_cases, kind)(seed), f"{kind}{seed}", seed, cpu)
        for kind in CASES
        for seed in seeds(kind)[:2]
    ]
    machine = CortexM7(compiled, tmp_path)
    for model in compiled:
        machine.call(f"{model.name}_use_arena", SPARE)
        runs = random_runs(model.graph, 2)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


@pytest.mark.parametrize("kind", ["extreme_sums", "any_pooling", "broadcast", "odd_scales", "floats"])
def test_no_such_layer_is_left_to_c(kind):
    for op in (op for seed in seeds(kind) for op in optimise(getattr(kernel_cases, kind)(seed)).ops):
        assert offers.variants(op, target_for()) or table_of(op) or op.kind == "RESHAPE"


def test_every_variant_of_a_dense_layer_heeds_the_weights_zero_point(tmp_path):
    b = GraphBuilder(0)
    b.dense(b.reshape(b.input((1, 4, 2, 4)), (1, 32)), 9)
    b.ops[-1].input(1).quantization.zero_points[:] = 77
    compiled = [compile_at_random(b.graph(), f"dense{seed}", seed) for seed in range(10)]
    assert {each.program.plan.layers[0].scratch_bytes for each in compiled} >= {40, 64}  # sums; the input
    machine, runs = CortexM7(compiled, tmp_path), random_runs(b.graph(), 2)
    for model in compiled:
        machine.call(f"{model.name}_use_arena", SPARE)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


@pytest.mark.parametrize("terms", [64, 67])
def test_every_dense_variant_is_exact_where_inputs_and_weights_add_up_to_most(terms, tmp_path):
    b = GraphBuilder(0, extreme=True)
    b.dense(b.input((1, terms)), 7, per_channel=True)
    weights = b.ops[0].input(1).data
    weights[0], weights[1], weights[2] = -128, 127, 127
    graph, ways = b.graph(), offers.variants(b.ops[0], target_for())
    compiled = [compiled_as(graph, f"dense{at}", variant) for at, variant in enumerate(ways)]
    assert sum("sxtab16" in model.files[f"{model.name}_kernels.S"] for model in compiled) == 2
    runs = [*random_runs(graph, 3), *([np.full((1, terms), end, np.int8)] for end in (-128, 127))]
    machine = CortexM7(compiled, tmp_path)
    for model in compiled:
        assert_same(machine.run(model, runs), run_tflm(graph, runs))


def test_int16_products_are_exact_where_a_piece_of_their_sum_is_largest(tmp_path):
    b = GraphBuilder(0, "int16")
    x, y = b.input((2, 514)), b.input((2, 514))
    b.op("BATCH_MATMUL", [x, y], b.tensor((2, 2), scale=x.scale * y.scale * 32768 * 520), adj_y=True)
    ends = np.array([[-32768], [32767]], np.int16).repeat(514, 1)
    model, runs = compile_graph(b.graph()), [[ends, ends]]
    assert model.program.kernels
    assert_same(CortexM7([model], tmp_path).run(model, runs), run_tflm(model.graph, runs))


def test_float_layers_give_the_very_bits_of_tflite_micro(tmp_path):
    graphs = [*map(kernel_cases.floats, range(3)), *map(kernel_cases.any_pooling, (0, 3, 9, 15))]
    compiled = [compile_graph(graph, f"floats{index}") for index, graph in enumerate(graphs)]
    for runner in (CortexM7(compiled, tmp_path, "clang -O2"), Host(compiled, tmp_path)):
        for model in compiled:
            runs = random_runs(model.graph, 1)
            assert np.array_equal(runner.run(model, runs)[0][0], run_tflm(model.graph, runs)[0][0].ravel())


def test_int16_averages_round_as_tflite_micro_does_at_the_ends_of_their_range(tmp_path):
    compiled, runs = [], []
    for rows, columns in ((1, 1), (1, 2), (3, 1), (2, 3), (7, 7), (46, 89), (64, 64)):
        b, count = GraphBuilder(0, "int16"), rows * columns
        b.pool(b.input((1, rows, columns, 12)), "AVERAGE_POOL_2D", (rows, columns), padding="VALID")
        compiled.append(compile_graph(b.graph(), f"average{count}"))
        assert compiled[-1].program.kernels
        raised = np.arange(count)[:, None] < np.tile(count // 2 + np.arange(-1, 2), 4)  # around a half
        values = np.repeat([-32768, -1, 0, 32766], 3) + raised
        runs.append([[values.astype(np.int16).reshape(1, rows, columns, 12)]])
    machine = CortexM7(compiled, tmp_path)
    for model, inputs in zip(compiled, runs, strict=True):
        assert_same(machine.run(model, inputs), run_tflm(model.graph, inputs))


def test_floats_are_quantized_exactly_around_every_step(tmp_path):
    b = GraphBuilder(0)
    x = b.input((600, 5), "float32")
    scale = b.op("QUANTIZE", [x], b.tensor(x.shape, zero_point=17)).scale
    halves = ((np.arange(-300, 300) + 0.5) * scale).astype(np.float32)
    values = (halves.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    values[0] = np.inf, -np.inf, np.nan, 3e38, -3e38
    model = compile_graph(b.graph())
    for runner in (CortexM7([model], tmp_path), Host([model], tmp_path)):
        assert_same(runner.run(model, [[values]]), [Interpreter(model.graph).run([values])])


@pytest.mark.skipif(FIRST_SEED != 0, reason="other seeds need not reach everything")
def test_the_cases_reach_every_kernel_and_every_opcode():
    from edgesmith.firmware_gen.backends.armv7em.asm.opcodes import OPCODES

    kernels = [
        kernel for kind in CASES for model in models(kind) for kernel in model.program.kernels.values()
    ]
    assert {kernel.routine.kind for kernel in kernels} >= {
        *("widen", "fill", "convolve", "gather", "depthwise", "dense", "dense_piece", "dense_close"),
        *("pool", "pool_pixel", "divide_totals", "add_up", "find_maxima", "scale_totals", "add"),
        *("look_up", "agree", "logits", "weigh", "gather_votes"),
        *(
            "transform_rows",
            "transform_tiles",
            "transform_weights",
            "winograd",
            "unstaged",
            "one_window",
            "quantize",
            "multiply",
            "float_convolve",
            "long_dot_products",
        ),
    }
    text = repr([kernel.routine.body for kernel in kernels])
    names = {name for name, opcode in OPCODES.items() if opcode.c and not re.match("[su]sat_(7|15|16)", name)}
    assert {name for name in names if f"'{name}'" not in text} == set()


@pytest.mark.parametrize("seed", range(30))
def test_planned_layouts_lose_no_live_byte(seed):
    assert_no_live_byte_is_lost(compile_graph(kernel_cases.network(100 + seed)).program)
