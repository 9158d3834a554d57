"""Runs trials until the study has enough, and writes what it found."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, write_files
from ...common.html_report import is_our_page
from ..rcnx.description import describe, describe_trial, is_description
from ..rcnx.examples import Examples, load_examples, with_batch_size
from ..rcnx.presets import Architecture, preset
from ..training.task import Epoch, Recipe
from .report import tuning_page
from .space import suggest
from .study import Trial, ended_trials, is_outrun, open_study, optuna, read_trials

# (Keras model, sample inputs) -> milliseconds. It raises EdgesmithError for a model that cannot run.
Estimate = Callable[[Any, np.ndarray], float]

CALIBRATION_SAMPLES = 24
REPORT = "tuning.html"
RANDOM_TRIALS = 6  # before the sampler starts to learn


@dataclass(frozen=True)
class Tuning:
    trials: list[Trial]
    report: Path
    architectures: dict[int, Path]  # of the best trials, by number


def tune(
    network: str,
    data: Path,
    folder: Path,
    estimate: Estimate,
    *,
    trials: int = 20,
    epochs: int = 3,
    max_ms: float | None = None,
    storage: str | None = None,
    study_name: str | None = None,
    size: tuple[int, int] | None = None,
    limit: int | None = None,
    flip: bool = True,
    seed: int = 0,
    force: bool = False,
) -> Tuning:
    """Search around the preset `network` until the study holds `trials`, whoever ran them."""
    protect_users_file(folder / REPORT, force, is_our_page)
    for path in folder.glob("trial-[0-9]*.json"):
        protect_users_file(path, force, is_description)
    base, recipe = preset(network), Recipe(epochs, seed=seed)
    examples = load_examples(data, size, seed=seed, limit=limit)
    if not len(examples.validation):
        raise EdgesmithError(f"{data} has no pictures to spare for validation.", "Give at least two a class.")
    recipe = with_batch_size(recipe, examples)
    steps = recipe.steps(len(examples.training))
    folder.mkdir(parents=True, exist_ok=True)
    storage = storage or f"sqlite:///{(folder / 'study.db').resolve().as_posix()}"
    study = open_study(storage, study_name or network, f"{examples.identity()} {network} {epochs} {flip}")

    while len(ended_trials(study)) < trials:
        trial = study.ask()
        # A seed for each trial, or workers with one seed would all draw the same networks.
        trial_seed = int(np.random.default_rng([seed, trial.number]).integers(2**32))
        study.sampler = optuna.samplers.TPESampler(seed=trial_seed, n_startup_trials=RANDOM_TRIALS)
        try:
            study.tell(
                trial, _run_trial(trial, *suggest(trial, base, recipe), examples, estimate, max_ms, flip)
            )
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


def _pruning_reason(stop: BaseException) -> str | None:
    """None if the network is not to blame, as with a missing package, which would prune every trial."""
    if isinstance(stop, EdgesmithError) and not isinstance(stop.__cause__, ImportError | OSError):
        return stop.cause
    return str(stop) if isinstance(stop, optuna.TrialPruned) else None


def _run_trial(
    trial: optuna.Trial,
    architecture: Architecture,
    recipe: Recipe,
    examples: Examples,
    estimate: Estimate,
    max_ms: float | None,
    flip: bool,
) -> tuple[float, float]:
    from ..backend import keras
    from ..rcnx.network import build_network
    from ..rcnx.task import prepare
    from ..training.loop import fit

    keras.backend.clear_session()
    keras.utils.set_random_seed(recipe.seed)
    network = build_network(architecture, len(examples.labels), examples.shape)
    trial.set_user_attr("architecture", describe(architecture).decode())
    trial.set_user_attr("parameters", network.count_params())
    ms = estimate(network, examples.inputs(examples.training[:CALIBRATION_SAMPLES]))
    trial.set_user_attr("ms", ms)
    note(f"Trial {trial.number}: {ms:.1f} ms, estimated.")
    if max_ms is not None and ms > max_ms:
        raise optuna.TrialPruned(f"It is slower than {max_ms:g} ms.")

    curve: list[float] = []

    def judge(epoch: Epoch) -> None:
        curve.append(epoch.accuracy or 0.0)
        trial.set_user_attr("curve", curve)
        others = [other.user_attrs for other in ended_trials(trial.study)]
        if epoch.number < recipe.epochs and is_outrun(curve, ms, others):
            raise optuna.TrialPruned(f"Faster networks did better at epoch {epoch.number}.")

    fit(*prepare(network, architecture, examples, flip), recipe, after_epoch=judge)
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
