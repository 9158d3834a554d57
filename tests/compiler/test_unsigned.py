"""TensorFlow 1's uint8 models, against LiteRT's reference kernels."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.departures import find_departures
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Quantization, substitute
from edgesmith.convert.graph.operators.weighted import WEIGHTED
from edgesmith.convert.graph.requantization import weighted_operands
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.importers.source import GraphSource
from edgesmith.convert.loading import load_graph
from edgesmith.convert.verification import check_against_source
from edgesmith.firmware_gen.compiler import compile_graph
from support import kernel_cases
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert, run_tflm
from support.machine import CortexM7, Host
from support.operator_cases import CASES, post_process
from support.plans import compile_at_random

NAMES = [
    *("conv", "depthwise", "dense", "transpose_conv", "softmax", "resize-RESIZE_BILINEAR", "pad-PAD"),
    *("arithmetic-ADD", "arithmetic-MUL", "pool-AVERAGE_POOL_2D", "pool-MAX_POOL_2D"),
    *("normalization-L2_NORMALIZATION", "sigmoid-TANH", "reduce-MEAN", "function-HARD_SWISH", "prelu"),
]


def unsigned(graph, seed=0):
    """An int8 graph in uint8, with one scale and a random zero point for each layer's weights."""
    random, twins = np.random.default_rng(seed), {}
    for tensor in (tensor for tensor in graph.tensors() if tensor.dtype == np.int8):
        data = None if tensor.data is None else np.asarray(tensor.data + np.int16(128), np.uint8)
        levels = Quantization.per_tensor(tensor.scale, tensor.zero_point + 128)
        twins[tensor] = replace(tensor, dtype=np.dtype(np.uint8), quantization=levels, data=data)
    for x, weights, bias in (weighted_operands(op) for op in graph.ops if op.kind in WEIGHTED):
        twins[weights].quantization = Quantization.per_tensor(weights.scale, random.integers(100, 156))
        if bias:
            twins[bias] = replace(bias, quantization=Quantization.per_tensor(x.scale * weights.scale))
    return substitute(graph, twins)


def network(seed):
    b = GraphBuilder(seed)
    x = b.conv(b.input((1, 9, 8, 3)), 8, stride=(2, 2), activation="RELU6")
    y = b.conv(b.depthwise(b.conv(x, 12, (1, 1))), 8, (1, 1))
    x = b.pool(b.add(x, y), "AVERAGE_POOL_2D")
    joined = b.op("CONCATENATION", [x, y], b.tensor((1, 5, 4, 16)), axis=3)
    size = b.integers([7, 9])
    resized = b.op(
        "RESIZE_BILINEAR", [joined, size], b.like(joined, (1, 7, 9, 16)), half_pixel_centers=seed % 2
    )
    scores = b.op("LOGISTIC", [resized], b.tensor(resized.shape, None, 1 / 256, -128))
    batched = b.conv(b.reshape(x, (2, 5, 2, 8)), 3)
    return unsigned(
        b.graph(
            scores,
            b.op("L2_NORMALIZATION", [batched], b.tensor(batched.shape, None, 1 / 128, 0)),
            b.softmax(b.dense(b.reshape(x, (1, -1)), 7)),
        ),
        seed,
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_interpreter_equals_litert(name):
    for seed in range(8):
        graph = unsigned(CASES[f"{name}-int8"].sample(seed)[0], seed)
        if name == "conv" and len(graph.ops[0].inputs) < 3:
            continue  # LiteRT needs a bias
        runs = random_runs(graph, 3)
        assert_same([Interpreter(graph).run(inputs) for inputs in runs], run_litert(graph, runs))


@pytest.mark.parametrize("runner_type", [Host, CortexM7])
def test_the_code_equals_litert(runner_type, tmp_path):
    graphs = [network(seed) for seed in range(2)]
    models = [compile_graph(graph, f"model{index}") for index, graph in enumerate(graphs)]
    runner = runner_type(models, tmp_path)
    for graph, model in zip(graphs, models, strict=True):
        assert_same(runner.run(model, random_runs(graph)), run_litert(graph, random_runs(graph)))
        assert {departure.oracle for departure in find_departures(graph)} == {"LiteRT's reference kernels"}


def test_every_variant_of_the_kernels_takes_nine_bits(tmp_path):
    def many_classes(seed):
        b = GraphBuilder(seed)
        b.conv(b.input((1, b.pick(1, 4), 1, 32)), 101, (1, 1))
        return b.graph()

    makers = kernel_cases.convolution, kernel_cases.depthwise, kernel_cases.dense, many_classes
    made = [make(seed) for make in makers for seed in range(10)]
    made += map(kernel_cases.any_pooling, (1, 4, 7, 10, 25, 31))
    graphs = [unsigned(graph, seed) for seed, graph in enumerate(made) if graph.inputs[0].dtype == np.int8]
    models = [compile_at_random(graph, f"model{index}", index) for index, graph in enumerate(graphs)]
    runner = Host(models, tmp_path, ("-O0",))
    for graph, model in zip(graphs, models, strict=True):
        arena = np.zeros(model.program.arena_bytes // 8 + 1, np.uint64)
        runner.call(f"{model.name}_use_arena", ctypes.c_void_p(arena.ctypes.data))
        runs, interpreter = random_runs(graph, 2), Interpreter(graph)
        assert_same(runner.run(model, runs), [interpreter.run(inputs) for inputs in runs])


def test_a_dense_layer_has_a_kernel_where_its_sums_round_at_exact_halves(tmp_path):
    graphs = []
    for scale in (1 / 64, 3 / 256, 0.5, 1.5):
        b = GraphBuilder(0)
        y = b.dense(b.input((50, 2), scale=1 / 16), 9)
        b.ops[0].input(1).quantization.scales[:] = 1 / 128
        b.ops[0].input(2).data //= 64
        y.quantization = Quantization.per_tensor(1 / 2048 / scale, 5)
        graphs.append(unsigned(b.graph()))
    models = [compile_graph(graph, f"model{index}") for index, graph in enumerate(graphs)]
    runner = CortexM7(models, tmp_path)
    for graph, model in zip(graphs, models, strict=True):
        assert {"convolve", "unstaged"} & {kernel.routine.kind for kernel in model.program.kernels.values()}
        assert_same(runner.run(model, random_runs(graph)), run_litert(graph, random_runs(graph)))


def test_a_detector_is_restated_in_int8_for_tflite_micro(tmp_path):
    b = GraphBuilder(0)
    features = b.conv(b.input((1, 16, 16, 3)), 8, stride=(2, 2), padding="SAME")
    heads = [b.reshape(b.conv(features, size, (1, 1)), (1, 64, size)) for size in (4, 3)]
    post_process(b, *heads, use_regular_nms=True)
    old = unsigned(b.graph(*b.outputs))
    (tmp_path / "old.tflite").write_bytes(write_tflite(old))
    pixels = np.random.default_rng(0).integers(0, 256, (30, 16, 16, 3))
    real = np.float32((pixels - old.inputs[0].zero_point) * old.inputs[0].scale)
    report = convert_model(tmp_path / "old.tflite", tmp_path / "new.tflite", real)
    assert report.signal_db > 25
    new = load_graph(report.output)
    runs = random_runs(new, 2)
    assert_same([Interpreter(new).run(inputs) for inputs in runs], run_tflm(report.output.read_bytes(), runs))


def test_detections_that_change_places_are_no_fault_of_conversion():
    def detector(lead):
        b = GraphBuilder(0, "float32")
        encodings, scores = b.input((1, 8, 4)), b.input((1, 8, 2))
        offsets = b.constant(scores.shape)
        offsets.data = np.zeros(scores.shape, np.float32)
        offsets.data[0, :2, 1] = 1e6 + lead * 8, 1e6 - lead * 8
        post_process(b, encodings, b.add(scores, offsets))
        return b.graph(*b.outputs)

    assert check_against_source(detector(1), GraphSource(detector(-1))) < 1e-4


def test_a_real_model_has_literts_bits_and_the_int8_kernels(real_data, tmp_path):
    old, new = (
        load_graph(real_data / "models" / f"mobilenet_v1_0.25_128_quant{end}.tflite") for end in ("", "_int8")
    )
    runs = random_runs(old, 1)
    logits = replace(old, ops=old.ops[:-1], outputs=[old.ops[-1].input()])
    compiled = compile_graph(logits)
    assert_same(CortexM7([compiled], tmp_path).run(compiled, runs), run_litert(logits, runs))
    assert compiled.cycles < 1.25 * compile_graph(new).cycles
