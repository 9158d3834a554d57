from pathlib import Path
from typing import Annotated

import typer

from . import options, task_options
from .option_groups import with_groups
from .output import report

app = typer.Typer()


@app.command()
@with_groups
def header(
    model: options.Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write into.")],
    labels: options.Labels = None,
    image: options.Image = None,
    generation: Annotated[
        int | None,
        typer.Option(min=1, max=3, help="Suit the SDKs of 2020 (1), 2.10 to 2.13 (2), or from 2.14 on (3)."),
    ] = None,
    sdk_version: Annotated[
        str | None, typer.Option(help="Suit this SDK, such as 2.13 or 24.12.", show_default="2.14 and later")
    ] = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    calibration: options.Calibration = None,
    board: options.Board = options.DEFAULT_BOARD,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write drop-in headers for an MCUXpresso eIQ project."""
    from dataclasses import asdict

    from ..firmware_gen.eiq.header import write_headers

    headers = write_headers(
        model,
        output,
        labels=labels,
        image=image,
        generation=generation,
        sdk_version=sdk_version,
        preprocessing=preprocessing,
        task=task,
        force=force,
        calibration=calibration,
        board=board,
    )

    def show() -> None:
        print(f"Model      {headers.model_bytes:,} bytes")
        if headers.arena_bytes:
            advice = (
                ": set kTensorArenaSize in model.cpp to MODEL_ARENA_SIZE" if headers.generation == 2 else ""
            )
            print(f"Arena      {headers.arena_bytes:,} bytes{advice}")
        print(f"Operators  {', '.join(headers.operators)}")
        print(f"Wrote      {', '.join(path.name for path in headers.files)} in {output}")

    report(asdict(headers), as_json, show)
