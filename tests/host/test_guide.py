"""docs/guides/existing-model.md, with a tiny ONNX model and the demo's pictures."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.files import write_files
from edgesmith.firmware_gen.compiler import compile_model
from edgesmith.host_tools.demo import SAMPLES
from support.graphs import run_tflm
from support.small_models import classifier, saved

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "existing-model.md"


def save_onnx(path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        vision (float[1, 3, 16, 16] x) => (float[1, 4] y) {
            features = Conv <strides = [2, 2]> (x, filters)
            active = Relu(features)
            pooled = GlobalAveragePool(active)
            flat = Flatten(pooled)
            logits = MatMul(flat, weights)
            y = Softmax(logits)
        }""")
    random = np.random.default_rng(0)
    for name, shape in (("filters", (8, 3, 3, 3)), ("weights", (8, 4))):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.normal(0, 0.05, shape).astype("f"), name)
        )
    onnx.save(model, path)


def test_the_guide(edgesmith, tool, tmp_path):
    guide = GUIDE.read_text(encoding="utf-8").replace("vision.h5", "vision.onnx")
    blocks = dict(re.findall(r"```(cmake|c)\n(.*?)```", guide, re.DOTALL))
    files = {
        "CMakeLists.txt": blocks["cmake"],
        "main.c": blocks["c"],
        "labels.txt": "circle\nsquare\nstar\ntriangle",
    }
    write_files({tmp_path / name: text for name, text in files.items()})
    shutil.copytree(SAMPLES, tmp_path / "pictures")
    shutil.copy(SAMPLES / "star" / "0.png", tmp_path / "test.png")
    save_onnx(tmp_path / "vision.onnx")
    saved(classifier((1, 40)), tmp_path / "keywords.tflite")

    printed = ""
    for program, *arguments in map(shlex.split, re.findall(r"^\$ (.*)", guide, re.MULTILINE)):
        if program == "edgesmith":
            printed += edgesmith(*arguments, cwd=tmp_path).stdout
        else:
            printed += tool(tmp_path, tmp_path / program if "/" in program else program, *arguments).decode()
    assert "Mismatches  0" in printed and "wrong values: 0 and 0" in printed
    assert '"triangle"' in (tmp_path / "eiq" / "labels.h").read_text(encoding="utf-8")


EXAMPLE_HEADER = """
#ifndef _MODEL_H_
#define _MODEL_H_
#include <stdint.h>
typedef struct { uint32_t size, data[4]; } tensor_dims_t;
typedef enum { kTensorType_FLOAT32 = 0, kTensorType_UINT8 = 1, kTensorType_INT8 = 2 } tensor_type_t;
extern "C" {
int32_t MODEL_Init(void), MODEL_RunInference(void);
uint8_t *MODEL_GetInputTensorData(tensor_dims_t*, tensor_type_t*);
uint8_t *MODEL_GetOutputTensorData(tensor_dims_t*, tensor_type_t*);
void MODEL_ConvertInput(uint8_t*, tensor_dims_t*, tensor_type_t);
}
#endif
"""
EXAMPLE_MAIN = """
#include <stdio.h>
#include <model.h>
int main() {
    tensor_dims_t in, out;
    tensor_type_t in_type, out_type;
    if (MODEL_Init()) return 1;
    uint8_t *input = MODEL_GetInputTensorData(&in, &in_type);
    uint8_t *output = MODEL_GetOutputTensorData(&out, &out_type);
    for (uint32_t i = 0; i < in.data[1] * in.data[2] * in.data[3]; i++) input[i] = i * 7;
    MODEL_ConvertInput(input, &in, in_type);
    if (MODEL_RunInference() || out_type != kTensorType_INT8) return 1;
    fwrite(output, 1, out.data[out.size - 1], stdout);
}
"""


def test_an_eiq_application_runs_on_the_compiled_code_whichever_model_h_it_finds(tool, tmp_path):
    graph = classifier()
    compile_model(saved(graph, tmp_path / "m.tflite"), tmp_path / "ours", sdk=True)
    write_files({tmp_path / "theirs" / "model.h": EXAMPLE_HEADER, tmp_path / "main.cpp": EXAMPLE_MAIN})
    tool(tmp_path, "gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", *tmp_path.glob("ours/*.c"))
    x = (np.arange(192) * 7 % 256 - 128).astype(np.int8).reshape(1, 8, 8, 3)
    for first in ("ours", "theirs"):
        tool(tmp_path, "g++", f"-I{first}", "main.cpp", *tmp_path.glob("*.o"), "-o", "example")
        assert tool(tmp_path, tmp_path / "example") == run_tflm(graph, [[x]])[0][0].tobytes()

    compile_model(saved(classifier((1, 9)), tmp_path / "m.tflite"), tmp_path / "ours")
    assert {path.name for path in tmp_path.glob("ours/*.c")} == {"model.c", "model_result.c"}  # no older one
