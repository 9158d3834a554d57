"""Runs trials until the study has enough, and writes what it found."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, write_files
from ...common.html_report import is_our_page
from ...tasks.options import TaskOptions
from ..rcnx.description import describe
from ..rcnx.examples import load_examples
from ..rcnx.lesson import Pictures
from ..rcnx.presets import Architecture, preset
from ..signals.keywords import Keywords
from ..signals.presets import PRESETS as STACKS
from ..signals.presets import Stack
from ..signals.series import Logs
from ..training.task import Epoch, Lesson, Recipe
from ..training.trial_files import describe_trial, is_description
from .report import tuning_page
from .space import suggest
from .study import Trial, ended_trials, is_outrun, open_study, optuna, read_trials

# (Keras model, sample inputs) -> milliseconds. It raises EdgesmithError for a model that cannot run.
Estimate = Callable[[Any, np.ndarray], float]

REPORT = "tuning.html"
DATA_OPTIONS = {
    "keywords": ("audio", "seconds", "speaker"),
    "series": ("task", "window", "stride", "columns", "target"),
}
PICTURE_OPTIONS = ("size", "limit", "flip")
RANDOM_TRIALS = 6  # before the sampler starts to learn


@dataclass(frozen=True)
class Tuning:
    trials: list[Trial]
    report: Path
    architectures: dict[int, Path]  # of the best trials, by number


def tune(
    network: str,
    data: str | Path,
    folder: str | Path,
    estimate: Estimate,
    *,
    trials: int = 20,
    epochs: int = 3,
    max_ms: float | None = None,
    storage: str | None = None,
    study_name: str | None = None,
    seed: int = 0,
    force: bool = False,
    **data_options: Any,
) -> Tuning:
    """Search around the preset `network` until the study holds `trials`, whoever ran them.

    `data_options` are as for training: `size`, `limit` and `flip` for pictures; `audio`, `seconds` and
    `speaker` for keywords; `task`, `window`, `stride`, `columns` and `target` for series.
    """
    data, folder = Path(data), Path(folder)
    protect_users_file(folder / REPORT, force, is_our_page)
    for path in folder.glob("trial-[0-9]*.json"):
        protect_users_file(path, force, is_description)
    base = STACKS.get(network) or preset(network)
    lesson = _lesson(network, data, seed, data_options)
    if not len(lesson.validation):
        raise EdgesmithError(f"{data} has no files to spare for validation.", "Give at least two a class.")
    recipe = Recipe(epochs, seed=seed, bfloat16=False if network == "series" else None)
    recipe = recipe.within(lesson.samples, lesson.largest_batch)
    steps = recipe.steps(lesson.samples)
    folder.mkdir(parents=True, exist_ok=True)
    storage = storage or f"sqlite:///{(folder / 'study.db').resolve().as_posix()}"
    subject = f"{lesson.identity()} {network} {epochs} {data_options.get('flip', True)}"
    study = open_study(storage, study_name or network, subject)

    while len(ended_trials(study)) < trials:
        trial = study.ask()
        # A seed for each trial, or workers with one seed would all draw the same networks.
        trial_seed = int(np.random.default_rng([seed, trial.number]).integers(2**32))
        study.sampler = optuna.samplers.TPESampler(seed=trial_seed, n_startup_trials=RANDOM_TRIALS)
        try:
            study.tell(trial, _run_trial(trial, *suggest(trial, base, recipe), lesson, estimate, max_ms))
        except BaseException as stop:
            reason = _pruning_reason(stop)
            if reason is None:
                study.tell(trial, state=optuna.trial.TrialState.FAIL, skip_if_finished=True)
                if isinstance(stop, KeyboardInterrupt) and (ended := read_trials(study)):
                    report = _write_results(ended, study.study_name, folder, steps).report
                    note(f"Stopped. The trials so far are in {report}, and the same command carries on.")
                raise
            note(f"Trial {trial.number} is pruned: {reason}")
            trial.set_user_attr("pruned", reason)
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return _write_results(read_trials(study), study.study_name, folder, steps)


def _lesson(network: str, data: Path, seed: int, options: dict[str, Any]) -> Lesson:
    for name in options.keys() - set(DATA_OPTIONS.get(network, PICTURE_OPTIONS)):
        raise EdgesmithError(f"--{name} does not apply to {network}.", "Leave it out.")
    if network == "keywords":
        return Keywords(data, seed=seed, **options)
    if network == "series":
        logs = Logs(data, TaskOptions(**options), seed=seed)
        if logs.options.task == "anomaly":
            raise EdgesmithError(
                "Normal data cannot rank anomaly models: the one that copies it best copies anomalies too.",
                "Train one, and judge it with `validate` on logs that hold faults.",
            )
        return logs
    examples = load_examples(data, options.get("size"), seed=seed, limit=options.get("limit"))
    return Pictures(examples, options.get("flip", True))


def _pruning_reason(stop: BaseException) -> str | None:
    """None if the network is not to blame, as with a missing package, which would prune every trial."""
    outside = ImportError | OSError | CalledProcessError
    if isinstance(stop, EdgesmithError) and not isinstance(stop.__cause__, outside):
        return stop.cause
    return str(stop) if isinstance(stop, optuna.TrialPruned) else None


def _run_trial(
    trial: optuna.Trial,
    architecture: Architecture | Stack,
    recipe: Recipe,
    lesson: Lesson,
    estimate: Estimate,
    max_ms: float | None,
) -> tuple[float, float]:
    from ..backend import keras
    from ..training.loop import fit

    keras.backend.clear_session()
    keras.utils.set_random_seed(recipe.seed)
    network, trainer, task = lesson.build(architecture)
    description = architecture.describe() if isinstance(architecture, Stack) else describe(architecture)
    trial.set_user_attr("architecture", description.decode())
    trial.set_user_attr("parameters", network.count_params())
    ms = estimate(network, lesson.calibration())
    trial.set_user_attr("ms", ms)
    note(f"Trial {trial.number}: {ms:.2f} ms, estimated.")
    if max_ms is not None and ms > max_ms:
        raise optuna.TrialPruned(f"It is slower than {max_ms:g} ms.")

    curve: list[float] = []

    def judge(epoch: Epoch) -> None:
        curve.append((epoch.accuracy or 0.0) if epoch.error is None else -epoch.error)  # higher is better
        trial.set_user_attr("error", epoch.error)
        trial.set_user_attr("curve", curve)
        others = [other.user_attrs for other in ended_trials(trial.study)]
        if epoch.number < recipe.epochs and is_outrun(curve, ms, others):
            raise optuna.TrialPruned(f"Faster networks did better at epoch {epoch.number}.")

    if accuracy := fit(trainer, task, recipe, after_epoch=judge).validation:
        trial.set_user_attr("samples", accuracy.samples)
        trial.set_user_attr("interval", accuracy.interval)
    return curve[-1], ms


def _write_results(trials: list[Trial], name: str, folder: Path, steps: int) -> Tuning:
    report = folder / REPORT
    best = [trial for trial in trials if trial.best]
    paths = {trial.number: folder / f"trial-{trial.number}.json" for trial in best}
    files = {report: tuning_page(name, trials)}
    for trial in best:
        optimizer, rate = trial.settings["optimizer"], trial.settings["learning_rate"]
        files[paths[trial.number]] = describe_trial(trial.architecture, optimizer, rate, steps)
    write_files(files)
    return Tuning(trials, report, paths)
