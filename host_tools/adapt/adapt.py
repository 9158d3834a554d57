"""`adapt`, top to bottom."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...common.console import note
from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite, write_files
from ...common.html_report import is_our_page
from ...common.preprocessing import Preprocessing
from ...common.quiet import quietly
from ...convert.adaptation.material import Material, open_material
from ...convert.describing import Labels, with_learnt_task
from ...convert.graph.ir import Graph
from ...convert.graph.operators.definition import count_macs
from ...convert.graph.reader import read_tflite
from ...convert.graph.writer import write_tflite
from ...convert.importers.input_shapes import InputShape
from ...convert.importers.opening import open_source
from ...convert.importers.source import loading_tensorflow
from ...convert.quantization.quantizer import quantize_graph
from ...convert.samples import Samples
from ...convert.training.journal import Journal, is_journal
from ...convert.training.lessons import Lesson
from ...firmware_gen.targets.board import DEFAULT_BOARD
from ...tasks.options import TaskOptions
from ...tasks.task import Data
from .meter import Meter
from .page import adaptation_page
from .record import Adaptation, Step, figures_of, step_of

if TYPE_CHECKING:
    from ...convert.adaptation.shrinking import Stage

_UNFINISHED_KEY = "edgesmith.over_budget"
_CALIBRATION_SAMPLES = 500
_NEW_CLASS_EPOCHS, _NEW_CLASS_RATE = 40, 0.05
_LEAST_EPOCHS, _MOST_EPOCHS = 4, 200
_USUAL_WORK = 3e13  # MACs of the original model, over all the samples that are seen
_REFITS = 3


def adapt_model(
    model: Any,
    data: Data,
    output: str | Path,
    *,
    new_classes: bool = False,
    max_ms: float | None = None,
    max_ram: int | None = None,
    max_flash: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    task: TaskOptions | str | None = None,
    labels: Labels | None = None,
    preprocessing: Preprocessing | None = None,
    input_shape: InputShape | None = None,
    board: str | Path = DEFAULT_BOARD,
    force: bool = False,
) -> Adaptation:
    """Write `model` as an int8 .tflite that fits the budgets. With `new_classes`, it learns the data's.

    An HTML page is written beside it. If a budget cannot be met, the smallest model that was reached is
    kept as NAME.checkpoint.tflite, and the error says what it takes.
    """
    output, limits = Path(output), (max_ms, max_ram, max_flash)
    page, journal_path, unfinished = (
        output.with_suffix(x) for x in (".html", ".checkpoint.npz", ".checkpoint.tflite")
    )
    _check_request(output, new_classes, limits, epochs, seed)
    for path, is_ours in {page: is_our_page, journal_path: is_journal, unfinished: _is_unfinished}.items():
        protect_users_file(path, force, is_ours)
    for path in (output, page):
        refuse_overwrite(path, [x for x in (model, data, labels, board) if isinstance(x, str | Path)])
    if force and journal_path.is_file() and not is_journal(journal_path.read_bytes()):
        journal_path.unlink()
    meter = Meter(board, *limits)
    if isinstance(data, str | Path) and not Path(data).exists():  # before the wait for a framework
        raise EdgesmithError(f"There is no data at {data}.", "Check the path.")
    source = open_source(model, input_shape, ".keras")
    material = open_material(source, data, task, labels, preprocessing, new_classes, seed)
    journal = Journal(journal_path, _identity(material, [new_classes, limits, epochs, seed, str(board)]))

    original = material.quantized or _quantized(material.original, material.lesson, material.examples)
    before = figures_of(original, meter, None if new_classes else material.test)
    note(f"{original.name} takes {meter.describe(before.use)}.")
    steps: list[Step] = []
    with quietly("convert"):
        for stage, adapted in _stages(material, meter, journal, new_classes, epochs, seed):  # noqa: B007
            steps.append(step_of(stage))
            note(f"{stage.name}: {meter.describe(stage.use)}. {steps[-1].describe()}")
    content = write_tflite(adapted)
    after = figures_of(read_tflite(content, output.stem), meter, material.test)
    result = Adaptation.of(output, page, before, after, steps, max_ms)
    if overs := meter.exceeded(after.use):
        marked = replace(adapted, metadata=adapted.metadata | {_UNFINISHED_KEY: b"1"})
        write_files(
            {unfinished: write_tflite(marked), page: adaptation_page(replace(result, output=unfinished))}
        )
        journal_path.unlink(missing_ok=True)
        accuracy = "" if after.accuracy is None else f", at an accuracy of {after.accuracy:.2%}"
        raise EdgesmithError(
            f"The budget cannot be met: the smallest model reached is over {' and '.join(overs)}. "
            f"It takes {meter.describe(after.use)}{accuracy}.",
            f"It is kept as {unfinished}. Use that, raise the budget, or start from a smaller model.",
        )
    write_files({output: content, page: adaptation_page(result)})
    journal_path.unlink(missing_ok=True)
    return result


def _stages(
    material: Material, meter: Meter, journal: Journal, new_classes: bool, epochs: int | None, seed: int
) -> Iterator[tuple["Stage", Any]]:
    """Each with its quantized form, if that was made. The last has one."""
    with loading_tensorflow():
        from ...convert.adaptation.school import School, usual_rate
        from ...convert.adaptation.shrinking import Budget, Stage, last_round, shrink

    def finished(stage: Stage) -> tuple[Stage, Graph]:
        quantized = _quantized(stage.graph, stage.school.lesson, material.examples)
        return replace(stage, use=meter.use(quantized)), quantized

    graph, school = material.start, School(material.lesson, journal, seed)
    an_epoch = len(material.lesson.trained) * sum(map(count_macs, graph.ops))
    usual = float(np.clip(_USUAL_WORK / an_epoch, _LEAST_EPOCHS, _MOST_EPOCHS))
    if new_classes:
        count = school.steps(epochs or min(usual, _NEW_CLASS_EPOCHS))
        graph, _ = school.train("Learning the classes", graph, count, usual_rate(count, _NEW_CLASS_RATE))
    school = replace(school, lesson=replace(school.lesson, teacher=graph))
    stage, quantized = finished(
        Stage("New classes" if new_classes else "Original", graph, np.ones(3), school)
    )
    yield stage, quantized
    if not meter.exceeded(stage.use):
        return
    budget, count = Budget(meter.limits, meter.use, meter.cycles), school.steps(epochs or usual)
    for stage in shrink(stage, budget, count):  # noqa: B020
        if not stage.is_last:
            yield stage, None
    for number in range(_REFITS):
        expected, (stage, quantized) = stage.use, finished(stage)
        yield stage, quantized
        if not meter.exceeded(stage.use) or meter.exceeded(expected) or number + 1 == _REFITS:
            return
        # Calibration added layers or wider tensors, which the quick estimates lack.
        budget = replace(budget, limits=meter.limits * np.minimum(expected / stage.use, 1))
        stage = last_round(
            f"Correction {number + 1}", replace(stage, use=expected), budget, max(count // 10, 1), gently=True
        )


def _quantized(graph: Graph, lesson: Lesson, examples: Dataset) -> Graph:
    samples = Samples(lesson.samples.dataset.take(lesson.trained[:_CALIBRATION_SAMPLES]), graph)
    return with_learnt_task(quantize_graph(graph, samples, with_care=True).quantized.graph, examples)


def _check_request(
    output: Path, new_classes: bool, limits: tuple[float | None, ...], epochs: int | None, seed: int
) -> None:
    if output.suffix.lower() != ".tflite" or output.is_dir():
        raise EdgesmithError(f"Cannot write a model as {output}.", "Name a file that ends in .tflite.")
    if not new_classes and limits == (None, None, None):
        raise EdgesmithError(
            "There is nothing to adapt to.", "Give --new-classes, --max-ms, --max-ram or --max-flash."
        )
    if not all(value is None or value > 0 for value in (*limits, epochs)) or seed < 0:
        raise EdgesmithError(
            "Budgets and epochs must be above zero, and the seed not below.", "Check the options."
        )


def _is_unfinished(content: bytes) -> bool:
    return _UNFINISHED_KEY.encode() in content


def _identity(material: Material, options: list[Any]) -> str:
    digest, lesson = hashlib.sha256(repr(options).encode()), material.lesson
    digest.update(write_tflite(material.original))
    for values in (*lesson.inputs, *([] if lesson.labels is None else [lesson.labels])):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
