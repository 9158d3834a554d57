"""Branching and streaming models take little RAM, and give tflite-micro's bits."""

import pytest
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph, nearest_program, nearest_programs
from edgesmith.firmware_gen.targets.target import target_for
from support import kernel_cases
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import SPARE, CortexM7, Host
from support.plans import assert_no_live_byte_is_lost, compile_at_random


def test_windows_in_rings_and_shifted_ones_go_round_several_times(tmp_path):
    graphs = [kernel_cases.listener(seed) for seed in range(10)]
    models = [compile_graph(graph, f"ring{seed}") for seed, graph in enumerate(graphs)]
    assert sum(len(model.program.starts) for model in models) > 4
    assert not any(op.kind == "ASSIGN_VARIABLE" for model in models for op in model.program.graph.ops)
    least = nearest_program(graphs[0], 0)
    models.append(compile_graph(graphs[0], "least", program=least))
    assert not least.starts
    for machine in (CortexM7(models, tmp_path), Host(models, tmp_path)):
        for model in models:
            runs = random_runs(model.graph, 25)
            for _ in range(2):  # each begins with model_init()
                assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


def test_shuffles_and_padded_maxima_stream(tmp_path):
    models = [compile_at_random(kernel_cases.shuffles(seed), f"shuffle{seed}", seed) for seed in range(8)]
    machine = CortexM7(models, tmp_path)
    for model in models:
        assert not {"PAD", "TRANSPOSE"} & {op.kind for op in model.program.graph.ops}
        assert_no_live_byte_is_lost(model.program)
        machine.call(f"{model.name}_use_arena", SPARE)
        runs = random_runs(model.graph, 3)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))


def test_a_border_above_some_values_stays_before_a_maximum():
    b = GraphBuilder(0)
    x = b.input((1, 6, 6, 4), zero_point=5)
    b.pool(b.op("PAD", [x, b.integers([[0, 0], [1, 1], [1, 1], [0, 0]])], b.like(x, (1, 8, 8, 4))))
    assert compile_graph(b.graph()).program.graph.ops[0].kind == "PAD"


def test_one_large_tensor_does_not_push_the_others_out_of_dtcm(tmp_path):
    b = GraphBuilder(0)
    x = b.conv(b.input((1, 64, 64, 12)), 8, (4, 4), stride=(4, 4))
    model = compile_graph(b.graph(b.conv(b.conv(x, 8), 8)), place={"dtcm": 16 << 10, "ocram": 64 << 10})
    placed = model.placement.summary()
    assert placed["SRAM_OC"]["data"] == 64 * 64 * 12 and 2048 < placed["SRAM_DTC"]["data"] <= 16 << 10
    assert_no_live_byte_is_lost(model.program)
    runs = random_runs(model.graph, 2)
    assert_same(Host([model], tmp_path).run(model, runs), run_tflm(model.graph, runs))


def test_a_sequence_of_many_channels_needs_little_beyond_its_input():
    b = GraphBuilder(0)
    b.depthwise(x := b.input((1, 28, 1, 128)), (5, 1), padding="VALID")
    assert nearest_program(b.graph(), 0).arena_bytes <= x.nbytes + 128


@pytest.mark.parametrize("seed", [25, 29, 32])  # whose smallest plans lie close together
def test_no_limit_below_the_stated_least_is_met(seed):
    nearest = nearest_programs(kernel_cases.network(seed), target_for())
    least = nearest(0).ram_bytes
    assert [nearest(least - less).ram_bytes for less in (0, 4, 40)] == [least] * 3


def test_a_real_shufflenet_takes_little_more_than_its_input(real_data):
    model = compile_graph(load_graph(real_data / "wild" / "nxp_dperson.tflite"))
    assert model.ram_bytes < 1.25 * model.graph.inputs[0].nbytes


def test_a_real_mobilenet_is_laid_out_close_to_its_peak(real_data):
    graph = load_graph(real_data / "models" / "mobilenet_v1_0.25_128_quant.tflite")
    plan = nearest_program(graph, None).plan
    assert plan.graph.ops[0].form == "FROM_UINT8"
    assert plan.arena_bytes < 1.12 * graph.inputs[0].nbytes
