"""The application's C files for a compiled model."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...common.c_text import c_string
from ...common.errors import EdgesmithError
from ...common.preprocessing import quantize
from ...convert.graph.ir import Graph, Tensor
from ..compiler import CompiledModel
from ..emit import TEMPLATES
from ..model_io import (
    Meaning,
    as_input,
    class_names,
    fingerprint,
    output_meaning,
    require_picture_input,
    score_count,
)
from ..targets.frames import frame_header
from . import protocol

BLANK_SAMPLE_VALUES = 64  # repeated to fill an input
LONG_RUN_CYCLES = 1 << 28  # as modelled; slow memory could stretch that past the counter's 32 bits


def application(
    graph: Graph, labels: Path | None = None, image: Path | None = None
) -> Callable[[CompiledModel], dict[str, str]]:
    """Check the labels and the sample now, and return what `build_firmware` takes as its application.

    `image` is a picture, or an .npy file with one input. Without it the sample is all zeros.
    """
    names = class_names(graph, labels)
    samples = (
        [_blank_sample(tensor) for tensor in graph.inputs] if image is None else _load_sample(graph, image)
    )
    scores = graph.outputs[0]
    # eIQ reads a softmax's top value as 100%, not as 255/256.
    steps = (
        255.0
        if scores.scale == 1 / 256 and output_meaning(graph) == Meaning.SCORES
        else 1 / (scores.scale or 1.0)
    )

    def sources(model: CompiledModel) -> dict[str, str]:
        is_stateful = any(tensor.is_variable for tensor in graph.tensors())
        description = protocol.Description(
            graph, fingerprint(graph), is_stateful, len(model.layers), code_checksum(model)
        )
        settings = TEMPLATES.get_template("application/app_model.h.j2").render(
            graph=graph,
            name=c_string(graph.name),
            labels=[c_string(name) for name in names],
            samples=[np.frombuffer(sample.tobytes(), np.uint8) for sample in samples],
            description=description,
            description_text=c_string(description.encode().decode()),
            score_count=score_count(graph),
            score_steps=steps,
            may_outlast_counter=sum(layer.cycles for layer in model.layers) > LONG_RUN_CYCLES,
            meaning=output_meaning(graph),
            protocol=protocol,
        )
        fixed = {path.name: path.read_text(encoding="utf-8") for path in _fixed_sources()}
        return fixed | {"app_model.h": settings, "frame.h": frame_header()}

    return sources


def code_checksum(model: CompiledModel) -> int:
    """Tells whether a board's code and its placement are those of a model compiled here."""
    layers = [(layer.kind, layer.macs, layer.bands) for layer in model.layers]
    return zlib.crc32(repr((layers, model.ram_bytes, model.limits)).encode())


def _fixed_sources() -> list[Path]:
    return sorted(Path(__file__).with_name("c").glob("*.[ch]"))


def _blank_sample(tensor: Tensor) -> np.ndarray:
    return quantize(np.zeros(min(tensor.size, BLANK_SAMPLE_VALUES)), tensor)


def _load_sample(graph: Graph, path: Path) -> list[np.ndarray]:
    if path.suffix.lower() != ".npy":
        return [require_picture_input(graph, "Give --image an .npy file with one sample.").load(path)]
    if len(graph.inputs) != 1:
        raise EdgesmithError(
            f"{graph.name} has {len(graph.inputs)} inputs, and {path} holds one.",
            "Leave out --image, and send inputs with Board.infer().",
        )
    try:
        values = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise EdgesmithError(f"{path} is not an array of numbers.", "Save it with numpy.save().") from error
    return [as_input(values, graph.inputs[0])]
