"""scenes and segment."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.errors import needs_extra
from .options import DEFAULT_BAUD, DEFAULT_BOARD, Baud, Board, Force, Json
from .output import print_table, report

app = typer.Typer()

UNIT_NAMES = "m, cm, mm, ft, us-ft or in"
Workers = Annotated[int | None, typer.Option(help="Local processes. The default is one a core, up to 8.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run on.")]


@app.command()
def scenes(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .h5 file. A .png is drawn beside it.")],
    meshes: Annotated[Path | None, typer.Option(help="Your meshes, in a folder for each class.")] = None,
    slices: Annotated[int, typer.Option(help="How many slices to make.")] = 1000,
    seed: int = 0,
    kind: Annotated[
        str, typer.Option(help="site, building (one, scanned inside and out) or town (finished streets).")
    ] = "site",
    sampling: Annotated[
        str, typer.Option(help="stations, drone, aircraft, scanner (a mix of those), or surface (by area).")
    ] = "scanner",
    points: Annotated[int, typer.Option(help="Points in a slice.")] = 2500,
    units: Annotated[str | None, typer.Option(help=f"The meshes' unit: {UNIT_NAMES}.")] = None,
    up: Annotated[str | None, typer.Option(help="The meshes' upward axis: x, y or z.")] = None,
    procedural: Annotated[bool, typer.Option(help="Add built-in shapes to your meshes.")] = True,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Generate labelled construction sites to train on."""
    with needs_extra("scan"):
        from ..site_scan.scenes.generator import generate_scenes

    result = generate_scenes(
        output,
        slices,
        seed=seed,
        kind=kind,
        sampling=sampling,
        slice_points=points,
        meshes=meshes,
        units=units,
        up=up,
        procedural=procedural,
        workers=workers,
        scheduler=scheduler,
        force=force,
    )

    def show() -> None:
        _print_classes(result.classes)
        if result.unplaced:
            print(f"Elements that found no room on their site: {result.unplaced:,}.")
        print(
            f"Wrote {result.slices:,} slices of {result.scenes:,} scene(s) to {output}, and {result.picture}."
        )

    report(asdict(result), as_json, show)


@app.command()
def segment(
    scan: Annotated[Path, typer.Argument(metavar="SCAN", help="LAS, LAZ, E57, PLY, PCD, XYZ, PTS or CSV.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Any of those but E57. A .png is drawn beside it.")
    ],
    model: Annotated[
        str, typer.Option(help="A .keras from `train pointnet`, or its .tflite, which runs as compiled code.")
    ] = "zoo:pointnet",
    port: Annotated[
        str | None, typer.Option(help="Run the network on the board at this port, or on a 'virtual' one.")
    ] = None,
    board: Board = DEFAULT_BOARD,
    baud: Baud = DEFAULT_BAUD,
    units: Annotated[str | None, typer.Option(help=f"The scan's unit: {UNIT_NAMES}.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Give every point of a scan a class."""
    with needs_extra("scan"):
        from ..site_scan.segmentation.segment import segment_scan

    network: Any = nullcontext(model)
    if port or model.lower().endswith(".tflite"):
        from ..host_tools.running_model import running_model

        network = running_model(model, port, board=board, baud=baud)
    with network as running:
        result = segment_scan(
            scan, output, running, units=units, workers=workers, scheduler=scheduler, force=force
        )

    def show() -> None:
        _print_classes(result.classes, result.codes)
        print(
            f"Wrote {result.points:,} points to {output}, classes in '{result.field}', and {result.picture}."
        )

    report(asdict(result), as_json, show)


def _print_classes(counts: dict[str, int], codes: dict[str, int] | None = None) -> None:
    total = sum(counts.values())
    rows = [
        [*([codes[name]] if codes else []), name, count, f"{count / total:.1%}"]
        for name, count in counts.items()
    ]
    print_table([*([">code"] if codes else []), "class", ">points", ">share"], rows)
