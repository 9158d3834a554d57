"""Every lowering against the references, as host C and on the emulated Cortex-M7."""

import numpy as np
import pytest
from edgesmith.convert.graph.ir import Graph
from edgesmith.firmware_gen.compiler import compile_graph, optimise
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import CortexM7, Host
from support.operator_cases import CASES

CASES_A_MODEL = 12


def side_by_side(samples):
    """One graph that holds several: a C compiler takes longer to start than to build an operator."""
    graphs = [graph for graph, _ in samples]
    parts = (
        [item for graph in graphs for item in getattr(graph, part)] for part in ("ops", "inputs", "outputs")
    )
    runs = [[x for inputs in run for x in inputs] for run in zip(*(runs for _, runs in samples), strict=True)]
    return Graph(*parts), runs


def check(runner_type, folder, names, seed, **options):
    groups = [names[at : at + CASES_A_MODEL] for at in range(0, len(names), CASES_A_MODEL)]
    samples = [[CASES[name].sample(seed + at) for at, name in enumerate(group)] for group in groups]
    joined = [side_by_side(group) for group in samples]
    models = [compile_graph(graph, f"model{index}") for index, (graph, _) in enumerate(joined)]
    runner = runner_type(models, folder, **options)
    for group, cases, model, (_, all_runs) in zip(groups, samples, models, joined, strict=True):
        results, first = runner.run(model, all_runs), 0
        for name, (graph, runs) in zip(group, cases, strict=True):
            own = [outputs[first : first + len(graph.outputs)] for outputs in results]
            first += len(graph.outputs)
            try:
                assert_same(own, CASES[name].oracle(graph, runs), CASES[name].steps)
            except AssertionError as error:
                error.add_note(f"in case {name}")
                raise


def test_host_c_equals_the_references(tmp_path):
    check(
        Host, tmp_path, list(CASES), 0, flags=("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    )


@pytest.mark.parametrize(("part", "toolchain"), [(0, "gcc -O2"), (1, "clang -O2"), (2, "gcc -Os softfp")])
def test_dsp_code_equals_the_references(tmp_path, part, toolchain):
    check(CortexM7, tmp_path, list(CASES)[part::3], 20, toolchain=toolchain)


def test_extremes(tmp_path):
    """Sums past 32 bits, long rows, and layers that stream row by row."""
    wide = GraphBuilder(0, "int16", extreme=True)
    wide.dense(wide.input((1, 1100)), 3)
    wide.ops[0].inputs[1].data[0] = 127

    classes = GraphBuilder(1)
    classes.softmax(classes.input((1, 1001), scale=0.1))

    rows = GraphBuilder(2)
    x = rows.conv(rows.input((1, 16, 8, 4)), 16)
    gate = rows.op("HARD_SWISH", [x], rows.tensor(x.shape))
    x = rows.concatenate([gate, gate], 3)
    x = rows.binary("MUL", x, rows.constant([32]))
    rows.reduce("SUM", rows.softmax(x), [3])

    graphs = [builder.graph() for builder in (wide, classes, rows)]
    models = [compile_graph(graph, f"model{index}") for index, graph in enumerate(graphs)]
    assert any(layer.bands > 1 and layer.kind == "CONCATENATION" for layer in models[2].layers)
    runner = CortexM7(models, tmp_path)
    for graph, model in zip(graphs, models, strict=True):
        runs = random_runs(graph, 4)
        if graph is graphs[0]:
            runs.append([np.full((1, 1100), 32767, np.int16)])
        assert_same(runner.run(model, runs), run_tflm(graph, runs))


@pytest.mark.parametrize("name", ["float_island-int8", "gathered_table-int8"])
def test_a_chain_on_one_byte_is_one_table(name):
    graph, _ = CASES[name].sample(0)
    graph.outputs = graph.outputs[:1]
    assert [op.kind for op in optimise(graph).ops] == ["TABLE"]
