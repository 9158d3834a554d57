from pathlib import Path
from typing import Annotated

import typer

from . import options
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
        int, typer.Option(min=1, max=3, help="Of the example. 1: SDKs of 2020, 2: 2021-23, 3: 24.12.")
    ] = 3,
    preprocessing: options.MeanStdBgr = None,
    calibration: options.Calibration = None,
    board: options.Board = options.DEFAULT_BOARD,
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
        preprocessing=preprocessing,
        calibration=calibration,
        board=board,
    )

    def show() -> None:
        print(f"Model      {headers.model_bytes:,} bytes")
        if headers.arena_bytes:
            advice = ": set kTensorArenaSize in model.cpp to MODEL_ARENA_SIZE" if generation == 2 else ""
            print(f"Arena      {headers.arena_bytes:,} bytes{advice}")
        print(f"Operators  {', '.join(headers.operators)}")
        print(f"Wrote      {', '.join(path.name for path in headers.files)} in {output}")

    report(asdict(headers), as_json, show)
