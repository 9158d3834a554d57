"""The application's C files for a compiled model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.c_text import c_string
from ...common.console import note
from ...common.preprocessing import quantize
from ...convert.graph.ir import Graph
from ...tasks.outputs import Classes
from ...tasks.task import Task
from ..compiler import CompiledModel
from ..emit import TEMPLATES
from . import protocol
from .server import server_files

BLANK_SAMPLE_VALUES = 64  # repeated to fill an input or a stream
EIQ_BANNER_LINE = "Detection threshold: 0%"


@dataclass(frozen=True)
class Sample:
    """What the firmware runs when no host wants it."""

    arrays: list[np.ndarray]  # one for each input, or one stream
    stream_length: int = 0
    frame: tuple[int, int] | None = None


def application(
    graph: Graph, sample: Path | None = None, runs_sample: bool = True
) -> Callable[[CompiledModel], dict[str, str]]:
    """Check the sample now, and return what `build_firmware` takes as its application.

    `sample` is any file that the model's task takes. Without it the sample is all zeros. Firmware
    that runs no sample only waits for a host.
    """
    task = Task.of(graph)
    embedded = _blank_sample(graph, task) if sample is None else _load_sample(task, sample)

    def sources(model: CompiledModel) -> dict[str, str]:
        settings = TEMPLATES.get_template("application/app_model.h.j2").render(
            graph=graph,
            task=task,
            name=c_string(graph.name),
            banner_line=EIQ_BANNER_LINE if isinstance(task.output, Classes) else f"{task.output.describe()}.",
            sample=embedded,
            runs_sample=runs_sample,
            samples=[np.frombuffer(array.tobytes(), np.uint8) for array in embedded.arrays],
            protocol=protocol,
        )
        fixed = {path.name: path.read_text(encoding="utf-8") for path in _fixed_sources()}
        return fixed | {"app_model.h": settings} | server_files(model)

    return sources


def _fixed_sources() -> list[Path]:
    return sorted(Path(__file__).with_name("c").glob("*.[ch]"))


def _blank_sample(graph: Graph, task: Task) -> Sample:
    if stream := task.stream:
        silence = np.zeros(
            (max(1, BLANK_SAMPLE_VALUES // stream.channels), stream.channels), stream.sample_type
        )
        return Sample([silence], len(stream.typical_signal()))
    return Sample([quantize(np.zeros(min(x.size, BLANK_SAMPLE_VALUES)), x) for x in graph.inputs])


def _load_sample(task: Task, path: Path) -> Sample:
    batch, *others = task.input.read(path)
    if task.stream and batch.signal is not None:
        if others:
            note(f"Only the first {len(batch.signal):,} unbroken samples of {path} are embedded.")
        return Sample([batch.signal.astype(task.stream.sample_type)], len(batch.signal))
    inputs = task.input.encode(batch)
    if len(inputs[0]) > 1:
        note(f"{path} holds {len(inputs[0]):,} samples. The first is embedded.")
    return Sample([values[0] for values in inputs], frame=batch.frames[0] if batch.frames else None)
