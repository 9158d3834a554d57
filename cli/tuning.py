"""tune."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from . import options, training
from .output import print_table, report

app = typer.Typer()


@app.command()
def tune(
    network: Annotated[
        str, typer.Argument(metavar="NETWORK", help="rcnx-chip, rcnx, rcn2, keywords or series.")
    ],
    data: Annotated[Path, typer.Option("--data", metavar="DATA", help="As `train` takes it.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    trials: Annotated[int, typer.Option(min=1, help="Stop when the study holds this many.")] = 20,
    epochs: Annotated[int, typer.Option(min=1, help="Of each trial.")] = 3,
    max_ms: Annotated[float | None, typer.Option(min=0, help="Do not train slower networks.")] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="A database that workers share.", show_default="SQLite")
    ] = None,
    study: Annotated[str | None, typer.Option(help="The study's name.", show_default="NETWORK")] = None,
    size: training.Size = None,
    limit: training.Limit = None,
    flip: training.Flip = True,
    audio: training.Audio = None,
    seconds: training.Seconds = None,
    speaker: training.Speaker = None,
    task: training.SeriesTask = None,
    window: training.Window = None,
    stride: training.Stride = None,
    columns: training.Columns = None,
    target: training.Target = None,
    seed: training.Seed = 0,
    board: options.Board = options.DEFAULT_BOARD,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Search for networks that are both accurate and quick on the board."""
    from ..firmware_gen.targets.board import load_board
    from ..host_tools.estimate_network import estimate_network_ms
    from ..models.tuning import search

    stated = {"size": training.rows_and_columns(size), "limit": limit, "flip": None if flip else False}
    stated |= {"audio": audio, "seconds": seconds, "speaker": speaker}
    stated |= {"task": task, "window": window, "stride": stride, "columns": columns, "target": target}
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
        seed=seed,
        force=force,
        **{name: value for name, value in stated.items() if value is not None},
    )
    listed = [
        vars(trial) | {"architecture": tuning.architectures.get(trial.number)} for trial in tuning.trials
    ]

    def show() -> None:
        best = sorted((trial for trial in tuning.trials if trial.best), key=lambda trial: trial.ms or 0)
        rows = [
            (
                trial.result(),
                f"{trial.ms:.2f}",
                trial.parameters,
                tuning.architectures[trial.number],
            )
            for trial in best
        ]
        print_table([">validation (95% interval)", ">ms, estimated", ">parameters", "give to train"], rows)
        pruned = sum(trial.pruned is not None for trial in tuning.trials)
        print(f"{len(tuning.trials)} trials, {pruned} pruned. All of them, and the plot: {tuning.report}")

    report({"trials": listed, "report": tuning.report, "estimated": True}, as_json, show)
