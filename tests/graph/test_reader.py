import numpy as np
import pytest
import tflite
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.checking import check_graph
from edgesmith.convert.graph.ir import Op, Tensor
from edgesmith.convert.graph.names import name_layers
from edgesmith.convert.graph.reader import operator_kinds, read_tflite
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.compiler import plan_program
from support.graphs import GraphBuilder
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


def test_a_dynamic_shape_is_refused():
    data = bytearray(write_tflite(small_model()))
    tflite.Model.GetRootAs(data).Subgraphs(0).Tensors(0).ShapeAsNumpy()[1] = -1
    with pytest.raises(EdgesmithError, match=r"dynamic shape, \[1, \?, 4, 2\].*fixed input size"):
        read_tflite(bytes(data))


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
