"""The state of a run between two steps, as one .npz that holds no code."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError, refuse_newer
from ...common.files import staged
from ...common.unpacking import check_zip
from .task import Epoch, Position

VERSION = 3  # epochs in 2 have no error; 1 has no position either, as it was written between epochs
MAX_BYTES = 2**32
DAMAGE = (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile)


class OtherRun(EdgesmithError):
    """The checkpoint belongs to a run with other data or settings."""


def checkpoint_path(output: Path) -> Path:
    return output.with_suffix(".checkpoint.npz")


def is_inherited(path: Path) -> bool:
    """Whether `path` holds a run that release 0.2.0 or an earlier one began."""
    try:
        check_zip(path, MAX_BYTES)
        with np.load(path) as saved:
            header = json.loads(str(saved["header"]))
        return header["version"] < 3 or header.get("inherited", False)
    except (FileNotFoundError, *DAMAGE):  # `restore_checkpoint` reports damage
        return False


def save_checkpoint(
    path: Path,
    run: str,
    epochs: Sequence[Epoch],
    at: Position,
    variables: Sequence[Any],
    inherited: bool = False,
) -> None:
    header = {"version": VERSION, "run": run, "epochs": [asdict(epoch) for epoch in epochs]}
    header |= {"position": asdict(at), "inherited": inherited}
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, *(variable.numpy() for variable in variables), header=json.dumps(header))


def restore_checkpoint(
    path: Path, run: str, variables: Sequence[Any], may_start_anew: bool = True
) -> tuple[list[Epoch], Position]:
    """Load the saved values into `variables`, and return the finished epochs and the place in the next."""
    start_again = "Delete it to start again, or choose another output."
    try:
        check_zip(path, MAX_BYTES)
        with np.load(path) as saved:
            header = json.loads(str(saved["header"]))
            refuse_newer(header["version"], VERSION, path)
            is_false_start = may_start_anew and not header["epochs"]  # stopped to change an option
            if header["run"] != run and is_false_start:
                note(f"Starting anew: {path} holds less than an epoch of another run.")
                return [], Position()
            if header["run"] != run:
                raise OtherRun(
                    f"{path} is from a run with other data, another model or other settings.", start_again
                )
            for index, variable in enumerate(variables):
                variable.assign(saved[f"arr_{index}"])
            return [Epoch(**epoch) for epoch in header["epochs"]], Position(**header.get("position", {}))
    except DAMAGE as error:
        raise EdgesmithError(f"The checkpoint {path} is damaged.", start_again) from error
