"""From the measurements so far to a model, and from that model to the next settings to measure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...common.errors import EdgesmithError
from .carried import MAX_GUIDES, Carried, GuidedProcess, make_guide
from .choices import Loss, Model, Strategy
from .ensemble import Ensemble, calibration, fit_ensemble
from .features import Encoder
from .predictor import MAX_TRIALS, Predictor, Trials
from .sources import Setting, Source, TableSource
from .space import VOLUME, Rows, as_rows, take
from .strategies import choose, most_informative
from .timing_tables import with_extents
from .work import Trend, fit_trend

MIN_TIMES = 5
VOLUME_FOLDS = 4
SLOW_FRAME_MS = 150  # slower frames take long to measure, and nobody sizes for them


class Fitter:
    """Where the source has a trend, the ensemble learns the factor by which a time differs from it."""

    def __init__(
        self,
        source: Source,
        model: Model,
        loss: Loss,
        earlier: Sequence[Predictor],
        random: np.random.Generator,
    ) -> None:
        self.source, self.model, self.loss, self.earlier, self.random = source, model, loss, earlier, random
        sample = source.draw(random, source.sample_size, [])
        assert sample is not None
        self.sample = sample = source.model_inputs(sample)
        space = source.model_space
        if any(parameter.copies for parameter in space.parameters) and not isinstance(source, TableSource):
            space = with_extents(space, sample)
        self.encoder = Encoder.fit(space, sample, paired=not source.terms)
        if not self.encoder.kept:
            raise EdgesmithError("No parameter takes more than one value.", "Vary at least one.")
        self.prior = self._prior(sample) if earlier else None
        self.ensemble: Ensemble | None = None
        self.trend: Trend | None = None

    def _prior(self, sample: Rows) -> GuidedProcess:
        """A predictor that was itself carried over brings its own guides along."""
        inputs = [(item.ensemble, item.encoder(sample)) for item in self.earlier]
        known = [ensemble.estimate(features)[0] for ensemble, features in inputs]
        for ensemble, features in inputs:
            if isinstance(member := ensemble.members[0], Carried):
                known += [guide.times.predict(features)[0] for guide in member.process.guides]
        features = self.encoder(sample)
        return GuidedProcess.prior([make_guide(features, times, self.random) for times in known[:MAX_GUIDES]])

    def fit(self, settings: Sequence[Setting], times: np.ndarray) -> None:
        worked = ~np.isnan(times)
        self.trend, self.ensemble = self._fitted(take(self._inputs(settings), worked), times[worked])

    def _inputs(self, settings: Sequence[Setting]) -> Rows:
        return self.source.model_inputs(as_rows(settings))

    def _fitted(self, inputs: Rows, times: np.ndarray) -> tuple[Trend | None, Ensemble]:
        trend = None
        if self.source.terms:
            trend = fit_trend(
                self.source.terms, inputs, times, self.earlier[0].trend if self.earlier else None
            )
            times = times / trend(inputs)
        features, times = _medians(self.encoder(inputs), times)
        return trend, fit_ensemble(
            features, times, self.model, self.loss, self.random, self.ensemble, self.prior
        )

    def hold_out_volumes(self, settings: Sequence[Setting], times: np.ndarray) -> None:
        """A device's predictor is for volumes that it has not seen, so its errors must come from such."""
        assert self.ensemble is not None
        inputs = self._inputs(settings)
        folds = np.unique(inputs[VOLUME], return_inverse=True)[1] % VOLUME_FOLDS
        misses, spreads = [], []
        for fold in np.unique(folds):
            if (folds != fold).sum() < MIN_TIMES:
                return
            trend, ensemble = self._fitted(take(inputs, folds != fold), times[folds != fold])
            assert trend is not None
            unseen = take(inputs, folds == fold)
            means, spread = ensemble.estimate(self.encoder(unseen))
            misses.append(means + np.log(trend(unseen) / times[folds == fold]))
            spreads.append(np.ones(len(spread)) if self.model == Model.mlp else spread)
        self.ensemble = replace(self.ensemble, **calibration(np.concatenate(misses), np.concatenate(spreads)))

    def trials(self, settings: Sequence[Setting], times: np.ndarray) -> Trials:
        return Trials(self.encoder(self._inputs(settings[:MAX_TRIALS])), np.isnan(times[:MAX_TRIALS]))

    def chosen(self, strategy: Strategy, candidates: Rows, count: int, trials: Trials | None) -> Rows:
        inputs = self.source.model_inputs(candidates)
        features = self.encoder(inputs)
        worth = trials.chance_of_success(features) if trials else np.ones(len(features))
        if self.earlier:
            worth *= (
                np.mean(
                    [item.trials.chance_of_success(item.encoder(inputs)) for item in self.earlier], axis=0
                )
                ** 2
            )
        if trend := self.trend or (self.earlier[0].trend if self.earlier else None):
            worth *= np.minimum(1, SLOW_FRAME_MS / trend(inputs))
        if self.ensemble:
            return take(candidates, choose(strategy, self.ensemble, features, worth, count, self.random))
        assert self.prior is not None
        return take(
            candidates, most_informative(self.prior, features, None, worth, min(count, len(features)))
        )


def _medians(features: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One time for each distinct setting. Repeats would otherwise vouch for each other when held out."""
    distinct, groups, counts = np.unique(features, axis=0, return_inverse=True, return_counts=True)
    if len(distinct) < MIN_TIMES:
        return features, times
    ordered, starts = times[np.lexsort((times, groups.ravel()))], np.cumsum(counts) - counts
    return distinct, (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
