"""The end of a training run: the model and its report are written, and the checkpoint goes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.files import protect_users_file, write_file
from ...common.html_report import is_our_page
from ..storage import check_model_path, save_model
from .checkpoint import checkpoint_path
from .report import training_page
from .task import History


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    report: Path
    parameters: int
    history: History


def check_outputs(output: Path, force: bool) -> None:
    """Refuse before the training what `finish_run` could not write after it."""
    check_model_path(output)
    protect_users_file(output.with_suffix(".html"), force, is_our_page)


def finish_run(
    model: Any,
    output: Path,
    metadata: Mapping[str, bytes],
    history: History,
    calibration: np.ndarray | None = None,
) -> TrainedModel:
    save_model(model, output, metadata, calibration)
    report = output.with_suffix(".html")
    write_file(report, training_page(output.name, history))
    checkpoint_path(output).unlink(missing_ok=True)
    return TrainedModel(output, report, model.count_params(), history)
