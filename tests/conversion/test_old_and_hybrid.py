"""uint8, dynamic-range and sparse files are restated as int8 that stock tflite-micro runs."""

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.ir import Op, Quantization, Tensor
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.writer import write_tflite
from onnxruntime.quantization import quantize_dynamic
from support.conversions import FloatModel, converted, kinds
from support.graphs import GraphBuilder, assert_same, random_runs, run_litert
from support.onnx_models import noise, saved


def test_a_uint8_model_keeps_its_ranges_and_needs_no_calibration(real_data, tmp_path):
    path = real_data / "models" / "mobilenet_v1_0.25_128_quant.tflite"
    graph = converted(path, tmp_path, None, least_db=0)[1]
    assert {tensor.dtype.name for tensor in graph.tensors()} == {"int8", "int32"}


def test_a_dynamic_range_model_is_calibrated_with_its_weights(tmp_path):
    model = FloatModel(6, 6, 3)
    y = model.scores(model.conv(model.x, 8, 3, activation="RELU"))
    for weights in (op.input(1) for op in model.ops if op.kind != "RESHAPE"):
        weights.quantization = Quantization.per_tensor(np.abs(weights.data).max() / 127)
        weights.data, weights.dtype = np.rint(weights.data / weights.scale).astype(np.int8), np.dtype(np.int8)
    assert kinds(converted(model.save(tmp_path, y), tmp_path, model.samples())[1]) == [
        "CONV_2D",
        "FULLY_CONNECTED",
    ]


@pytest.mark.parametrize(
    ("shape", "steps", "dynamic"),
    [
        (
            [1, 3, 8, 8],
            [
                ("Conv", [noise(8, 3, 3, 3), noise(8)], {}),
                ("Relu", [], {}),
                ("Flatten", [], {}),
                ("Gemm", [noise(288, 4), noise(4)], {}),
            ],
            {"ConvInteger", "MatMulInteger"},
        ),
        (
            [5, 1, 3],
            [("LSTM", [noise(1, 32, 3) / 2, noise(1, 32, 8) / 4], {"hidden_size": 8})],
            {"DynamicQuantizeLSTM"},
        ),
    ],
)
def test_onnx_runtimes_dynamic_quantization(tmp_path, shape, steps, dynamic):
    quantize_dynamic(saved(tmp_path, shape, *steps), path := tmp_path / "dynamic.onnx")
    assert dynamic <= {node.op_type for node in onnx.load(path).graph.node}
    report, graph = converted(path, tmp_path, noise(64, *shape))
    assert report.source_difference < 0.05
    assert set(kinds(graph)) <= {"CONV_2D", "FULLY_CONNECTED", "WHILE", "BROADCAST_TO"}


def sparse_dense_layer(damage=None):
    """Weights [4, 8] in blocks of 1 x 4, of which rows 0 and 2 have their second and row 3 its first."""
    b = GraphBuilder(0, "float32")
    stored = b.constant((4, 8))
    b.dense(b.input((1, 8)), 4)
    b.ops[0].inputs[1] = Tensor("dense", (4, 8), stored.dtype)
    b.ops.insert(0, Op("DENSIFY", [stored], [b.ops[0].input(1)]))
    model = schema.ModelT.InitFromPackedBuf(write_tflite(b.graph()))
    (tensor,) = (tensor for tensor in model.subgraphs[0].tensors if tensor.name.decode() == stored.name)
    model.buffers[tensor.buffer].data = np.arange(1, 13, dtype=np.float32).view(np.uint8)
    rows, blocks, inside = levels = [schema.DimensionMetadataT() for _ in range(3)]
    rows.denseSize, inside.denseSize, blocks.format = 4, 4, schema.DimensionType.SPARSE_CSR
    blocks.arraySegmentsType = blocks.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
    blocks.arraySegments, blocks.arrayIndices = schema.Uint8VectorT(), schema.Uint8VectorT()
    blocks.arraySegments.values, blocks.arrayIndices.values = [0, 1, 1, 2, 3], damage or [1, 1, 0]
    tensor.sparsity = schema.SparsityParametersT()
    tensor.sparsity.traversalOrder, tensor.sparsity.blockMap, tensor.sparsity.dimMetadata = (
        [0, 1, 2],
        [1],
        levels,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_sparse_weights_get_their_zeros_back():
    data = sparse_dense_layer()
    graph = read_tflite(data)
    runs = random_runs(graph, 2)
    assert_same([Interpreter(graph).run(inputs) for inputs in runs], run_litert(data, runs))
    for damage in ([1, 1], [1, 1, 200]):
        with pytest.raises(EdgesmithError, match="damaged"):
            read_tflite(sparse_dense_layer(damage))
