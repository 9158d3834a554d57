"""An application that MLCommons' own runner can time and score, in place of ours."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ....common.errors import EdgesmithError
from ....convert.graph.ir import Graph
from ....tasks.network import listed
from ....tasks.task import Task
from ...compiler import CompiledModel
from .. import protocol

PICTURE_BENCHMARKS = {(32, 32, 3): "ic01", (96, 96, 3): "vww01"}
KEYWORD_VALUES, ANOMALY_VALUES = 490, 640
# The runner's keyword files are int8, at the input scale of MLPerf's reference model.
KEYWORD_SCALE, KEYWORD_ZERO_POINT = 0.5847029089927673, 83


def mlperf_application(graph: Graph) -> Callable[[CompiledModel], dict[str, str]]:
    """Check the model now, and return what `build_firmware` takes as its application."""
    defines = _benchmark(graph) | {
        "BANNER": f'"{protocol.BANNER}"',
        "ESTIMATE_LINE": f'"{protocol.ESTIMATE_LINE}"',
    }
    if graph.inputs[0].scale:
        limits = np.iinfo(graph.inputs[0].dtype)
        defines |= {"INPUT_LOWEST": limits.min, "INPUT_HIGHEST": limits.max}
    lines = ['#include "model.h"', *(f"#define {name} {value}" for name, value in defines.items())]
    main = Path(__file__).with_name("mlperf_main.c")
    files = {"mlperf_model.h": "\n".join(lines) + "\n", main.name: main.read_text(encoding="utf-8")}
    return lambda _: files


def _benchmark(graph: Graph) -> dict[str, object]:
    """The runner asks the board which benchmark it holds, and sends that one's inputs."""
    if len(graph.inputs) == len(graph.outputs) == 1:
        size, picture = graph.inputs[0].size, Task.of(graph).picture
        shape = picture and (picture.shape.height, picture.shape.width, picture.shape.channels)
        if shape and shape in PICTURE_BENCHMARKS:
            return {
                "BENCHMARK": f'"{PICTURE_BENCHMARKS[shape]}"',
                "SENT_BYTES": size,
                "SENDS_PIXELS": shape[0],
            }
        if size == graph.outputs[0].size == ANOMALY_VALUES:
            return {"BENCHMARK": '"ad01"', "SENT_BYTES": 4 * size, "SENDS_REALS": 1}
        if size == KEYWORD_VALUES:
            scale = {"SENT_SCALE": f"{KEYWORD_SCALE}f", "SENT_ZERO_POINT": KEYWORD_ZERO_POINT}
            return {"BENCHMARK": '"kws01"', "SENT_BYTES": size} | scale
    raise EdgesmithError(
        f"{graph.name} takes {listed(graph.inputs)}, which MLPerf Tiny's runner does not send.",
        "Give a model for ic01 (32x32 RGB), vww01 (96x96 RGB), kws01 (49x10 MFCCs) or ad01 (640 values).",
    )
