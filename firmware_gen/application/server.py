"""The protocol's server as C, for our own firmware and for the user's alike."""

import zlib
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...tasks.task import Task
from ..emit import TEMPLATES
from ..targets.frames import frame_header
from ..targets.system_registers import CPUID, VIRTUAL_CPUID
from ..task_code import RESULT_FILE, task_parts
from . import protocol
from .fingerprint import fingerprint

if TYPE_CHECKING:
    from ..compiler import CompiledModel

LONG_RUN_CYCLES = 1 << 28  # as modelled; slow memory could stretch that past the counter's 32 bits
PROFILE_HOOK = "model_profile_layer"  # as the generated code calls it, with MODEL_PROFILE defined
LAYER_NAME_CHARACTERS = 48  # the last ones, which are those that differ


def server_files(model: "CompiledModel", layer_hook: str = PROFILE_HOOK, costs: Any = None) -> dict[str, str]:
    task = Task.of(model.graph)
    description = replace(describe(task, model), costs=costs)
    values = {
        "name": model.name,
        "NAME": model.name.upper(),
        "graph": model.graph,
        "task": task,
        "protocol": protocol,
        "frames": frame_header(),
        "description": description,
        "description_bytes": np.frombuffer(description.encode(), np.uint8),
        "may_outlast_counter": model.cycles > LONG_RUN_CYCLES,
        "layer_hook": layer_hook,
        "flash_section": model.placement and model.placement.flash_section,
        "cpuid": CPUID,
        "virtual_cpuid": VIRTUAL_CPUID,
    }
    return {
        f"{model.name}_server.{kind}": TEMPLATES.get_template(f"server/server.{kind}.j2").render(values)
        for kind in "hc"
    }


def with_server(model: "CompiledModel") -> dict[str, str]:
    """The model's files and a server, for a project that the host knows nothing of.

    So the server carries the layers' costs, and the model calls it after each with no flag to set.
    """
    hook, source = f"{model.name}_server_note_layer", f"{model.name}.c"
    costs = {
        "layers": [
            asdict(replace(layer, name=layer.name[-LAYER_NAME_CHARACTERS:])) for layer in model.layers
        ],
        "ram_bytes": model.ram_bytes,
        "working_ram_bytes": model.program.ram_bytes,
        "flash_bytes": model.flash_bytes,
        "placement": model.placement.summary() if model.placement else {},
    }
    heading, rest = model.files[source].split("\n", 1)
    calls = f"#undef MODEL_PROFILE\n#define MODEL_PROFILE\n#define {PROFILE_HOOK} {hook}"
    return model.files | {source: f"{heading}\n{calls}\n{rest}"} | server_files(model, hook, costs)


def describe(task: Task, model: "CompiledModel") -> protocol.Description:
    return protocol.Description(
        model.graph,
        fingerprint(model.graph),
        any(tensor.is_variable for tensor in model.graph.tensors()),
        len(model.layers),
        code_checksum(model),
        *task_checksums(task),
        sample_bytes=task.stream.channels * task.stream.sample_type.itemsize if task.stream else 0,
        result_bytes=task.output.record.itemsize,
    )


def task_checksums(task: Task) -> tuple[int | None, int]:
    """Of the stream's C, if there is one, and of the decoder's."""
    parts = task_parts(task)
    return parts[task.stream.c_file].checksum if task.stream else None, parts[RESULT_FILE].checksum


def code_checksum(model: "CompiledModel") -> int:
    """Tells whether a board's code and its placement are those of a model compiled here."""
    layers = [(layer.kind, layer.macs, layer.bands) for layer in model.layers]
    return zlib.crc32(repr((layers, model.ram_bytes, model.limits)).encode())
