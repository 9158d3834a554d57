import flatbuffers
import numpy as np
import pytest
import tflite
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Op, Tensor
from edgesmith.convert.graph.names import name_layers
from edgesmith.convert.graph.reader import operator_kinds, read_tflite
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import plan_program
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
