import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.convert.graph.writer import write_tflite
from support.graphs import assert_same, random_runs, run_tflm

BEYOND_TFLM = ("kws_ref_model_float32", "mobilenet_v1_0.25_128_quant")


def test_interpreter_equals_tflite_micro(real_data):
    paths = [path for path in sorted(real_data.glob("models/*.tflite")) if path.stem not in BEYOND_TFLM]
    assert paths
    for path in paths:
        data = path.read_bytes()
        graph = read_tflite(data, path.name)
        runs = random_runs(graph, 3)
        outputs = Interpreter(graph).run_batch([np.stack(samples) for samples in zip(*runs, strict=True)])
        results = list(zip(*outputs, strict=True))
        assert_same(results, run_tflm(data, runs))
        assert_same(results[:1], run_tflm(write_tflite(graph), runs[:1]))


def test_a_hybrid_model_is_sent_to_convert(real_data):
    graph = read_tflite((real_data / "models" / "kws_ref_model_float32.tflite").read_bytes())
    with pytest.raises(EdgesmithError, match=r"hybrid.*edgesmith convert.*--calibration"):
        Interpreter(graph)


def test_layers_have_their_keras_names(real_data):
    graph = read_tflite((real_data / "models" / "vww_96_int8.tflite").read_bytes())
    names = [op.name for op in graph.ops]
    assert names[2:27:2] == [f"conv2d_{number}" for number in range(1, 14)]
    assert names[3:27:2] == [f"depthwise_conv2d_{number}" for number in range(1, 13)]
    assert len(set(names)) == len(names)
