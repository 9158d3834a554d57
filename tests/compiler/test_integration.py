"""The generated code inside someone else's firmware: any compiler, an RTOS, a second model, little RAM."""

import json
import random
import re
import subprocess

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import compile_graph, compile_model, optimise
from support import kernel_cases
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.machine import SPARE, TOOLCHAINS, CortexM7, Host
from support.plans import assert_no_live_byte_is_lost
from support.programs import need_program


def classifier(seed=0, size=16):
    b = GraphBuilder(seed)
    x = b.conv(b.input((1, size, size, 3)), 16, activation="RELU")
    x = b.add(x, b.conv(b.depthwise(x, activation="RELU6"), 16, (1, 1)), "RELU")
    x = b.conv(b.pool(x, stride=(2, 2)), 12, stride=(2, 2))
    b.softmax(b.dense(b.reduce("MEAN", x, (1, 2)), 5))
    return b.graph()


def deep():
    """Enough channels for Winograd, and then a float layer."""
    b = GraphBuilder(0)
    x = b.conv(b.input((1, 4, 8, 8)), 8, activation="RELU")
    b.dtype = np.dtype(np.float32)
    b.conv(b.op("DEQUANTIZE", [x], b.tensor(x.shape)), 6, (1, 1))
    return b.graph()


def fused():
    """Floats that are quantized as they are staged, then Winograd's tiles with an ADD in their ending."""
    b = GraphBuilder(0)
    x = b.input((1, 8, 8, 12), "float32")
    y = b.conv(b.op("QUANTIZE", [x], b.tensor(x.shape)), 32, (1, 1))
    b.add(b.conv(y, 16), b.input((1, 8, 8, 16)), "RELU")
    return b.graph()


def awkward():
    """Long int16 sums, a thin layer, a resize, and floats that are pooled and broadcast."""
    b = GraphBuilder(0, "int16", extreme=True)
    x = b.dense(b.input((2, 600)), 3)
    x = b.reshape(b.op("QUANTIZE", [x], b.tensor(x.shape, "int8", zero_point=0)), (1, 1, 2, 3))
    b.dtype, b.extreme = x.dtype, False
    x = b.conv(b.op("RESIZE_BILINEAR", [x, b.integers([11, 11])], b.like(x, (1, 11, 11, 3))), 2, (1, 1))
    x = b.op("DEQUANTIZE", [x], b.tensor(x.shape, "float32"))
    x = b.pool(b.pool(x, "AVERAGE_POOL_2D", (3, 3), stride=(2, 2)))
    b.binary("SUB", x, b.constant((6, 1, 2), "float32"), "RELU_N1_TO_1")
    return b.graph()


def crossed():
    """A thin layer with weights as halfwords, a dense one with crossed products, and an int16 product."""
    b = GraphBuilder(0)
    x = b.dense(b.reshape(b.conv(b.input((1, 10, 10, 6)), 4, (1, 1)), (1, -1)), 24)
    x = b.reshape(b.op("QUANTIZE", [x], b.tensor(x.shape, "int16", x.scale / 128)), (4, 6))
    b.op("BATCH_MATMUL", [x, x], b.tensor((4, 4), "int16", x.scale**2 * 65536), adj_y=True)
    return b.graph()


@pytest.mark.parametrize(
    ("toolchain", "portable"), [*((toolchain, False) for toolchain in TOOLCHAINS), ("gcc -O0", True)]
)
def test_each_toolchain_gives_the_same_bits_within_the_stated_stack(toolchain, portable, tmp_path):
    graphs = [classifier(), kernel_cases.network(5), kernel_cases.routing(1, (4, 5, 7, 3))]
    graphs += [deep(), awkward(), crossed(), kernel_cases.floats(1), kernel_cases.binary(2)]
    models = [compile_graph(graph, f"net{index}", selftest=True) for index, graph in enumerate(graphs)]
    models.append(compile_graph(fused(), "fused", selftest=True, ram=1 << 20))
    assert [op.form for op in models[-1].program.graph.ops] == ["FROM_FLOAT", "RESIDUAL"]
    flags = [f"-D{model.name.upper()}_PORTABLE" for model in models if portable]
    machine = CortexM7(models, tmp_path, toolchain, flags)
    for model in models:
        runs = random_runs(model.graph, 3)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))
        stated = re.search(r"_STACK_BYTES (\d+)", model.files[f"{model.name}.h"])
        assert 0 < machine.stack_used <= int(stated[1])
        assert machine.call(f"{model.name}_selftest") == 0


@pytest.mark.parametrize(
    ("graph", "kernel"),
    [
        (classifier(size=8), "depthwise"),
        (deep(), "winograd"),
        (fused(), "transform_tiles"),
        (awkward(), "blend_rows"),
        (crossed(), "long_dot_products"),
    ],
)
def test_interrupts_anywhere_change_nothing(graph, kernel, tmp_path):
    model = compile_graph(graph, ram=1 << 20)
    assert kernel in {each.routine.kind for each in model.program.kernels.values()}
    machine, chance = CortexM7([model], tmp_path), random.Random(0)
    (run,), (result,) = random_runs(graph, 1), graph.outputs
    for index, values in enumerate(run):
        machine.write(machine.call("model_input", index), values.tobytes())
    machine.call("model_run", interrupt=lambda: chance.randint(1, 12))
    output = np.frombuffer(machine.read(machine.call("model_output", 0), result.nbytes), result.dtype)
    assert_same([[output]], run_tflm(graph, [run]))


def test_the_selftest_notices_damaged_weights(tmp_path):
    b = GraphBuilder(1)
    b.dense(b.input((1, 40)), 20)
    model = compile_graph(b.graph(), selftest=True)
    machine = CortexM7([model], tmp_path)
    weights = next(address for name, address in machine.symbols.items() if name.startswith("weights_"))
    machine.write(weights + 32, bytes(400))
    assert machine.call("model_selftest") > 0


def test_two_models_share_one_arena(tmp_path):
    models = [
        compile_graph(classifier(seed), name, external_arena=True) for seed, name in enumerate(("eye", "ear"))
    ]
    machine = CortexM7(models, tmp_path)
    for model in models:
        machine.call(f"{model.name}_use_arena", SPARE)
    for model in models * 2:
        runs = random_runs(model.graph, 2)
        assert_same(machine.run(model, runs), run_tflm(model.graph, runs))
        assert SPARE <= machine.call(f"{model.name}_output", 0) < SPARE + model.program.arena_bytes


def test_the_header_is_cpp_too(tmp_path):
    need_program("g++")
    (tmp_path / "model.h").write_text(compile_graph(classifier()).files["model.h"], encoding="utf-8")
    source = (
        '#include "model.h"\nint shape[] = MODEL_INPUT0_SHAPE; static_assert(MODEL_OUTPUT0_SIZE == 5, "");'
    )
    subprocess.run(
        ["g++", "-fsyntax-only", "-Wall", "-xc++", "-"], input=source.encode(), cwd=tmp_path, check=True
    )


def test_less_ram_costs_cycles_down_to_a_least_that_is_true():
    graph = classifier(size=32)
    with pytest.raises(EdgesmithError, match="needs at least") as refusal:
        compile_graph(graph, ram=1000)
    least = int(re.search(r"--ram (\d+)", refusal.value.remedy)[1])
    programs = [compile_graph(graph, ram=limit).program for limit in (least, 2 * least, 1 << 20)]
    assert programs[0].ram_bytes <= least < 32 * 32 * 16  # below even one of its widest tensors
    assert programs[1].ram_bytes <= 2 * least
    assert programs[0].plan.cycles > programs[1].plan.cycles > programs[2].plan.cycles
    for program in programs:
        assert_no_live_byte_is_lost(program)


def test_idle_channels_and_padding_leave_the_graph():
    b = GraphBuilder(2)
    x = b.conv(b.input((1, 6, 6, 4)), 16, (1, 1), activation="RELU")
    b.ops[0].input(1).data[:5] = 0  # constant
    y = b.conv(b.pad(b.conv(x, 16, (1, 1)), [(0, 0), (1, 1), (1, 1), (0, 0)]), 16, padding="VALID")
    b.ops[1].input(1).data[..., 5:9] = 0  # unread
    b.conv(y, 4, (1, 1))
    b.ops[-1].input(1).data[..., 4:] = 0
    assert [op.output.shape[-1] for op in optimise(b.graph()).ops] == [8, 16, 4, 4]


def test_a_point_network_needs_little_beyond_its_input_and_output():
    graph = kernel_cases.point_network(1, points=4096)
    edges = graph.inputs[0].nbytes + graph.outputs[0].nbytes
    model = compile_graph(graph, ram=edges + 2048)  # its features alone take 13 bytes a point
    assert not {"BROADCAST_TO", "CONCATENATION"} & {layer.kind for layer in model.layers}


def test_names_stay_text(tmp_path):
    graph = classifier(size=4)
    graph.name = graph.ops[0].name = graph.inputs[0].name = '*/ #error "%n" ??/\n\\'
    runs = random_runs(graph, 1)
    model = compile_graph(graph)
    assert_same(Host([model], tmp_path).run(model, runs), run_tflm(classifier(size=4), runs))


def test_the_same_model_gives_the_same_files(edgesmith, tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(kernel_cases.network(7)))
    texts = []
    for folder in (tmp_path / "first", tmp_path / "söme où"):
        result = json.loads(edgesmith("compile", tmp_path / "net.tflite", "-o", folder, "--json").stdout)
        assert result["ram_bytes"] > 0 < result["flash_bytes"]
        texts.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert texts[0] == texts[1]


def test_a_second_model_leaves_no_file_of_the_first(tmp_path):
    b = GraphBuilder(0)
    b.dense(b.input((1, 9)), 3)
    for graph, sdk in ((classifier(size=4), True), (b.graph(), False)):
        (tmp_path / "net.tflite").write_bytes(write_tflite(graph))
        compiled = compile_model(tmp_path / "net.tflite", tmp_path / "out", sdk=sdk)
        assert {path.name for path in (tmp_path / "out").iterdir()} == set(compiled.files)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (lambda model: b"", [], "empty"),
        (lambda model: model[: len(model) // 2], [], "damaged"),
        (lambda model: model, ["--name", "2 fast"], "letters"),
        (lambda model: model, ["--ram", "0.5K"], "needs at least"),
    ],
)
def test_bad_input_leaves_no_output(edgesmith, tmp_path, content, arguments, message):
    (tmp_path / "net.tflite").write_bytes(content(write_tflite(classifier())))
    done = edgesmith("compile", tmp_path / "net.tflite", "-o", tmp_path / "out", *arguments, status=1)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()
