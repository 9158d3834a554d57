"""The Optuna study that workers share, and the trials read back from it."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...common.errors import EdgesmithError, needs_extra, refuse_newer

with needs_extra("train"):
    import optuna
    from sqlalchemy.exc import SQLAlchemyError

VERSION = 1
FEWEST_RIVALS = 2
OPENING_ATTEMPTS = 3


@dataclass(frozen=True)
class Trial:
    number: int
    accuracy: float | None  # on validation data, after the last epoch that it ran
    ms: float | None  # estimated
    parameters: int
    settings: dict[str, Any]
    architecture: str  # JSON, which `train` reads
    pruned: str | None  # why it stopped early
    best: bool  # no finished trial is both faster and more accurate
    error: float | None = None  # in place of the accuracy, for a model of values
    samples: int | None = None  # that a finished trial's accuracy rests on
    interval: tuple[float, float] | None = None

    def result(self) -> str:
        if self.accuracy is None:
            return "" if self.error is None else f"error {self.error:.4g}"
        if self.samples and self.interval:
            return (
                f"{self.accuracy:.1%} of {self.samples:,} ({self.interval[0]:.1%} to {self.interval[1]:.1%})"
            )
        return f"{self.accuracy:.1%}"


def open_study(storage: str, name: str, subject: str) -> optuna.Study:
    """Create or join a study. `subject` stands for all that its trials must have in common."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = _connect(storage, name)
    if "subject" not in study.user_attrs:
        study.set_user_attr("version", VERSION)
        study.set_user_attr("subject", subject)
    refuse_newer(study.user_attrs["version"], VERSION, f"The study {name!r}")
    if study.user_attrs["subject"] != subject:
        raise EdgesmithError(
            f"The study {name!r} was started with other data, another network or other settings.",
            "Repeat its options, or give a new --study name.",
        )
    return study


def _connect(storage: str, name: str, attempts: int = OPENING_ATTEMPTS) -> optuna.Study:
    try:
        directions = ("maximize", "minimize")
        return optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )
    except (SQLAlchemyError, ImportError, RuntimeError, AssertionError) as error:
        if attempts > 1:  # workers that start together race to create the tables
            time.sleep(0.5)
            return _connect(storage, name, attempts - 1)
        # The URL stays out of the message, since it may hold a password.
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise EdgesmithError(
            f"Cannot open the study's storage: {reason}",
            "Give a URL such as sqlite:///study.db or postgresql://user@host/db, and install its driver.",
        ) from error


def ended_trials(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    states = optuna.trial.TrialState
    return study.get_trials(deepcopy=False, states=(states.COMPLETE, states.PRUNED))


def is_outrun(curve: Sequence[float], ms: float, others: Sequence[dict[str, Any]]) -> bool:
    """Whether, at this epoch, the median of the networks that are no slower was more accurate.

    Optuna's pruners take a single objective, and would drop every small network for being small.
    """
    rivals = [other for other in others if len(other.get("curve", ())) >= len(curve) and other["ms"] <= ms]
    at_this_epoch = [rival["curve"][len(curve) - 1] for rival in rivals]
    return len(rivals) >= FEWEST_RIVALS and curve[-1] < statistics.median(at_this_epoch)


def read_trials(study: optuna.Study) -> list[Trial]:
    best = {trial.number for trial in study.best_trials}
    return [
        Trial(
            number=trial.number,
            accuracy=trial.user_attrs.get("curve", [None])[-1]
            if trial.user_attrs.get("error") is None
            else None,
            ms=trial.user_attrs.get("ms"),
            parameters=trial.user_attrs["parameters"],
            settings=trial.params,
            architecture=trial.user_attrs["architecture"],
            pruned=trial.user_attrs.get("pruned"),
            best=trial.number in best,
            error=trial.user_attrs.get("error"),
            samples=trial.user_attrs.get("samples"),
            interval=tuple(trial.user_attrs.get("interval", ())) or None,
        )
        for trial in ended_trials(study)
    ]
