"""`adapt`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import options, task_options
from .conversion import InputShapes, input_shape_of
from .option_groups import with_groups
from .output import print_table, report

if TYPE_CHECKING:
    from ..host_tools.adapt.record import Adaptation

app = typer.Typer()


@app.command()
@with_groups
def adapt(
    model: options.Model,
    data: Annotated[
        Path,
        typer.Option("--data", metavar="DATA", help="Samples to train on. Only --new-classes needs labels."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .tflite file to write.")],
    new_classes: Annotated[
        bool, typer.Option("--new-classes", help="Learn the data's classes in place of the model's.")
    ] = False,
    max_ms: Annotated[
        float | None, typer.Option(help="The most time for an inference, as `profile` estimates it.")
    ] = None,
    max_ram: options.MaxRam = None,
    max_flash: Annotated[
        int | None,
        typer.Option(metavar="BYTES", parser=options.byte_count, help="The most flash for the model."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Of training. By default, more for less data.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the held-out samples and the order of training.")] = 0,
    labels: options.Labels = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    input_shape: InputShapes = None,
    board: options.Board = options.DEFAULT_BOARD,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Teach a trained model your classes, or prune it until it fits your time, RAM and flash."""
    from ..host_tools.adapt.adapt import adapt_model

    result = adapt_model(
        model,
        data,
        output,
        new_classes=new_classes,
        max_ms=max_ms,
        max_ram=max_ram,
        max_flash=max_flash,
        epochs=epochs,
        seed=seed,
        task=task,
        labels=labels,
        preprocessing=preprocessing,
        input_shape=input_shape_of(input_shape),
        board=board,
        force=force,
    )
    report(asdict(result), as_json, lambda: _show(result))


def _show(result: "Adaptation") -> None:
    print_table(["", ">before", ">after"], result.rows())
    print(f"Wrote {result.output} and {result.page}.")
