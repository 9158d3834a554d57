"""tune."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from . import options
from .output import print_table, report
from .training import Flip, Limit, Seed, Size, rows_and_columns

app = typer.Typer()


@app.command()
def tune(
    network: Annotated[str, typer.Argument(metavar="NETWORK", help="rcnx-chip, rcnx or rcn2.")],
    data: Annotated[Path, typer.Option("--data", metavar="DATA", help="As `train` takes it.")],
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
        size=rows_and_columns(size),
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
