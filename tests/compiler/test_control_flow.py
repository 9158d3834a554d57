"""WHILE and IF, from the file to C, against tflite-micro."""

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.loop import Loop
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import compile_graph
from support import loops
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert, run_tflm
from support.machine import CortexM7, Host
from support.plans import assert_no_live_byte_is_lost, compile_at_random


def through_a_file(graph):
    return read_tflite(write_tflite(graph))


def graphs():
    return [
        through_a_file(graph)
        for graph in (*map(loops.stacked_loops, range(6)), loops.halving(0), loops.branches(GraphBuilder(0)))
    ]


def test_the_interpreter_equals_tflite_micro_on_a_batch():
    for graph in graphs():
        runs = random_runs(graph)
        outputs = Interpreter(graph).run_batch([np.stack(column) for column in zip(*runs, strict=True)])
        assert_same(list(zip(*outputs, strict=True)), run_tflm(graph, runs))


def test_a_written_loop_is_recovered_whole_and_runs_in_litert_too():
    for seed in (2, 11, 14):
        graph = loops.stacked_loops(seed)
        runs = random_runs(graph, 2)
        assert_same(run_litert(graph, runs), [Interpreter(graph).run(inputs) for inputs in runs])
        pairs = zip(
            *([op for op in check_graph(g).ops if op.subgraphs] for g in (graph, through_a_file(graph))),
            strict=True,
        )
        for original, recovered in pairs:
            assert (recovered.name, Loop.of(recovered).steps) == (original.name, Loop.of(original).steps)
            assert {op.kind for op in Loop.of(recovered).ops} <= {"FULLY_CONNECTED", "ADD", "RESHAPE"}


@pytest.mark.parametrize("runner_type", [Host, CortexM7])
def test_the_code_equals_tflite_micro(runner_type, tmp_path):
    made = graphs()[:: 1 if runner_type is Host else -2]
    models = [compile_graph(graph, f"model{index}") for index, graph in enumerate(made)]
    runner = runner_type(models, tmp_path)
    for graph, model in zip(made, models, strict=True):
        assert_no_live_byte_is_lost(model.program)
        assert_same(runner.run(model, random_runs(graph)), run_tflm(graph, random_runs(graph)))
    assert any(layer.bands > 1 for model in models for layer in model.layers)


def test_no_plan_loses_a_byte():
    for seed in range(12):
        assert_no_live_byte_is_lost(compile_at_random(loops.stacked_loops(seed), "model", seed).program)


def test_a_loop_that_does_not_end_is_refused_by_the_interpreter(monkeypatch):
    monkeypatch.setattr("edgesmith.convert.graph.operators.control.MAX_STEPS", 50)
    with pytest.raises(EdgesmithError, match="'halving' has not ended"):
        Interpreter(loops.halving(0)).run([np.full((2, 3), np.inf, np.float32)])


def test_a_limit_that_is_broken_inside_names_the_loop():
    graph = loops.halving(0)
    Loop.of(graph.ops[0]).ops[0].kind = "RANDOM_UNIFORM"
    with pytest.raises(EdgesmithError, match=r"'halving' \(WHILE\): Inside it, RANDOM_UNIFORM"):
        check_graph(graph)


@pytest.mark.parametrize("name", ["lstm_while", "cond_if", "stock_lstm_small_inputs"])
def test_the_stock_converters_files(name, real_data, tmp_path):
    data = (real_data.parent / "cases" / f"{name}.tflite").read_bytes()
    model = compile_graph(read_tflite(data))
    runs = random_runs(model.graph, 8)
    assert_same(Host([model], tmp_path).run(model, runs), run_tflm(data, runs))
