"""`adapt`, top to bottom."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite, write_files
from ...common.html_report import is_our_page
from ...common.preprocessing import Preprocessing
from ...common.quiet import quietly
from ...convert.adaptation.material import Material, open_material
from ...convert.describing import Labels
from ...convert.graph.reader import read_tflite
from ...convert.graph.writer import write_tflite
from ...convert.importers.input_shapes import InputShape
from ...convert.importers.opening import open_source
from ...convert.importers.source import loading_tensorflow
from ...convert.training.journal import Journal, is_journal
from ...firmware_gen.targets.board import DEFAULT_BOARD
from ...tasks.options import TaskOptions
from ...tasks.task import Data
from .meter import Meter
from .page import adaptation_page
from .record import Adaptation, figures_of

_UNFINISHED_KEY = "edgesmith.over_budget"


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
    for path in (output, page, unfinished):
        refuse_overwrite(path, [x for x in (model, data, labels, board) if isinstance(x, str | Path)])
    meter = Meter(board, *limits)
    if isinstance(data, str | Path) and not Path(data).exists():  # before the wait for a framework
        raise EdgesmithError(f"There is no data at {data}.", "Check the path.")
    source = open_source(model, input_shape, ".keras")
    material = open_material(source, data, task, labels, preprocessing, new_classes, seed)
    journal = Journal(
        journal_path, _identity(material, [new_classes, limits, epochs, seed, str(board)]), force
    )

    original = material.quantized or material.quantize(material.original, material.lesson)
    before = figures_of(original, meter, None if new_classes else material.test)
    with _told_of_resuming(journal_path), quietly("convert"):
        with loading_tensorflow():
            from .job import Job

        job = Job(material, meter, journal, epochs, seed)
        adapted = job.run(original, before.use)
    content = write_tflite(adapted)
    with _told_of_resuming(journal_path):
        after = figures_of(read_tflite(content, output.stem), meter, material.test)
    result = Adaptation.of(output, page, before, after, job.steps, max_ms)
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
    if max_ram:
        note(f"Give `build` --max-ram {max_ram} too. Without it, a build takes more RAM to be faster.")
    return result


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


@contextmanager
def _told_of_resuming(journal: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if journal.exists():
            note(f"Stopped. The same command resumes from {journal}.")
        raise


def _is_unfinished(content: bytes) -> bool:
    return _UNFINISHED_KEY.encode() in content


def _identity(material: Material, options: list[Any]) -> str:
    digest, lesson = hashlib.sha256(repr(options).encode()), material.lesson
    digest.update(write_tflite(material.original))
    for values in (*lesson.inputs, *([] if lesson.labels is None else [lesson.labels])):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
