import json
import re

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.files import write_files
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.firmware_gen.eiq.header import write_headers
from elftools.elf.elffile import ELFFile
from PIL import Image
from support.graphs import GraphBuilder
from support.small_models import classifier, noise, saved

# Stand-ins for what the SDK declares.
SDK = {
    "cmsis_compiler.h": "#define __ALIGNED(x) __attribute__((aligned(x)))\n",
    "model.h": """
        #include <stdint.h>
        #define MAX_TENSOR_DIMS 4
        typedef struct { uint32_t size, data[MAX_TENSOR_DIMS]; } tensor_dims_t;
        typedef enum { kTensorType_FLOAT32, kTensorType_UINT8, kTensorType_INT8 } tensor_type_t;
        extern "C" void MODEL_ConvertInput(uint8_t* data, tensor_dims_t* dims, tensor_type_t type);
    """,
    "tensorflow/lite/micro/kernels/micro_ops.h": "",
    "tensorflow/lite/micro/micro_mutable_op_resolver.h": """
        namespace tflite {
        class ErrorReporter;
        struct MicroOpResolver {};
        template <unsigned N> struct MicroMutableOpResolver : MicroOpResolver {
            static_assert(N == 3, "one place for each operator");
            #if GENERATION == 2
            explicit MicroMutableOpResolver(ErrorReporter*);
            #endif
            int AddReshape(), AddFullyConnected(), AddSoftmax();
        }; }
    """,
    "tensorflow/lite/kernels/register.h": """
        namespace tflite {
        enum BuiltinOperator {
            BuiltinOperator_RESHAPE, BuiltinOperator_FULLY_CONNECTED, BuiltinOperator_SOFTMAX };
        struct MutableOpResolver { void AddBuiltin(BuiltinOperator, const void*, int, int); }; }
    """,
    "tensorflow/lite/kernels/builtin_op_kernels.h": """
        namespace tflite { namespace ops { namespace builtin {
        void *Register_RESHAPE(), *Register_FULLY_CONNECTED(), *Register_SOFTMAX(); }}}
    """,
    "model.cpp": """
        #include "model.h"
        #include "model_data.h"
        #include "labels.h"
        #include "image_data.h"
        #if GENERATION == 1
        const char* kept = model_data;
        #else
        #if GENERATION == 2
        constexpr int kTensorArenaSize = MODEL_ARENA_SIZE;
        #endif
        uint8_t arena[kTensorArenaSize];
        const uint8_t* kept = model_data;
        #endif
        const void* others[] = {labels, image_data, MODEL_NAME, STATIC_IMAGE_NAME};
        float scaled(int pixel) { return (pixel - MODEL_INPUT_MEAN) / MODEL_INPUT_STD; }
        void MODEL_ConvertInput(uint8_t* data, tensor_dims_t*, tensor_type_t) { data[0] -= 127; }
    """,
    "main.cpp": """
        #include <stdio.h>
        #include <string.h>
        #include "model.h"
        #include "image_data.h"
        alignas(16) static uint8_t input[sizeof image_data * 4];
        int main() {
            memcpy(input, image_data, image_data_len);
            MODEL_ConvertInput(input, 0, kTensorType_INT8);
            fwrite(input, 1, sizeof input, stdout);
        }
    """,
}
STRICT = ("-I.", "-Wall", "-Wextra", "-Werror", "-std=gnu++11")
ENTRY_POINTS = {
    1: b"MODEL_RegisterOps(tflite::MutableOpResolver&)",
    2: b"MODEL_GetOpsResolver(tflite::ErrorReporter*)",
    3: b"MODEL_GetOpsResolver()",
}
AWKWARD_LABELS = ['say "hi"', "*/ %n", "back\\", "??/", "größe"]


@pytest.fixture
def project(tmp_path):
    write_files({tmp_path / name: text for name, text in SDK.items()})
    return tmp_path


def array_in(path, name):
    with path.open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = (s for s in elf.get_section_by_name(".symtab").iter_symbols() if s.name.endswith(name))
        section = elf.get_section(symbol["st_shndx"])
        assert symbol["st_value"] % 16 == 0 == section["sh_addralign"] % 16
        return section.data()[symbol["st_value"] :][: symbol["st_size"]]


@pytest.mark.parametrize("generation", [1, 2, 3])
def test_each_generation_compiles_and_holds_the_model(project, tool, generation):
    model = saved(classifier(), project / 'my "model".tflite')
    (project / "labels.txt").write_text("\n".join(AWKWARD_LABELS), encoding="utf-8")
    write_headers(model, project, labels=project / "labels.txt", generation=generation)
    flags = ("-mcpu=cortex-m7", *STRICT, f"-DGENERATION={generation}")
    tool(project, "arm-none-eabi-g++", *flags, "-c", "model.cpp", "model_ops.cpp")
    assert array_in(project / "model.o", "model_data") == model.read_bytes()
    assert ENTRY_POINTS[generation] in tool(
        project, "arm-none-eabi-nm", "-C", "--defined-only", "model_ops.o"
    )
    assert all(label.encode() + b"\0" in (project / "model.o").read_bytes() for label in AWKWARD_LABELS)


def rounded(values):
    return np.clip(np.sign(values) * np.floor(np.abs(values) + 0.5), -128, 127)


MEAN, STD = np.array([104, 117, 123]), np.array([128, 256, 512])
BY_CHANNEL = Preprocessing(tuple(MEAN), tuple(STD), bgr=True)


@pytest.mark.parametrize(
    ("generation", "shape", "dtype", "preprocessing", "expected"),
    [
        (1, (1, 16, 16, 3), "int8", None, lambda rgb: rgb - 128),
        (2, (1, 16, 16, 3), "uint8", None, lambda rgb: rgb),
        (3, (1, 16, 16, 3), "int8", Preprocessing((0,), (256,)), lambda rgb: rounded(rgb / 2)),
        (3, (1, 16, 16, 3), "int8", BY_CHANNEL, lambda rgb: rounded((rgb[..., ::-1] - MEAN) / STD * 128)),
        (
            3,
            (1, 3, 16, 16),
            "float32",
            BY_CHANNEL,
            lambda rgb: ((rgb[..., ::-1] - MEAN) / STD).transpose(2, 0, 1),
        ),
    ],
)
def test_the_example_converts_all_256_pixel_values_rightly(
    project, tool, generation, shape, dtype, preprocessing, expected
):
    rgb = (np.arange(256).reshape(16, 16, 1) + np.array([0, 85, 170])) % 256
    Image.fromarray(rgb.astype(np.uint8)).save(project / "all.png")
    model = saved(classifier(shape, dtype), project / "model.tflite")
    write_headers(
        model, project, image=project / "all.png", generation=generation, preprocessing=preprocessing
    )
    tool(project, "g++", *STRICT, f"-DGENERATION={generation}", "main.cpp", "model.cpp", "-o", "example")
    converted = np.frombuffer(tool(project, project / "example"), dtype, rgb.size)
    assert converted.tolist() == expected(rgb).ravel().tolist()


def test_command_shows_what_it_assumed_and_what_eiq_lacks(edgesmith, tmp_path):
    build = GraphBuilder(0)
    x = build.input((1, 8, 8, 1))
    model = saved(build.graph(build.op("GELU", [x], build.like(x))), tmp_path / "gelu.tflite")
    done = edgesmith("header", model, "-o", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["missing_operators"] == ["GELU"]
    assert "eIQ lacks GELU" in done.stderr
    assert "8x8 grey, pixels 0-255 span the whole int8 range" in done.stderr
    assert re.search(r"image_data_len = 64;", (tmp_path / "out" / "image_data.h").read_text(encoding="utf-8"))


def test_bad_input_leaves_nothing(tmp_path):
    model = saved(classifier(), tmp_path / "model.tflite")
    features = saved(classifier((1, 30)), tmp_path / "features.tflite")
    Image.fromarray(noise((4, 4, 3))).save(tmp_path / "a.png")
    write_files({tmp_path / "cut.tflite": model.read_bytes()[:900], tmp_path / "two.txt": "a\nb\n"})
    for source, options, message in [
        (tmp_path / "cut.tflite", {}, "truncated"),
        (model, {"labels": tmp_path / "two.txt"}, "2 labels"),
        (model, {"image": tmp_path / "two.txt"}, "not (plainly )?a picture"),
        (features, {"image": tmp_path / "a.png"}, "not (plainly )?a picture"),
        (saved(classifier((1, 800_000)), tmp_path / "huge.tflite"), {}, "bytes of flash"),
    ]:
        with pytest.raises(EdgesmithError, match=message):
            write_headers(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
