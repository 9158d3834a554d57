"""The learning loop: measure a few settings, fit, and let the disagreement choose the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ...common.console import note, progress
from ...common.errors import EdgesmithError, needs_extra
from ...common.files import refuse_overwrite
from .choices import Loss, Model, Strategy
from .fitting import MIN_TIMES, Fitter
from .journal import Journal
from .plot import check_plot_path, plot_curve
from .predictor import Predictor, load_predictor
from .sources import Setting, Source, TableSource
from .space import ROW, as_rows, as_settings, take
from .strategies import POOL

PATIENCE = 8  # costly measurements that may fail before the first that works
ROUNDS = 8
FIRST_SHARE = 0.2  # of the budget, drawn at random
# Earlier predictors already say where to measure first.
CARRIED_BUDGET, CARRIED_FIRST_SHARE, CARRIED_ROUNDS = 50, 0.4, 2


@dataclass(frozen=True)
class Learning:
    """Errors are relative, and each was taken by members that had not seen that measurement.

    For a device, they had not seen that measurement's volume.
    """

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
    any_volume: bool


def learn(
    source: Source,
    output: str | Path,
    *,
    budget: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    model: Model = Model.blend,
    loss: Loss = Loss.relative,
    strategy: Strategy = Strategy.pool,
    plot: str | Path | None = None,
    from_: str | Path | Sequence[str | Path] = (),
) -> Learning:
    """Learn from at most `budget` measurements, failed ones included, and save the predictor.

    Measuring also stops after `minutes`, but not within the first, random round. `from_` names
    predictors of other devices to start from.
    """
    output, plot = Path(output), Path(plot) if plot else None
    origins = [Path(path) for path in ([from_] if isinstance(from_, str | Path) else from_)]
    if budget is None and origins and not isinstance(source, TableSource):
        budget = CARRIED_BUDGET
    deadline = monotonic() + 60 * (source.default_minutes if minutes is None else minutes)
    budget = source.default_budget if budget is None else budget
    if budget < MIN_TIMES:
        raise EdgesmithError(
            f"{budget} measurements are too few to learn from.", f"Give {MIN_TIMES} or more."
        )
    if output.is_dir():
        raise EdgesmithError(f"{output} is a folder.", "Name a file to write.")
    refuse_overwrite(output, [*source.inputs, *origins])
    earlier = _earlier_predictors(source, origins, model, loss)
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
        run = _Run(source, journal, seed, model, loss, earlier)
        resumed = len(run.times)
        if isinstance(source, TableSource) and budget >= source.default_budget:
            budget, strategy = source.default_budget, Strategy.passive
        try:
            run.measure(budget, deadline, strategy, fit_each_round=bool(plot) or strategy != Strategy.passive)
            with progress("Fitting"):
                run.fit(is_last=True)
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
        any_volume=source.is_device,
    )


def _earlier_predictors(source: Source, paths: list[Path], model: Model, loss: Loss) -> list[Predictor]:
    if paths and (model, loss) != (Model.blend, Loss.relative):
        raise EdgesmithError("--from has a model of its own.", "Leave out --model and --loss.")
    earlier = [load_predictor(path) for path in paths]
    for path, predictor in zip(paths, earlier, strict=True):
        source.refuse_unrelated(predictor, path)
    return earlier


class _Run:
    def __init__(
        self,
        source: Source,
        journal: Journal | None,
        seed: int,
        model: Model,
        loss: Loss,
        earlier: list[Predictor],
    ) -> None:
        self.source, self.journal = source, journal
        resumed = journal.resume() if journal else []
        if resumed and journal:
            note(f"Resuming after the {len(resumed)} measurements in {journal.path}.")
        self.settings = [setting for setting, _ in resumed]
        self.times = [time for _, time in resumed]
        self.random = np.random.default_rng([seed, len(resumed)])
        with progress("Preparing"):
            self.fitter = Fitter(source, model, loss, earlier, self.random)
        self.curve: list[dict[str, float]] = []

    def measure(self, budget: int, deadline: float, strategy: Strategy, fit_each_round: bool) -> None:
        share, rounds = (CARRIED_FIRST_SHARE, CARRIED_ROUNDS) if self.fitter.prior else (FIRST_SHARE, ROUNDS)
        first = min(budget, max(2 * MIN_TIMES, round(budget * share)))
        batch = math.ceil((budget - first) / rounds)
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

    def fit(self, is_last: bool = False) -> None:
        times = np.array(self.times)
        if (~np.isnan(times)).sum() < MIN_TIMES:
            return
        if not self.curve or self.curve[-1]["measurements"] < len(times):
            self.fitter.fit(self.settings, times)
            self.curve.append({"measurements": len(times)})
        if is_last and self.source.is_device:
            self.fitter.hold_out_volumes(self.settings, times)
        ensemble = self.fitter.ensemble
        assert ensemble is not None
        self.curve[-1] |= {"median_error": ensemble.median_error, "mean_error": ensemble.mean_error}

    def next_settings(self, strategy: Strategy, count: int) -> list[Setting]:
        guided = bool(self.fitter.ensemble or self.fitter.prior) and strategy != Strategy.passive
        candidates = self.source.draw(self.random, max(POOL, 4 * count) if guided else count, self.settings)
        if candidates is None:
            return []
        if guided:
            trials = self.fitter.trials(self.settings, np.array(self.times)) if self.fitter.ensemble else None
            candidates = self.fitter.chosen(strategy, candidates, count, trials)
        return as_settings(candidates)

    def predictor(self) -> Predictor:
        source, fitter = self.source, self.fitter
        if fitter.ensemble is None:
            raise self._too_few()
        worked = take(as_rows(self.settings), ~np.isnan(self.times))
        names = [parameter.name for parameter in source.space.parameters if parameter.kind == "enum"]
        frames = source.frames()
        return Predictor(
            encoder=fitter.encoder,
            ensemble=fitter.ensemble,
            trials=fitter.trials(self.settings, np.array(self.times)),
            learnt_categories={name: np.unique(worked[name]).tolist() for name in names},
            target=source.target,
            device=source.device,
            rendering=source.rendering(),
            frames=frames,
            trend=fitter.trend,
            candidates=None if frames else [fitter.sample[item.name] for item in source.space.parameters],
            command=source.command,
        )

    def _too_few(self) -> EdgesmithError:
        worked = int((~np.isnan(self.times)).sum())
        reason = f" The others failed: {self.source.last_failure}." if worked < len(self.times) else ""
        return EdgesmithError(
            f"{worked} of {len(self.times)} measurements gave a time; learning needs {MIN_TIMES}.{reason}",
            "Mend that, or allow more measurements.",
        )
