import functools

import flatbuffers
import numpy as np
import pytest
import tflite
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Graph, Op, Tensor
from edgesmith.convert.graph.names import name_layers
from edgesmith.convert.graph.reader import operator_kinds, read_tflite
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import plan_program
from support.conversions import FloatModel
from support.graphs import GraphBuilder, assert_same, random_runs, run_tflm
from support.operator_cases import CASES


def small_model():
    b = GraphBuilder(0)
    b.softmax(b.dense(b.reshape(b.pool(b.conv(b.input((1, 4, 4, 2)), 2)), [1, -1]), 3))
    return b.graph()


def test_a_graph_survives_writing_and_reading():
    graph = small_model()
    graph.metadata = {"note": b"\x00\xff"}
    graph.ops[0].name = 'stem */ "é"'
    read = read_tflite(write_tflite(graph))
    assert read.metadata == graph.metadata
    assert [(op.kind, op.name) for op in read.ops] == [(op.kind, op.name) for op in graph.ops]
    assert read.ops[0].options.items() >= graph.ops[0].options.items()
    assert np.array_equal(read.ops[0].input(1).values, graph.ops[0].input(1).values)
    assert write_tflite(read) == write_tflite(graph)


def test_resource_variables_are_plain_state():
    graph, _ = CASES["streaming-int8"].sample(0)
    data = write_tflite(graph)
    assert {"CALL_ONCE", "VAR_HANDLE"} < set(operator_kinds(data))
    read = read_tflite(data)
    assert [op.kind for op in read.ops] == [op.kind for op in graph.ops]
    assert np.array_equal(read.ops[0].input().initial_value, graph.ops[0].input().data)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\x89HDF\r\n\x1a\n" * 9, "not a TensorFlow Lite"), (None, "truncated")],
)
def test_a_bad_file_is_named(content, cause):
    with pytest.raises(EdgesmithError, match=f"bad.tflite .*{cause}"):
        read_tflite(write_tflite(small_model())[:900] if content is None else content, "bad.tflite")


def edited(graph, edit):
    """The graph's file, after LiteRT's own object model has changed it."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(write_tflite(graph))
    edit(model, model.subgraphs[0].tensors)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_only_the_batch_may_be_open():
    def with_signature(shape, signature):
        def edit(_, tensors):
            tensors[0].shape, tensors[0].shapeSignature = shape, signature

        return edited(small_model(), edit)

    assert read_tflite(with_signature([1, 4, 4, 2], [-1, 4, 4, 2])).inputs[0].shape == (1, 4, 4, 2)
    with pytest.raises(EdgesmithError, match=r"dynamic shape, \[1, \?, 4, 2\].*fixed input size"):
        read_tflite(with_signature([1, 1, 4, 2], [1, -1, 4, 2]))


def test_int4_weights_equal_tflite_micro():
    def edit(model, tensors):
        tensors[1].type = tflite.TensorType.INT4
        model.buffers[tensors[1].buffer].data = np.arange(7, 256, 23, dtype=np.uint8)

    b = GraphBuilder(0)
    b.dense(b.input((4, 7)), 3)
    data, runs = edited(b.graph(), edit), random_runs(b.graph())
    interpreter = Interpreter(read_tflite(data))
    assert_same([interpreter.run(inputs) for inputs in runs], run_tflm(data, runs))


def test_quantization_that_the_scales_do_not_describe_is_refused():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    def blockwise(_, tensors):
        tensors[1].quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        tensors[1].quantization.details = schema.BlockwiseQuantizationT()

    with pytest.raises(EdgesmithError, match="blockwise"):
        read_tflite(edited(small_model(), blockwise))


def test_weights_in_another_file_are_named():
    def external(_, tensors):
        tensors[1].buffer, tensors[1].externalBuffer = 0, 1

    with pytest.raises(EdgesmithError, match="stored in another file"):
        read_tflite(edited(small_model(), external))


@pytest.mark.parametrize("kind", ["CONCATENATION", "L2_NORMALIZATION"])
def test_an_activation_that_no_kernel_applies_is_refused(kind):
    model = FloatModel(4)
    y = model.unary(kind, model.x, fused_activation_function="RELU")
    with pytest.raises(EdgesmithError, match="no fused activation"):
        check_graph(read_tflite(write_tflite(Graph(model.ops, [model.x], [y]))))


def wide_pooling(model):
    return model.windowed("MAX_POOL_2D", [model.x], 1, filter_height=4096, filter_width=4096)


def wide_convolution(model):
    return model.conv(model.x, 1, 64)


def long_chain(model):
    return functools.reduce(lambda x, _: model.unary("TANH", x), range(100), model.x)


@pytest.mark.parametrize("layers", [wide_pooling, wide_convolution, long_chain])
def test_a_small_file_that_asks_for_endless_work_is_refused(layers):
    model = FloatModel(4096, 4096, 1)
    y = layers(model)
    with pytest.raises(EdgesmithError, match="past the limit"):
        check_graph(read_tflite(write_tflite(Graph(model.ops, [model.x], [y]))))


def test_every_truncation_is_refused_or_harmless():
    data = write_tflite(small_model())
    for length in range(0, len(data) - 16, 13):
        with pytest.raises(EdgesmithError):
            read_tflite(data[:length])


@pytest.mark.parametrize(
    "name", ["conv-int16", "lstm-int8", "streaming-int8", "cut-SLICE-int8", "float_island-int8"]
)
def test_damage_gives_a_graph_or_a_refusal(name):
    data, random = write_tflite(CASES[name].sample(1)[0]), np.random.default_rng(0)
    refused = 0
    for attempt in range(120):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(len(data), size=3)] = random.choice([0, 1, 2, 3, 9, 127, 255], 3)
        try:
            graph = check_graph(read_tflite(damaged.tobytes()))
            if attempt % 10 == 0:
                plan_program(graph)
        except EdgesmithError:
            refused += 1
    assert 20 < refused < 120


@pytest.mark.parametrize(
    ("kind", "tensors", "names"),
    [
        ("CONV_2D", ["net/act/Relu;net/norm/FusedBatchNormV3;net/stem/Conv2D"], ["stem"]),
        ("CONV_2D", ["net/conv1d/Conv1D", "net/head/conv1d/Conv1D"], ["conv1d", "head"]),
        ("ADD", ["functional_1/add_1/Add", "functional_1/add_1_2/Add"], ["add", "add_1"]),
        ("ADD", ["StatefulPartitionedCall:0", "Identity"], ["add", "add:2"]),
    ],
)
def test_layer_names(kind, tensors, names):
    ops = [Op(kind, [], [Tensor(name, (), np.dtype(np.int8))]) for name in tensors]
    name_layers(ops)
    assert [op.name for op in ops] == names
