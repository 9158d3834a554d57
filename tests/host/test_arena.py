"""The figures are the smallest arenas, in steps of 16 bytes, in which AllocateTensors() succeeded:
TFLM 90b983c2 with CMSIS-NN 99f736a6, built by arm-none-eabi-gcc 12.2 and run on an emulated Cortex-M7."""

import numpy as np
import pytest
from edgesmith.convert.graph.ir import Graph, Op, Tensor
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.firmware_gen.eiq.arena import arena_need, arena_size
from edgesmith.firmware_gen.eiq.releases import Release
from support.conversions import FloatModel
from support.graphs import GraphBuilder
from support.small_models import branching_network

BY_SEED = [284208, 10560, 10416, 5680, 9440, 78160, 1091040, 20144, 4080, 3888, 17872, 22880]
BY_MODEL = {
    "ad01_int8": 3024,
    "cifarnet_quant_int8": 43600,
    "conv0": 11344,
    "ds_cnn_s": 22944,
    "dtln_noise_suppression": 14368,
    "hello_world_int8": 1168,
    "keyword_scrambled": 15680,
    "keyword_scrambled_8bit": 10560,
    "kws_ref_model": 22832,
    "micro_speech_lstm": 21680,
    "micro_speech_quantized": 6848,
    "mobilenet_v1_0.25_128_quant_int8": 166144,
    "person_detect": 82320,
    "pretrainedResnet": 199120,
    "pretrainedResnet_quant": 55008,
    "str_ww_ref_model": 16608,
    "trained_lstm_int8": 4064,
    "transpose_conv2": 42368,
    "vww_96_int8": 100720,
}


def check(data, least):
    assert least <= arena_need(data).least < arena_size(data, oldest=Release(25, 9)) <= 1.25 * least


@pytest.mark.parametrize(("seed", "least"), list(enumerate(BY_SEED)))
def test_random_networks(seed, least):
    check(write_tflite(branching_network(seed)), least)


@pytest.mark.parametrize(("model", "least"), BY_MODEL.items())
def test_public_models(real_data, model, least):
    check((real_data / "models" / f"{model}.tflite").read_bytes(), least)


def test_the_older_libraries_keep_more_for_a_dense_layer_over_a_sequence(real_data):
    """NXP's library of SDK 2.15 needed 15,920 bytes."""
    assert arena_size((real_data / "models" / "dtln_noise_suppression.tflite").read_bytes()) >= 15_920


@pytest.mark.parametrize(
    ("dtype", "shape", "layers", "least"),
    [
        ("int8", (1, 6, 6, 256), lambda b, x: b.depthwise(x), 25_536),
        ("int8", (1, 2, 2, 1022), lambda b, x: b.conv(x, 8, (1, 1)), 8736),
        ("int8", (1, 2, 2, 1024), lambda b, x: b.conv(x, 8, (1, 1), stride=(2, 2)), 8720),
        (
            "float32",
            (1, 1, 1, 4),
            lambda b, x: b.conv(b.depthwise(b.conv(x, 512, (1, 1))), 512, (1, 1)),
            16_976,
        ),
    ],
    ids=("depthwise", "odd channels", "strided", "float"),
)
def test_the_kernels_of_generation_2_ask_for_more(dtype, shape, layers, least):
    """`least` is the greater of what NXP's sources of SDK 2.10 and 2.13 needed."""
    b = GraphBuilder(0, dtype)
    data = write_tflite(b.graph(layers(b, b.input(shape))))
    assert arena_size(data) < least <= arena_size(data, oldest=Release(2, 10)) <= 1.2 * least


def test_resource_variables_have_room_beside_their_copies():
    model = FloatModel(1000)
    state = Tensor("state", model.x.shape, model.x.dtype, is_variable=True)
    y = model.binary("ADD", model.add("READ_VARIABLE", [state], state.shape), model.x)
    model.append(Op("ASSIGN_VARIABLE", [state, y], []))
    assert arena_need(write_tflite(Graph(model.ops, [model.x], [y]))).used > 4 * state.nbytes


def test_a_4_bit_depthwise_filter_needs_scratch():
    b = GraphBuilder(0)
    x = b.input((1, 3, 3, 256))
    filters = Tensor(
        "filters", (1, 3, 3, 256), x.dtype, x.quantization, np.full((1, 3, 3, 256), 127, np.int8)
    )
    b.op("DEPTHWISE_CONV_2D", [x, filters], b.tensor(x.shape))
    eight_bit = arena_need(write_tflite(b.graph())).used
    filters.data = filters.data // 16
    assert arena_need(write_tflite(b.graph())).used >= eight_bit + 2 * filters.size
