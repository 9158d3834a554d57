"""Modelled cycles are deterministic, so speed and memory are held to what they were, as results are.

After a change that is meant to move them, copy the new figures from the failure.
"""

import json
from dataclasses import replace

import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph, nearest_program, nearest_programs
from edgesmith.firmware_gen.targets.target import target_for
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import OTHER_CORES, CortexM7
from support.plans import steps


def residual(b, side=16):
    x = b.conv(b.input((1, side, side, 3)), 16, activation="RELU")
    x = b.add(x, b.conv(b.conv(x, 16, activation="RELU"), 16), "RELU")
    b.dense(b.reduce("MEAN", b.conv(x, 32, stride=(2, 2), activation="RELU"), (1, 2)), 10)


def separable(b):
    x = b.conv(b.input((1, 32, 32, 1)), 8, stride=(2, 2), activation="RELU6")
    for filters, stride in ((16, 1), (32, 2), (32, 1)):
        x = b.conv(b.depthwise(x, stride=(stride, stride), activation="RELU6"), filters, (1, 1))
    b.pool(x, "AVERAGE_POOL_2D", stride=(2, 2))


def dense(b):
    b.dense(b.dense(b.dense(b.input((1, 256)), 96, activation="RELU"), 96, activation="RELU"), 12)


def graph_of(add_layers, dtype="int8"):
    add_layers(b := GraphBuilder(0, dtype))
    return b.graph()


GRAPHS = {
    "residual": lambda: graph_of(residual),
    "separable": lambda: graph_of(separable),
    "dense": lambda: graph_of(dense),
    "int16": lambda: graph_of(separable, "int16"),
    "float32": lambda: graph_of(lambda b: residual(b, side=8), "float32"),
}
PINNED = {  # cycles, bytes of RAM
    "residual": (670_925, 11_184),
    "separable": (117_086, 3_944),
    "dense": (19_450, 672),
    "int16": (201_595, 6_216),
    "float32": (529_119, 8_504),
    "rcnx": (17_820_076, 30_448),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Built by clang, whose version is locked."""
    graphs = {name: make() for name, make in GRAPHS.items()} | {"rcnx": load_graph("zoo:rcnx")}
    models = [compile_graph(graph, f"net_{name}") for name, graph in graphs.items()]
    machine = CortexM7(models, tmp_path_factory.mktemp("pinned"), "clang -O2")
    return {name: (model, machine.cycles(model)) for name, model in zip(graphs, models, strict=True)}


def test_cycles_and_ram_stay_within_2_percent(measured):
    found = {name: (cycles, model.ram_bytes) for name, (model, cycles) in measured.items()}
    assert found == {name: pytest.approx(figures, rel=0.02) for name, figures in PINNED.items()}, str(found)


def test_the_estimate_is_within_10_percent_of_the_clock(measured):
    ratios = {name: model.cycles / cycles for name, (model, cycles) in measured.items()}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)


def wide_sum(b, shape, constant_shape):
    b.add(b.input(shape, "int16"), b.constant(constant_shape, "int16"))


def wide_product(b, shape):
    x, y = b.input(shape, "int16"), b.input(shape, "int16")
    b.op("BATCH_MATMUL", [x, y], b.tensor((*shape[:-1], shape[-2]), "int16", scale=0.005), adj_y=True)


def test_awkward_layers_keep_their_speed_and_a_fair_estimate(tmp_path):
    """With the most cycles for each output."""
    picture = 1, 24, 24, 3
    layers = [
        (lambda b: b.conv(b.input(picture), 3, (1, 1)), 4.9),
        (lambda b: b.conv(b.input((1, 24, 24, 8)), 16, (1, 1)), 7.7),
        (lambda b: b.depthwise(b.input((1, 128, 1, 32)), (3, 1)), 4.4),
        (lambda b: b.binary("MUL", b.input(picture), b.input(picture)), 4.6),
        (lambda b: b.op("QUANTIZE", [b.input(picture, "float32")], b.tensor(picture)), 7.6),
        (lambda b: b.pool(b.input((1, 13, 13, 16)), kernel=(13, 13)), 10.5),
        (lambda b: wide_sum(b, (1, 24, 24, 16), (16,)), 7.2),
        (lambda b: wide_product(b, (2, 24, 32)), 50),
    ]
    models = []
    for add_layer, _ in layers:
        add_layer(builder := GraphBuilder(0))
        models.append(compile_graph(builder.graph(), f"layer{len(models)}"))
    machine = CortexM7(models, tmp_path, "clang -O2")
    for model, (_, most) in zip(models, layers, strict=True):
        cycles = machine.cycles(model)
        assert cycles / model.graph.outputs[0].size < most
        assert model.cycles == pytest.approx(cycles, rel=0.1)


@pytest.mark.parametrize("cpu", OTHER_CORES)
def test_another_core_gets_a_schedule_and_an_estimate_of_its_own(cpu, tmp_path):
    target = target_for(cpu)
    models = [
        compile_graph(GRAPHS[name](), name, target=target) for name in ("residual", "separable", "dense")
    ]
    machine = CortexM7([*models, for_m7 := compile_graph(GRAPHS["separable"](), "for_m7")], tmp_path)
    cycles = [machine.cycles(model) for model in models]
    assert [model.cycles for model in models] == pytest.approx(cycles, rel=0.1)
    assert cycles[1] < machine.cycles(for_m7)


def test_the_command_names_the_core_and_its_estimate(edgesmith, tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(GRAPHS["dense"]()))
    done = edgesmith("compile", tmp_path / "net.tflite", "-o", tmp_path, "--cpu", "cortex-m4", "--json")
    result = json.loads(done.stdout)
    assert result["cpu"] == "cortex-m4"
    assert result["estimated_cycles"] > 1.5 * PINNED["dense"][0]


def test_flash_and_tcm_are_spent_on_speed(tmp_path):
    graph = GRAPHS["residual"]()
    usual = compile_graph(graph, "usual")
    with pytest.raises(EdgesmithError, match="bytes of flash") as refusal:
        compile_graph(graph, flash=1000)
    least = int(refusal.value.remedy.split()[2].rstrip(","))
    small = compile_graph(graph, "small", flash=least)
    between = compile_graph(graph, "between", flash=usual.flash_bytes - 4000)
    placed = compile_graph(graph, "placed", place={"dtcm": 128 * 1024})
    assert small.flash_bytes <= least < between.flash_bytes <= usual.flash_bytes - 4000
    assert small.cycles > between.cycles > usual.cycles >= placed.cycles
    assert max(kernel.routine.unroll_budget for kernel in small.program.kernels.values()) <= 160
    assert set(placed.placement.summary()) == {"BOARD_FLASH", "SRAM_DTC"}
    assert "weights" not in placed.placement.summary()["BOARD_FLASH"]
    runs = random_runs(graph, 2)
    machine = CortexM7([small, between, placed], tmp_path)
    for model in (small, between, placed):
        assert_same(machine.run(model, runs), run_tflm(graph, runs))


def test_no_loop_is_long_where_flash_is_short():
    b = GraphBuilder(0)
    b.dense(b.reshape(b.conv(b.input((1, 24, 20, 1)), 8), (1, -1)), 4)
    kernels = nearest_program(b.graph(), 0, replace(target_for(), spare_flash_bytes=0)).kernels.values()
    assert "dense_piece" in {kernel.routine.kind for kernel in kernels}
    assert max(kernel.routine.unroll_budget for kernel in kernels) <= 160


def with_instruction_cache(size):
    target = target_for()
    cache = replace(target.chip.instruction_cache, size=size)
    return replace(target, chip=replace(target.chip, instruction_cache=cache))


def refetched_bytes(program, cache):
    """By a cache that drops the code that was used longest ago."""
    sizes, held, total = program.code_sizes(), {}, 0
    for layer, _ in steps(program.plan):
        for name, size in sizes[layer].items():
            total += size * (held.pop(name, None) is None)
            held[name] = size
            while sum(held.values()) > cache:
                del held[next(iter(held))]
    return total


def test_layers_that_take_turns_fit_the_instruction_cache(measured):
    for model, _ in measured.values():
        assert model.program.hot_code_bytes() <= model.program.plan.target.chip.instruction_cache.size


def test_a_smaller_cache_splits_the_layers_that_take_turns(measured):
    model = measured["separable"][0]
    size = model.program.hot_code_bytes() * 2 // 3
    assert nearest_program(model.graph, None, with_instruction_cache(size)).hot_code_bytes() <= size


def test_code_outgrows_the_cache_no_further_than_a_limit_on_ram_demands():
    b = GraphBuilder(0)
    x = b.input((1, 48, 12, 1))
    for filters in (12, 16, 20, 2):
        x = b.conv(x, filters)
    graph, size = b.graph(), 8192
    usual, small = (nearest_programs(graph, each) for each in (target_for(), with_instruction_cache(size)))
    limits = [int(share * usual(0).ram_bytes) for share in (1, 1.7, 2.6)]
    heedless, heedful = ([nearest(ram) for ram in limits] for nearest in (usual, small))
    assert all(program.ram_bytes <= ram for program, ram in zip(heedful, limits, strict=True))
    assert heedful[0].plan.cycles > 1.5 * heedless[0].plan.cycles  # the same turns, at their true cost
    assert refetched_bytes(heedful[1], size) < 0.8 * refetched_bytes(heedless[1], size)
    assert heedful[2].hot_code_bytes() <= size < heedless[2].hot_code_bytes()
    crowded, placed = (
        compile_graph(graph, program=heedful[0], place=place) for place in (None, {"itcm": 64 << 10})
    )
    assert crowded.crowded_code_bytes > size and not placed.crowded_code_bytes
