"""`run`: what the compiled code finds in the user's files."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, PngImagePlugin

from ..common.console import track
from ..common.errors import EdgesmithError
from ..common.files import MARK, protect_users_file, refuse_overwrite, write_files
from ..common.preprocessing import Preprocessing
from ..common.tables import csv_text
from ..convert.describing import Labels
from ..convert.loading import load_graph
from ..firmware_gen.targets.board import DEFAULT_BOARD
from ..tasks.options import TaskOptions
from ..tasks.outputs.base import Output, Result
from ..tasks.runs import Decoded
from ..tasks.task import Data, Task
from .ports import DEFAULT_BAUD
from .runners import runner

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


@dataclass(frozen=True)
class Results:
    task: str
    results: list[Result]  # one for each file; where it gave several runs, `windows` has a result for each
    ran_on: str
    files: list[Path]  # that were written


def run_model(
    model: str | Path,
    files: str | Path | Sequence[str | Path],
    port: str | None = None,
    *,
    output: str | Path | None = None,
    labels: Labels | None = None,
    task: TaskOptions | str | None = None,
    preprocessing: Preprocessing | None = None,
    calibration: Data | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
    force: bool = False,
) -> Results:
    """Runs on the host build of the C, or with `port` on a board ("virtual" starts one).

    `output` is a .csv for the results, a picture to draw one file's result in, or a folder for several.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]
    output = None if output is None else Path(output)
    _check_files(paths)
    is_table = output is not None and output.suffix.lower() == ".csv"
    drawings = {} if output is None or is_table else _drawing_paths(paths, output, force)
    for target in [output] if output and is_table else drawings.values():
        refuse_overwrite(target, [model, labels if isinstance(labels, str | Path) else None, *paths])

    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels, data=paths[0])
    described = Task.of(graph)
    meaning = described.output
    if drawings and type(meaning).draw is Output.draw:
        raise _nothing_to_draw(f"the task '{meaning.kind}'")
    first = described.input.read(paths[0])  # a wrong file is refused before the wait for the compiler
    described.tell(first[0].pixels is not None)

    results, contents = [], {}
    with runner(graph, described, port, board, baud) as (start, place):
        for number, path in enumerate(track(paths, "Running", len(paths))):
            runs = Decoded.joined(
                start(batch)() for batch in (described.input.read(path) if number else first)
            )
            windows = {"windows": meaning.results(runs)} if len(runs) > 1 and meaning.lists_windows else {}
            results.append({"file": str(path), **meaning.summarise(runs), **windows})
            if path in drawings:
                if (picture := meaning.draw(path, runs)) is None:
                    raise _nothing_to_draw(str(path))
                contents[drawings[path]] = _encoded(picture, drawings[path])
    if output is not None and is_table:
        contents[output] = _table(meaning, results)
    write_files(contents)
    return Results(meaning.kind, results, place, list(contents))


def _check_files(paths: list[Path]) -> None:
    if not paths:
        raise EdgesmithError("No file is given.", "Name a picture, a recording, a log or an array file.")
    for path in paths:
        if path.is_dir():
            raise EdgesmithError(f"{path} is a folder.", "Name its files, or measure on it with `validate`.")
        if not path.exists():
            raise EdgesmithError(f"There is no file at {path}.", "Check the path.")


def _drawing_paths(paths: list[Path], output: Path, force: bool) -> dict[Path, Path]:
    if output.suffix.lower() in _PICTURE_FORMATS and len(paths) == 1:
        return {paths[0]: output}
    if output.is_file() or (output.suffix and not output.is_dir()):
        raise EdgesmithError(
            f"Cannot write the results as {output}.", "Name a .csv, a folder, or for one file a .png or .jpg."
        )
    targets: dict[Path, Path] = {}
    taken: set[str] = set()
    for path in dict.fromkeys(paths):
        name, copies = path.stem, 1
        while name.casefold() in taken:
            name = f"{path.stem}-{(copies := copies + 1)}"
        taken.add(name.casefold())
        targets[path] = output / f"{name}.png"
        refuse_overwrite(targets[path], paths)
        protect_users_file(targets[path], force)
    return targets


def _nothing_to_draw(subject: str) -> EdgesmithError:
    return EdgesmithError(f"There is nothing to draw for {subject}.", "Name a .csv to save the results.")


def _encoded(picture: Image.Image, path: Path) -> bytes:
    content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Comment", MARK)
    picture.save(content, _PICTURE_FORMATS[path.suffix.lower()], pnginfo=notes, compress_level=3, quality=92)
    return content.getvalue()


def _table(meaning: Output, results: list[Result]) -> str:
    rows = (
        (result["file"], number, *row)
        for result in results
        for number, window in enumerate(result.get("windows", [result]))
        for row in meaning.rows(window)
    )
    return csv_text(("file", "window", *meaning.columns), rows)
