"""Drop-in files for an eIQ example that stays on NXP's runtime."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.c_text import c_string
from ...common.console import note, warn
from ...common.errors import EdgesmithError
from ...common.files import is_users_file, keep_original, protect_users_file, refuse_overwrite, write_files
from ...common.pictures import read_picture
from ...common.preprocessing import Preprocessing
from ...common.zoo import resolve_model
from ...convert.graph.ir import Graph, Op
from ...convert.graph.limits import runs_in_tflm
from ...convert.graph.operators import DEFINITIONS, detection
from ...convert.graph.reader import operator_kinds
from ...convert.graph.writer import write_tflite
from ...convert.loading import load_graph
from ...tasks.labels import labels_from_metadata
from ...tasks.network import listed
from ...tasks.options import TaskOptions
from ...tasks.outputs import Classes
from ...tasks.task import Task
from ..emit import TEMPLATES
from ..targets.board import DEFAULT_BOARD, load_board
from ..task_code import TASK_FILES, picture_values, task_declarations, task_parts, task_sources
from .arena import arena_size
from .example import example_problems
from .kernel_memory import LAST_OLDER_KERNELS
from .older_kernels import WITH_EXACT_KERNELS, beyond_older_kernels, for_older_kernels
from .releases import Generation, Sdk, choose_sdk, first_release, resolver_method

BYTES_A_LINE = 16
MID_GREY = 128
ON_CHIP_RAM_BYTES = 1 << 20
MAX_OPERATOR_VERSION = 15  # beyond any that exists: the runtime's kernel checks the types itself
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@dataclass(frozen=True)
class Headers:
    files: list[Path]
    model_bytes: int
    arena_bytes: int | None  # None in the first generation, which uses the heap
    operators: list[str]
    missing_operators: list[str]
    preprocessing: str | None
    warnings: list[str]
    generation: int


def write_headers(
    model: str | Path,
    output: str | Path,
    *,
    labels: str | Path | None = None,
    image: str | Path | None = None,
    generation: int | None = None,
    sdk_version: str | None = None,
    preprocessing: Preprocessing | None = None,
    task: TaskOptions | str | None = None,
    calibration: str | Path | None = None,
    board: str | Path = DEFAULT_BOARD,
    force: bool = False,
) -> Headers:
    """Write model_data.h, model_ops.cpp, labels.h and image_data.h into the folder `output`.

    A task that the example cannot show gets its C too, which model_task.h declares.
    They suit every release of the `generation`, 3 by default, or else the one that `sdk_version` names.
    """
    output, image = Path(output), None if image is None else Path(image)
    sdk = choose_sdk(generation, sdk_version)
    source = resolve_model(model)
    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels)
    described = Task.of(graph)
    described.tell()
    restated = for_older_kernels(graph, sdk.oldest)
    if restated is not graph:
        note(f"Layers that SDK {sdk.oldest} computes wrongly are written in another form.")
    is_unchanged = source.suffix.lower() == ".tflite" and calibration is None and restated is graph
    # Files leave the shapes off this operator's outputs, and the runtime then writes past their ends.
    is_unchanged &= not any(op.kind == detection.KIND for op in graph.ops)
    data = source.read_bytes() if is_unchanged else write_tflite(restated)
    kinds = operator_kinds(data, graph.name)
    missing = [kind for kind in kinds if not sdk.has(kind)]
    too_old = _too_old_for(graph, sdk)
    arena = arena_size(data, graph.name, sdk.oldest)
    _check_fit(graph.name, len(data), arena, board)

    values = picture_values(graph) | {
        "generation": sdk.generation,
        "too_old": too_old and c_string(too_old),
        "model_name": c_string(graph.name),
        "data": _hex_lines(data),
        "model_bytes": len(data),
        "arena": arena,
        "operators": [(kind, resolver_method(kind)) for kind in kinds if kind not in missing],
        "missing": missing,
        "max_version": MAX_OPERATOR_VERSION,
        "labels": [c_string(name) for name in _example_labels(graph, described)],
        "image_name": c_string(image.stem if image else "grey"),
        "pixels": _test_image(graph, described, image),
    }
    names = ("model_data.h", "model_ops.cpp", "labels.h", "image_data.h")
    files = {output / name: TEMPLATES.get_template(f"eiq/{name}.j2").render(values) for name in names}
    task_files = _task_files(graph, described)
    for name in task_files:
        protect_users_file(output / name, force)
    files |= {output / name: text for name, text in task_files.items()}
    for path in files:
        refuse_overwrite(path, [source, labels, image])
    for path in files:
        if copy := keep_original(path):
            note(f"The earlier {path.name} is kept as {copy.name}.")
    write_files(files)
    for ending in (
        *TASK_FILES,
        "_task.h",
        "_task.c",
    ):  # one left by an earlier model would be built with this one
        if (stale := output / f"model{ending}") not in files and stale.is_file() and not is_users_file(stale):
            stale.unlink()

    warnings = [*_runtime_problems(graph, kinds, sdk), *example_problems(graph)]
    for warning in warnings:
        warn(warning)
    picture = described.picture
    return Headers(
        list(files),
        len(data),
        None if sdk.generation == Generation.FULL_TFLITE else arena,
        kinds,
        missing,
        picture.describe().removeprefix("Pictures: ") if picture else None,
        warnings,
        int(sdk.generation),
    )


def _hex_lines(data: bytes) -> str:
    lines = (data[start : start + BYTES_A_LINE].hex(" ") for start in range(0, len(data), BYTES_A_LINE))
    return ",\n    ".join("0x" + line.replace(" ", ", 0x") for line in lines)


def _check_fit(name: str, model_bytes: int, arena: int, board: str | Path) -> None:
    spec = load_board(board)
    ram = spec.sdram.size if spec.sdram else ON_CHIP_RAM_BYTES
    for what, needed, present in (("flash", model_bytes, spec.flash.size), ("RAM", arena, ram)):
        if needed > present:
            raise EdgesmithError(
                f"{name} needs {needed:,} bytes of {what}, and {spec.name} has {present:,}.",
                "Quantize or shrink the model, or describe your own board with --board.",
            )


def _example_labels(graph: Graph, task: Task) -> list[str]:
    """The example looks one up for each value along the first output's last axis."""
    count = (graph.outputs[0].shape or (1,))[-1]
    names = (labels_from_metadata(graph.metadata) or task.output.names or [])[-count:]
    return names if len(names) == count else [str(number) for number in range(count)]


def _task_files(graph: Graph, task: Task) -> dict[str, str]:
    """None for what the example does by itself: a classifier of pictures or arrays."""
    if not task.stream and (isinstance(task.output, Classes) or task.is_unknown):
        return {}
    parts = task_parts(task)
    values = {"graph": graph, "declarations": task_declarations(parts)}
    files = {
        name: TEMPLATES.get_template(f"eiq/{name}.j2").render(values)
        for name in ("model_task.h", "model_task.c")
    }
    return files | task_sources(parts, "model", "model_task.h")


def _test_image(graph: Graph, task: Task, image: Path | None) -> np.ndarray:
    """The example copies as many bytes as the input has values, unchecked, so this always has that many."""
    picture = task.picture
    if image is None:
        return np.full(graph.inputs[0].size if graph.inputs else 1, MID_GREY, np.uint8)
    if picture is None:
        raise EdgesmithError(
            f"{graph.name} takes {listed(graph.inputs)}, which is not plainly a picture.",
            "Leave out --image, or if it is one, give --input picture.",
        )
    pixels = picture.fitted(read_picture(image))
    return (np.moveaxis(pixels, -1, 0) if picture.shape.channels_first else pixels).ravel()


def _too_old_for(graph: Graph, sdk: Sdk) -> str | None:
    """The message with which an SDK that would give wrong results stops its build."""
    layers = beyond_older_kernels(graph)
    if not layers or sdk.oldest >= WITH_EXACT_KERNELS or sdk.generation == Generation.FULL_TFLITE:
        return None
    cause = f"SDKs before {WITH_EXACT_KERNELS} compute this model's {layers[0].kind} wrongly."
    if sdk.newest < WITH_EXACT_KERNELS:
        raise EdgesmithError(cause, "Use a later SDK, or replace the runtime with `edgesmith compile --sdk`.")
    return cause


def _runtime_problems(graph: Graph, kinds: list[str], sdk: Sdk) -> Iterator[str]:
    is_micro = sdk.generation != Generation.FULL_TFLITE
    for kind in kinds:
        since = first_release(kind) if is_micro else None
        if not sdk.has(kind):
            before = f" before SDK {since}" if since else ""
            yield f"eIQ lacks {kind}{before}, so AllocateTensors() will fail. Register a kernel of your own."
        elif since and since > sdk.oldest:
            yield f"{kind} needs SDK {since} or later. An older one stops at model_ops.cpp."
    if not is_micro:
        return
    known = [op for op in graph.ops if op.kind in DEFINITIONS and sdk.has(op.kind)]
    for kind in dict.fromkeys(op.kind for op in known if any(op.inputs) and not runs_in_tflm(op)):
        yield f"eIQ lacks {kind} for this model's types. `edgesmith convert` rewrites it; `compile` runs it."
    if sdk.newest > LAST_OLDER_KERNELS and any(_has_unequal_strides(op) for op in graph.ops):
        yield "SDK 25.09 computes an int8 TRANSPOSE_CONV with unequal strides wrongly. `compile` runs it."
    if "VAR_HANDLE" in kinds:
        yield "The model has resource variables: give the interpreter a MicroResourceVariables in model.cpp."
    weighted = [
        op for op in graph.all_ops() if op.kind in _WEIGHTED and op.optional_input(0) and op.optional_input(1)
    ]
    if any(op.input().dtype == np.uint8 for op in weighted):
        yield "TensorFlow Lite Micro has no uint8 kernels. Convert the model to int8, or use --generation 1."
    if any(op.input().dtype.kind == "f" and op.input(1).dtype.kind != "f" for op in weighted):
        yield "TensorFlow Lite Micro cannot run int8 weights on float activations. Quantize the model fully."


def _has_unequal_strides(op: Op) -> bool:
    is_transposed = op.kind == "TRANSPOSE_CONV" and op.output.dtype == np.int8
    return is_transposed and op.option("stride_h") != op.option("stride_w")
