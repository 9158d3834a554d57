"""Words and sounds that a model hears in a stream: scores are smoothed, then pass a threshold and a pause."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...common.data import Dataset, loosely
from ...common.errors import EdgesmithError
from ..inputs import Input
from ..inputs.sound import Sound
from ..network import Network
from ..options import TaskOptions
from ..runs import Decoded, Runs
from ..sound.spoken import Heard, Spoken, count_hits, read_spoken
from .base import Result, Score, short
from .classes import Classes
from .drawing import with_events
from .scores import Scores

CERTAIN = 0xFFFF  # scores are summed as integers, so that C and NumPy decide alike
OTHER_WORDS = ("unknown", "other", "negative", "background", "none", "noise")
NO_EVENT = ("silence", "backgroundnoise", *OTHER_WORDS)


class Events(Classes):
    kind = "listen"
    template = "outputs/events.c.j2"
    heading = "Heard"
    columns = ("label", "score", "seconds")
    figures = Classes.figures | {"hit_rate": "Hits", "false_alarms_per_hour": "False alarms an hour"}
    lists_windows = False
    record = np.dtype([("label", "<i4"), ("score", "<f4"), ("is_event", "<i4"), ("run", "<u4")])

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        if not isinstance(input, Sound):
            raise EdgesmithError("Only a model that takes sound can listen.", "Give --audio with its recipe.")
        is_one_score = Scores.of(network).form == "second of two"
        if is_one_score and len(names or ()) < 2:
            names = ["background", *(names or ["wake word"])]
        super().__init__(network, options, names, input)
        self.scores = replace(self.scores, reads_as_eiq=False)  # thresholds are set on the true values
        self.front_end, self.recipe = input.front_end, input.recipe
        self.threshold = self.recipe.threshold if options.threshold is None else options.threshold
        self.least_sum = int(np.clip(self.threshold, 0, 1) * CERTAIN)  # of each run that is averaged
        self.pause_runs = round(self.recipe.pause * self.recipe.rate / self.front_end.hop_samples)
        self.is_event = np.array([loosely(label) not in NO_EVENT for label in self.labels])
        self.is_event[0] &= not is_one_score
        self.ram_bytes = self.scores.count * (2 * self.recipe.smoothing + 4) + 12

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        scores = Scores.of(network)
        is_one_chance = scores.positions == 1 and scores.form == "second of two" and not scores.are_logits
        return options.audio is not None and (is_one_chance or super().suits(network, options, names))

    def describe(self) -> str:
        words = [label for label, counts in zip(self.labels, self.is_event, strict=True) if counts]
        what = ", ".join(words) if len(words) <= 12 else f"one of {len(words):,} classes"
        score = f"the mean of {self.recipe.smoothing} scores" if self.recipe.smoothing > 1 else "its score"
        return (
            f"Result: {what}, when {score} passes {self.threshold:g}; then a pause of {self.recipe.pause:g} s"
        )

    def decode(self, runs: Runs) -> np.ndarray:
        chances = self.scores.probabilities(runs.outputs[0])[:, 0].astype(np.float32)
        sums = np.cumsum((chances * CERTAIN + 0.5).astype(np.int64), axis=0)
        smoothing, run = self.recipe.smoothing, np.arange(len(runs))
        sums[smoothing:] -= sums[:-smoothing].copy()
        # A model with state has heard next to nothing in its first runs, so those count as zeros.
        averaged = (
            np.full(len(runs), smoothing) if self.front_end.has_state else np.minimum(run + 1, smoothing)
        )
        words = np.where(self.is_event, sums, -1).argmax(axis=1)
        records, quiet_until = np.zeros(len(runs), self.record), 0
        for at in np.flatnonzero(self.is_event[words] & (sums[run, words] > self.least_sum * averaged)):
            if at >= quiet_until:
                records["is_event"][at], quiet_until = 1, at + self.pause_runs + 1
        records["label"] = np.where(records["is_event"], words, sums.argmax(axis=1))
        records["score"] = sums[run, records["label"]].astype(np.float32) / (averaged * CERTAIN).astype(
            np.float32
        )
        records["run"] = run
        return records

    def seconds(self, run: int) -> float:
        """When a run's window ends, from the start of the stream."""
        return round((self.front_end.window_samples + run * self.front_end.hop_samples) / self.recipe.rate, 3)

    def results(self, runs: Decoded) -> list[Result]:
        results = []
        for label, score, is_event, run in runs.records.tolist():
            heard = {"label": self.labels[label], "score": short(score)}
            results.append(heard | {"events": [heard | {"seconds": self.seconds(run)}] * is_event})
        return results

    def summarise(self, runs: Decoded) -> Result:
        label, score = self._verdict(runs)
        events = [
            {"label": self.labels[heard.label], "score": heard.score, "seconds": heard.seconds}
            for heard in self._heard(runs)
        ]
        return {"label": self.labels[label], "score": score, "events": events}

    def _heard(self, runs: Decoded) -> list[Heard]:
        """With times from the start of the file, before which the recipe may have put silence."""
        events = runs.records[runs.records["is_event"] == 1].tolist()
        lead = self.front_end.lead_samples / self.recipe.rate
        return [
            Heard(label, short(score), round(self.seconds(run) - lead, 3)) for label, score, _, run in events
        ]

    def _verdict(self, runs: Decoded) -> tuple[int, float]:
        """One class for a file: its clearest event, else what a short clip sounds like, else a background."""
        chances = self.scores.probabilities(runs.outputs[0])[:, 0]
        if (heard := self._heard(runs)) and len(runs) > 1:
            best = max(heard, key=lambda event: event.score)
            return best.label, best.score
        mean = chances.mean(axis=0)
        is_clip = runs.batch.signal is None or len(runs.batch.signal) < 2 * self.front_end.window_samples
        label = (mean if is_clip or self.is_event.all() else np.where(self.is_event, -1, mean)).argmax()
        return int(label), short(mean[label])

    @staticmethod
    def parse(line: str) -> Result | None:
        found = re.fullmatch(r"(.+) \((100|\d\d?)%\) at (\d{1,10}\.\d{3}) s", line)
        if found is None:
            return None
        heard = {"label": found[1], "score": int(found[2]) / 100}
        return heard | {"events": [heard | {"seconds": float(found[3])}]}

    @staticmethod
    def counted(result: Result) -> Iterable[str]:
        return [result["label"]]

    @staticmethod
    def show(result: Result) -> str:
        events = [f"{Classes.show(event)} at {event['seconds']:.2f} s" for event in result["events"]]
        return ", ".join(events) or Classes.show(result)

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return [
            (each["label"], each["score"], each.get("seconds", "")) for each in result["events"] or [result]
        ]

    def draw(self, path: Path, runs: Decoded) -> Image.Image | None:
        if runs.batch.signal is None:
            return None
        sound = runs.batch.signal.ravel()[self.front_end.lead_samples :]
        events = [
            (at.label, f"{self.labels[at.label]} {at.score:.0%}", at.seconds) for at in self._heard(runs)
        ]
        return with_events(sound, self.recipe.rate, events)

    def truth(self, dataset: Dataset) -> Dataset | list[list[Spoken]] | None:
        """Times of words, where the recordings have them; else a class for each recording."""
        if (spoken := read_spoken(dataset, self.labels, self.is_event)) is not None:
            return spoken
        known = {loosely(label) for label in self.labels}
        other = next((label for name in OTHER_WORDS for label in self.labels if loosely(label) == name), None)
        folders = dataset.class_names
        if folders and other and (self.is_event.sum() == 1 or known & set(map(loosely, folders))):
            dataset = replace(
                dataset, class_names=[name if loosely(name) in known else other for name in folders]
            )
        return super().truth(dataset)

    def predict(self, runs: Decoded) -> list[tuple[int, list[Heard], float]]:
        """Each example's class, events and length in seconds."""
        if runs.batch.signal is None:
            return [(label, [], 0.0) for label in self.scores.classes(runs.outputs[0])[:, 0].tolist()]
        seconds = len(runs.batch.signal) / self.recipe.rate - sum(self.recipe.lead)
        return [(self._verdict(runs)[0], self._heard(runs), seconds)]

    def score(self, predictions: list[Any], truth: Dataset | list[list[Spoken]]) -> Score:
        classes, heard, seconds = zip(*predictions, strict=True)
        score = super().score(list(classes), truth) if isinstance(truth, Dataset) else Score({})
        if not sum(seconds):
            return score
        if isinstance(truth, Dataset):
            words = np.asarray(truth.targets).ravel().tolist()
            truth = [[Spoken(word, -np.inf, np.inf)] if self.is_event[word] else [] for word in words]
        hits, false_alarms = np.sum(list(map(count_hits, heard, truth)), axis=0).tolist()
        spoken = sum(map(len, truth))
        figures = {"hit_rate": hits / spoken} if spoken else {}
        figures["false_alarms_per_hour"] = 3600 * false_alarms / sum(seconds)
        return replace(score, figures=score.figures | figures)
