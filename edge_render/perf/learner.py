"""The learning loop: measure a few settings, fit, and let the disagreement choose the next."""

import math
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ...common.console import note, progress
from ...common.errors import EdgesmithError, needs_extra
from ...common.files import refuse_overwrite
from .choices import Loss, Model, Strategy
from .ensemble import Ensemble, fit_ensemble
from .features import Encoder
from .journal import Journal
from .plot import check_plot_path, plot_curve
from .predictor import MAX_TRIALS, Predictor, Trials
from .sources import Setting, Source, TableSource
from .space import ROW, as_rows, as_settings, take
from .strategies import POOL, choose
from .timing_tables import with_extents

MIN_TIMES = 5
PATIENCE = 8  # costly measurements that may fail before the first that works
ROUNDS = 8
FIRST_SHARE = 0.2  # of the budget, drawn at random


@dataclass(frozen=True)
class Learning:
    """Errors are relative, and each was taken by members that had not seen that measurement."""

    measurements: int
    rows: list[int]  # of a table, in the order in which their times were read
    failed: int
    resumed: int
    target: str
    parameters: list[str]
    median_error: float
    mean_error: float
    curve: list[dict[str, float]]
    device: dict[str, Any] | None
    files: list[Path]


def learn(
    source: Source,
    output: Path,
    *,
    budget: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    model: Model = Model.blend,
    loss: Loss = Loss.relative,
    strategy: Strategy = Strategy.pool,
    plot: Path | None = None,
) -> Learning:
    """Learn from at most `budget` measurements, failed ones included, and save the predictor.

    Measuring also stops after `minutes`, but not within the first, random round.
    """
    deadline = monotonic() + 60 * (source.default_minutes if minutes is None else minutes)
    budget = source.default_budget if budget is None else budget
    if budget < MIN_TIMES:
        raise EdgesmithError(
            f"{budget} measurements are too few to learn from.", f"Give {MIN_TIMES} or more."
        )
    if output.is_dir():
        raise EdgesmithError(f"{output} is a folder.", "Name a file to write.")
    refuse_overwrite(output, source.inputs)
    if plot:
        check_plot_path(plot, output)
    journal = None
    if source.identity:
        journal = Journal(output.with_name(output.name + ".measurements.jsonl"), source.identity)
    with needs_extra("render"):
        import scipy.linalg  # noqa: F401  (its threads can be limited only once it is loaded)
        from threadpoolctl import threadpool_limits

    # The matrices are small, and idle threads would spin beside the work that is being timed.
    with threadpool_limits(1):
        run = _Run(source, journal, seed, model, loss)
        resumed = len(run.times)
        if isinstance(source, TableSource) and budget >= source.default_budget:
            budget, strategy = source.default_budget, Strategy.passive
        try:
            run.measure(budget, deadline, strategy, fit_each_round=bool(plot) or strategy != Strategy.passive)
            with progress("Fitting"):
                run.fit()
            predictor = run.predictor()
        except KeyboardInterrupt:
            if journal and run.times:
                note(f"{len(run.times)} measurements are in {journal.path}. Run this again to go on.")
            raise
    predictor.save(output)
    if plot:
        plot_curve(run.curve, plot)
    return Learning(
        measurements=len(run.times),
        rows=[setting[ROW] for setting in run.settings if ROW in setting],
        failed=int(np.isnan(run.times).sum()),
        resumed=resumed,
        target=source.target,
        parameters=[parameter.name for parameter in source.space.parameters],
        median_error=run.curve[-1]["median_error"],
        mean_error=run.curve[-1]["mean_error"],
        curve=run.curve,
        device=source.device,
        files=[path for path in (output, journal and journal.path, plot) if path],
    )


class _Run:
    def __init__(self, source: Source, journal: Journal | None, seed: int, model: Model, loss: Loss) -> None:
        self.source, self.journal, self.model, self.loss = source, journal, model, loss
        earlier = journal.resume() if journal else []
        if earlier and journal:
            note(f"Resuming after the {len(earlier)} measurements in {journal.path}.")
        self.settings = [setting for setting, _ in earlier]
        self.times = [time for _, time in earlier]
        self.random = np.random.default_rng([seed, len(earlier)])
        sample = source.draw(self.random, 20_000 if isinstance(source, TableSource) else 2000, [])
        assert sample is not None
        space = source.space
        if any(parameter.copies for parameter in space.parameters) and not isinstance(source, TableSource):
            space = with_extents(space, sample)
        self.encoder = Encoder.fit(space, sample)
        if not self.encoder.kept:
            raise EdgesmithError("No parameter takes more than one value.", "Vary at least one.")
        self.ensemble: Ensemble | None = None
        self.curve: list[dict[str, float]] = []

    def measure(self, budget: int, deadline: float, strategy: Strategy, fit_each_round: bool) -> None:
        first = min(budget, max(2 * MIN_TIMES, round(budget * FIRST_SHARE)))
        batch = math.ceil((budget - first) / ROUNDS)
        with progress("Learning", budget) as advance:
            advance(len(self.times))
            while (done := len(self.times)) < budget:
                if done >= first and monotonic() > deadline:
                    note("The time is up. Run the same command again to go on measuring.")
                    return
                if done >= first and fit_each_round:
                    self.fit()
                settings = self.next_settings(
                    strategy, min(budget - done, first - done if done < first else batch)
                )
                if not settings:
                    return
                for setting, time in self.source.measure(settings):
                    self.record(setting, time)
                    advance(1)
                    if len(self.times) >= first and monotonic() > deadline:
                        break

    def record(self, setting: Setting, time: float) -> None:
        self.settings.append(setting)
        self.times.append(time)
        if self.journal:
            self.journal.add(setting, time)
            if len(self.times) == PATIENCE and np.isnan(self.times).all():
                raise self._too_few()

    def fit(self) -> None:
        times = np.array(self.times)
        worked = ~np.isnan(times)
        if worked.sum() < MIN_TIMES or (self.curve and self.curve[-1]["measurements"] == len(times)):
            return
        features, times = _medians(self.encoder(as_rows(self.settings))[worked], times[worked])
        self.ensemble = fit_ensemble(features, times, self.model, self.loss, self.random, self.ensemble)
        errors = {"median_error": self.ensemble.median_error, "mean_error": self.ensemble.mean_error}
        self.curve.append({"measurements": len(self.times), **errors})

    def next_settings(self, strategy: Strategy, count: int) -> list[Setting]:
        guided = self.ensemble is not None and strategy != Strategy.passive
        candidates = self.source.draw(self.random, max(POOL, 4 * count) if guided else count, self.settings)
        if candidates is None:
            return []
        if guided and self.ensemble:
            features = self.encoder(candidates)
            success = self._trials().chance_of_success(features)
            candidates = take(
                candidates, choose(strategy, self.ensemble, features, success, count, self.random)
            )
        return as_settings(candidates)

    def predictor(self) -> Predictor:
        if self.ensemble is None:
            raise self._too_few()
        worked = take(as_rows(self.settings), ~np.isnan(self.times))
        names = [parameter.name for parameter in self.source.space.parameters if parameter.kind == "enum"]
        categories = {name: np.unique(worked[name]).tolist() for name in names}
        source = self.source
        return Predictor(
            self.encoder,
            self.ensemble,
            self._trials(),
            categories,
            source.target,
            source.device,
            source.rendering(),
        )

    def _trials(self) -> Trials:
        return Trials(self.encoder(as_rows(self.settings[:MAX_TRIALS])), np.isnan(self.times[:MAX_TRIALS]))

    def _too_few(self) -> EdgesmithError:
        worked = int((~np.isnan(self.times)).sum())
        reason = f" The others failed: {self.source.last_failure}." if worked < len(self.times) else ""
        return EdgesmithError(
            f"{worked} of {len(self.times)} measurements gave a time; learning needs {MIN_TIMES}.{reason}",
            "Mend that, or allow more measurements.",
        )


def _medians(features: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One time for each distinct setting. Repeats would otherwise vouch for each other when held out."""
    distinct, groups, counts = np.unique(features, axis=0, return_inverse=True, return_counts=True)
    if len(distinct) < MIN_TIMES:
        return features, times
    ordered, starts = times[np.lexsort((times, groups.ravel()))], np.cumsum(counts) - counts
    return distinct, (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
