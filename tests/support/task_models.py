"""Graphs whose outputs a test can choose: each is a part of the input, reshaped."""

import math

import numpy as np
from edgesmith.convert.describing import with_task
from edgesmith.tasks.options import TaskOptions
from support.graphs import GraphBuilder, run_tflm
from support.operator_cases import post_process


def passing_on(
    input_shape, output_shapes, scale=1 / 256, zero_point=-128, as_float=False, labels=None, **options
):
    """The outputs are consecutive parts of the int8 input."""
    build, outputs, start = GraphBuilder(0), [], 0
    x = build.input(input_shape, scale=scale, zero_point=zero_point)
    flat = build.reshape(x, (x.size,))
    for shape in output_shapes:
        size = math.prod(shape)
        part = build.op(
            "SLICE", [flat, build.integers([start]), build.integers([size])], build.like(x, (size,))
        )
        y = build.reshape(part, shape)
        outputs.append(build.op("DEQUANTIZE", [y], build.tensor(shape, "float32")) if as_float else y)
        start += size
    return with_task(build.graph(*outputs), TaskOptions(**options), labels)


def real_outputs(graph, inputs):
    """In float64, from tflite-micro."""
    (outputs,) = run_tflm(graph, [inputs])
    pairs = zip(outputs, graph.outputs, strict=True)
    return [(values.astype(np.float64) - y.zero_point) * (y.scale or 1) for values, y in pairs]


def float_ssd(filters, kernel):
    """A builder whose outputs are the boxes, classes, scores and count."""
    build = GraphBuilder(3, "float32")
    features = build.conv(build.input((1, 16, 16, 3)), filters, stride=(2, 2), padding="SAME")
    encodings, logits = (
        build.reshape(build.conv(features, size, kernel, padding="SAME"), (1, 64, size)) for size in (4, 3)
    )
    post_process(build, encodings, build.op("LOGISTIC", [logits], build.like(logits)), use_regular_nms=True)
    return build
