"""train and tune."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import EdgesmithError, needs_extra
from . import options, scans
from .output import print_table, report

app = typer.Typer()

Data = Annotated[
    Path,
    typer.Option(
        "--data",
        metavar="DATA",
        help="Class folders, an archive or arrays; for pointnet, scenes or labelled clouds.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")]
Limit = Annotated[int | None, typer.Option(min=2, help="Use at most this many samples, drawn at random.")]
Size = Annotated[
    str | None, typer.Option(metavar="N|WxH", help="The size that pictures are fitted to.", show_default="32")
]
Flip = Annotated[bool, typer.Option(help="Mirror half of the pictures. Turn it off for text and arrows.")]


@app.command()
def train(
    network: Annotated[
        str,
        typer.Argument(
            metavar="NETWORK",
            help="rcnx-chip (for the RT1060), rcnx or rcn2 (as published), or a .json from tune. For point "
            "clouds: pointnet, pointnet-chip (for the RT1060) or pointnet-thesis (as published).",
        ),
    ],
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .keras file to write.")],
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the data.")] = 30,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model, such as zoo:rcnx.")
    ] = None,
    size: Size = None,
    validation: Annotated[
        float | None, typer.Option(help="Share of the training data to hold back.", show_default="0.1")
    ] = None,
    limit: Limit = None,
    flip: Flip = True,
    plain_head: Annotated[
        bool, typer.Option("--plain-head", help="A dense layer in place of capsules.")
    ] = False,
    batch_size: Annotated[int | None, typer.Option(min=1, show_default="by the amount of data")] = None,
    learning_rate: Annotated[float | None, typer.Option(show_default="by the length of the run")] = None,
    optimizer: Annotated[
        str | None, typer.Option(help="muon or adam.", show_default="muon, or as tuned")
    ] = None,
    seed: Seed = 0,
    classes: scans.Classes = None,
    test: scans.Test = None,
    voxel: scans.Voxel = 0.1,
    units: scans.CloudUnits = None,
    colour: scans.Colour = False,
    normals: scans.Normals = False,
    classify: scans.Classify = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a network. Run the same command again to resume it after an interruption."""
    from ..models.rcnx.train import train_classifier
    from ..models.training.task import Recipe

    recipe = Recipe(epochs, batch_size, learning_rate, seed, optimizer)
    is_file = network.lower().endswith(".json")
    if network.startswith("pointnet") and not is_file:
        _refuse_unused(network, size=size, no_flip=not flip, plain_head=plain_head)
        with needs_extra("scan"):
            from ..models.pointnet.settings import Settings
            from ..site_scan.segmentation.train import train_pointnet
            from ..site_scan.segmentation.training_data import parse_classes

        preset = network.removeprefix("pointnet").removeprefix("-") or "context"
        segmenter = train_pointnet(
            data,
            output,
            Settings(preset, voxel=voxel, colour=colour, normals=normals, classify=classify),
            recipe,
            validation=test or validation,
            classes=parse_classes(classes) if classes else None,
            units=units,
            limit=limit,
            start_from=start_from,
            force=force,
        )
        return scans.report_training(segmenter, as_json)
    _refuse_unused(network, classes=classes, test=test, units=units, voxel=voxel != 0.1)
    _refuse_unused(network, colour=colour, normals=normals, classify=classify)
    trained = train_classifier(
        Path(network) if is_file else network,
        data,
        output,
        recipe,
        size=_rows_and_columns(size),
        validation=validation,
        limit=limit,
        flip=flip,
        plain_head=plain_head,
        start_from=start_from,
        force=force,
    )
    history = trained.history
    result = {
        "model": trained.path,
        "report": trained.report,
        "parameters": trained.parameters,
        "validation_accuracy": history.accuracy,
        "epochs": [vars(epoch) for epoch in history.epochs],
        "labels": history.labels,
        "confusion": history.confusion,
    }

    def show() -> None:
        accuracy = "" if history.accuracy is None else f", validation accuracy {history.accuracy:.2%}"
        print(f"Wrote {trained.path}: {trained.parameters:,} parameters{accuracy}.")
        print(f"Curves and confusion matrix: {trained.report}")

    report(result, as_json, show)


@app.command()
def tune(
    network: Annotated[str, typer.Argument(metavar="NETWORK", help="rcnx-chip, rcnx or rcn2.")],
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    trials: Annotated[int, typer.Option(min=1, help="Stop when the study holds this many.")] = 20,
    epochs: Annotated[int, typer.Option(min=1, help="Of each trial.")] = 3,
    max_ms: Annotated[float | None, typer.Option(min=0, help="Do not train slower networks.")] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="A database that workers share.", show_default="SQLite")
    ] = None,
    study: Annotated[str | None, typer.Option(help="The study's name.", show_default="NETWORK")] = None,
    size: Size = None,
    limit: Limit = None,
    flip: Flip = True,
    seed: Seed = 0,
    board: options.Board = options.DEFAULT_BOARD,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Search for networks that are both accurate and quick on the board."""
    from ..firmware_gen.targets.board import load_board
    from ..host_tools.estimate_network import estimate_network_ms
    from ..models.tuning import search

    tuning = search.tune(
        network,
        data,
        output,
        partial(estimate_network_ms, board=load_board(board)),
        trials=trials,
        epochs=epochs,
        max_ms=max_ms,
        storage=storage,
        study_name=study,
        size=_rows_and_columns(size),
        limit=limit,
        flip=flip,
        seed=seed,
        force=force,
    )
    listed = [
        vars(trial) | {"architecture": tuning.architectures.get(trial.number)} for trial in tuning.trials
    ]

    def show() -> None:
        best = sorted((trial for trial in tuning.trials if trial.best), key=lambda trial: trial.ms or 0)
        rows = [
            (
                f"{trial.accuracy:.1%}",
                f"{trial.ms:.1f}",
                trial.parameters,
                tuning.architectures[trial.number],
            )
            for trial in best
        ]
        print_table([">accuracy", ">ms, estimated", ">parameters", "give to train"], rows)
        pruned = sum(trial.pruned is not None for trial in tuning.trials)
        print(f"{len(tuning.trials)} trials, {pruned} pruned. All of them, and the plot: {tuning.report}")

    report({"trials": listed, "report": tuning.report, "estimated": True}, as_json, show)


def _refuse_unused(network: str, **given: object) -> None:
    for name, value in given.items():
        if value:
            raise EdgesmithError(f"--{name.replace('_', '-')} does not apply to {network}.", "Leave it out.")


def _rows_and_columns(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,6})\s*(?:[xX×]\s*(\d{1,6})\s*)?", size)
    if not match:
        raise EdgesmithError(
            f"--size {size!r} is not a size.", "Give one side, 48, or width by height, 64x48."
        )
    return int(match[2] or match[1]), int(match[1])
