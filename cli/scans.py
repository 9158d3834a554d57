"""`scenes`, `segment`, and the part of `train` that is for point clouds."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.errors import needs_extra
from .options import Force, Json
from .output import print_table, report

if TYPE_CHECKING:
    from ..site_scan.segmentation.train import TrainedPointNet

app = typer.Typer()

UNIT_NAMES = "m, cm, mm, ft, us-ft or in"
Workers = Annotated[int | None, typer.Option(help="Local processes. The default is one a core, up to 8.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run on.")]


def _for_pointnet(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=f"PointNet: {text}")


Classes = Annotated[
    str | None, _for_pointnet("Name the clouds' codes: ground=2,vegetation=3+4+5,building=6.")
]
Test = Annotated[Path | None, _for_pointnet("Test on these scenes or clouds, and train on all of --data.")]
Voxel = Annotated[float, _for_pointnet("The points in a cube of this side, in metres, get one class.")]
CloudUnits = Annotated[str | None, _for_pointnet(f"The clouds' unit: {UNIT_NAMES}.")]
Colour = Annotated[bool, _for_pointnet("Also learn from red, green and blue.")]
Normals = Annotated[bool, _for_pointnet("Give pointnet-chip or pointnet-thesis estimated normals.")]
Classify = Annotated[bool, _for_pointnet("Have pointnet-chip or pointnet-thesis give one class a slice.")]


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
    model: Annotated[str, typer.Option(help="A model from `train pointnet`.")] = "zoo:pointnet",
    units: Annotated[str | None, typer.Option(help=f"The scan's unit: {UNIT_NAMES}.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Give every point of a scan a class."""
    with needs_extra("scan"):
        from ..site_scan.segmentation.segment import segment_scan

    result = segment_scan(scan, output, model, units=units, workers=workers, scheduler=scheduler, force=force)

    def show() -> None:
        _print_classes(result.classes, result.codes)
        print(
            f"Wrote {result.points:,} points to {output}, classes in '{result.field}', and {result.picture}."
        )

    report(asdict(result), as_json, show)


def report_training(trained: "TrainedPointNet", as_json: bool) -> None:
    scores = trained.scores
    result = {
        "model": trained.path,
        "report": trained.report,
        "parameters": trained.parameters,
        "epochs": [vars(epoch) for epoch in trained.history.epochs],
        "labels": trained.history.labels,
        "calibration": trained.calibration,
        "held_out": trained.held_out,
        "validation_accuracy": scores and scores.accuracy,
        "mean_iou": scores and scores.mean_iou,
        "iou": scores and scores.iou,
    }

    def show() -> None:
        if scores:
            print_table(["class", ">IoU"], [(name, f"{iou:.1%}") for name, iou in scores.iou.items()])
            print(
                f"{scores.confusion.sum():,} held-out points: accuracy {scores.accuracy:.1%}, "
                f"mean IoU {scores.mean_iou:.1%}."
            )
        print(f"Wrote {trained.path}: {trained.parameters:,} parameters. Curves: {trained.report}")
        if trained.calibration:
            print(f"For `convert` or `compile`: --calibration {trained.calibration}")

    report(result, as_json, show)


def _print_classes(counts: dict[str, int], codes: dict[str, int] | None = None) -> None:
    total = sum(counts.values())
    rows = [
        [*([codes[name]] if codes else []), name, count, f"{count / total:.1%}"]
        for name, count in counts.items()
    ]
    print_table([*([">code"] if codes else []), "class", ">points", ">share"], rows)
