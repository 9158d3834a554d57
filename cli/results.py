"""run and validate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options, task_options
from .option_groups import Group, with_groups
from .output import print_table, report

if TYPE_CHECKING:
    from ..host_tools.run import Results
    from ..host_tools.validate import Validation

app = typer.Typer()

MATRIX_CLASSES = 16  # a wider matrix does not fit a screen
LISTED_CONFUSIONS = 10
LISTED_WINDOWS = 10

OnBoard = Annotated[
    str | None, typer.Option(help="Run on the board at this port, or on a new one with 'virtual'.")
]


@app.command()
@with_groups
def run(
    model: options.Model,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Pictures, recordings, CSV logs or arrays.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Draw the result in a .png, .jpg or folder, or save it as .csv."),
    ] = None,
    port: OnBoard = None,
    labels: options.Labels = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    calibration: options.Calibration = None,
    board: options.Board = options.DEFAULT_BOARD,
    baud: options.Baud = options.DEFAULT_BAUD,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run the compiled code on your files, and show what it finds."""
    from ..host_tools.run import run_model

    found = run_model(
        model,
        files,
        port,
        output=output,
        labels=labels,
        task=task,
        preprocessing=preprocessing,
        calibration=calibration,
        board=board,
        baud=baud,
        force=force,
    )
    report(vars(found), as_json, lambda: _show_results(found))


def _show_results(found: "Results") -> None:
    from ..tasks.outputs import OUTPUTS

    show = OUTPUTS[found.task].show
    for result in found.results:
        windows = result.get("windows", [])
        counted = f", {len(windows):,} windows" if windows else ""
        print(f"{result['file']}{counted}: {show(result)}")
        for number, window in enumerate(windows[:LISTED_WINDOWS] if len(found.results) == 1 else ()):
            print(f"  window {number}: {show(window)}")
        if len(windows) > LISTED_WINDOWS and len(found.results) == 1 and not found.files:
            print(f"  and {len(windows) - LISTED_WINDOWS:,} more; -o FILE.csv saves them all")
    if found.files:
        print(f"Wrote {found.files[0]}" + f" and {len(found.files) - 1:,} more" * (len(found.files) > 1))


def _least(help: str) -> Any:
    return typer.Option(min=0, max=1, metavar="FRACTION", help=f"Exit with 1 below this {help}.")


def _most(help: str) -> Any:
    return typer.Option(min=0, metavar="NUMBER", help=f"Exit with 1 above this {help}.")


def _gates(
    min_accuracy: Annotated[float | None, _least("accuracy")] = None,
    min_hit_rate: Annotated[float | None, _least("share of the spoken words that were heard")] = None,
    max_false_alarms_per_hour: Annotated[float | None, _most("rate of events without a word")] = None,
    max_mae: Annotated[float | None, _most("mean absolute error")] = None,
    max_rmse: Annotated[float | None, _most("root mean squared error")] = None,
    min_auc: Annotated[float | None, _least("area under the ROC curve")] = None,
    min_ap50: Annotated[float | None, _least("average precision at an IoU of 0.5")] = None,
    min_mean_iou: Annotated[float | None, _least("mean intersection over union")] = None,
) -> dict[str, float | None]:
    return dict(locals())


@app.command()
@with_groups
def validate(
    model: options.Model,
    data: Annotated[
        Path,
        typer.Option(
            "--data", metavar="DATA", help="A folder or archive of labelled files, a CSV log, or arrays."
        ),
    ],
    port: OnBoard = None,
    labels: options.Labels = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many samples.")] = None,
    gates: Annotated[dict[str, float | None] | None, Group(_gates)] = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    calibration: options.Calibration = None,
    board: options.Board = options.DEFAULT_BOARD,
    baud: options.Baud = options.DEFAULT_BAUD,
    as_json: options.Json = False,
) -> None:
    """Measure the compiled code on labelled data, and compare its outputs with the reference, bit for bit."""
    from dataclasses import asdict

    from ..host_tools.validate import validate as measure

    result = measure(
        model,
        data,
        port,
        labels=labels,
        task=task,
        limit=limit,
        preprocessing=preprocessing,
        calibration=calibration,
        board=board,
        baud=baud,
    )
    fields = asdict(result)
    report(fields | fields.pop("metrics"), as_json, lambda: _show_validation(result))
    result.require(**gates or {})


def _show_validation(result: "Validation") -> None:
    from ..common.accuracy import show_interval
    from ..convert.graph.departures import describe_departures
    from ..tasks.outputs import FIGURES, show_figure

    if result.by_class:
        key = next(iter(result.metrics))
        print_table(
            ("", f">{FIGURES[key]}"), [(name, show_figure(key, x)) for name, x in result.by_class.items()]
        )
    elif result.confusion is not None:
        _show_confusion(result.labels, result.confusion)
    lines = {
        "Samples": f"{result.samples:,}, on {result.ran_on}",
        **{FIGURES[key]: show_figure(key, value) for key, value in result.metrics.items()},
        "Mismatches": f"{result.mismatches:,} against the reference",
    }
    if result.accuracy_interval:
        lines[FIGURES["accuracy"]] += (
            f" of {result.accuracy_samples:,} {show_interval(result.accuracy_interval)}"
        )
    width = max(map(len, lines)) + 2
    for title, text in lines.items():
        print(f"{title:<{width}}{text}")
    for sentence in describe_departures(result.departures):
        print(sentence)


def _show_confusion(labels: list[str], confusion: Any) -> None:
    import numpy as np

    if len(labels) <= MATRIX_CLASSES:
        rows = [
            (f"{number} {labels[number]}", *row, f"{row[number] / sum(row):.1%}" if sum(row) else "")
            for number, row in enumerate(confusion.tolist())
        ]
        print_table(["True \\ predicted", *(f">{n}" for n in range(len(rows))), ">Right"], rows)
        return
    wrong = confusion - np.diag(confusion.diagonal())
    worst = (divmod(int(at), len(wrong)) for at in np.argsort(-wrong, axis=None)[:LISTED_CONFUSIONS])
    print_table(
        ("True", "Taken for", ">Samples"),
        [(labels[a], labels[b], int(wrong[a, b])) for a, b in worst if wrong[a, b]],
    )
