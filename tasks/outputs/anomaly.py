"""How unusual the input is: an autoencoder's mean squared error, or a model's one score."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from ...common.console import note
from ...common.data import Dataset, loosely
from ...common.data.files import ClassedFiles
from ...common.errors import EdgesmithError
from ...common.preprocessing import dequantize
from ..inputs import Input
from ..network import Network, listed
from ..options import TaskOptions
from ..runs import Batch, Decoded, Runs
from .base import NUMBER, Output, Result, Score, pooled, short
from .scores import with_class_targets

NORMAL_SHARE = 0.99  # of the normal data, which the threshold lets pass
THRESHOLD_SAMPLES = 2000
_USUAL_NORMAL = ("normal", "good", "ok", "healthy", "nominal", "0")
_NAMED_FILE = re.compile(r"(?:^|_)(normal|anomaly|abnormal)_", re.IGNORECASE)  # as in DCASE's data
_VERDICTS = {False: "normal", True: "anomalous"}


def normal_classes(names: dict[int, str], stated: Sequence[str] | None, data: object) -> list[int]:
    """The numbers of those that `--normal` names, or of usual names. A lone class may be neither."""
    patterns = [loosely(pattern) for pattern in stated or _USUAL_NORMAL]
    normal = [at for at, name in names.items() if any(fnmatchcase(loosely(name), p) for p in patterns)]
    if not normal and len(names) > 1:
        raise EdgesmithError(
            f"Nothing says which of the classes in {data} are normal: "
            f"{', '.join(list(names.values())[:12])}.",
            "Name them with --normal, in which * stands for any text.",
        )
    return normal


class Anomaly(Output):
    kind = "anomaly"
    template = "outputs/anomaly.c.j2"
    heading = "Anomaly"
    columns = ("anomaly", "label")
    figures = {"auc": "AUC", "false_alarm_rate": "False alarms", "detection_rate": "Detected"}
    record = np.dtype([("score", "<f4"), ("is_anomalous", "<i4")])

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        super().__init__(network, options, names, input)
        self.threshold = options.threshold
        self.keeps_input = bool(network.inputs) and network.inputs[0].size == self.tensors[0].size
        if not self.keeps_input and self.tensors[0].size != 1:
            raise self.misfit(
                f"is neither a copy of its input, {listed(network.inputs)}, nor one score", "Check --task."
            )
        self.ram_bytes = network.inputs[0].size * network.inputs[0].dtype.itemsize if self.keeps_input else 0

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        is_copy = bool(network.inputs) and network.inputs[0].shape == network.outputs[0].shape
        return is_copy and options.recipe is not None and options.recipe.anomaly

    def describe(self) -> str:
        what = "the mean squared error of the reconstruction" if self.keeps_input else "an anomaly score"
        if self.threshold is None:
            return f"Result: {what}, with no threshold (--threshold, or --calibration with normal data)"
        return f"Result: {what}, anomalous above {self.threshold:g}"

    def decode(self, runs: Runs) -> np.ndarray:
        records, values = np.zeros(len(runs), self.record), self.real(runs)
        if self.keeps_input:
            given = dequantize(runs.inputs[0], self.network.inputs[0]).reshape(len(runs), -1)
            values = np.square(values - given)
        records["score"] = values.mean(axis=1)
        if self.threshold is not None:
            records["is_anomalous"] = records["score"] > np.float32(self.threshold)
        return records

    def results(self, runs: Decoded) -> list[Result]:
        return [self._result(score) for score in runs.records["score"]]

    def summarise(self, runs: Decoded) -> Result:
        return self._result(runs.records["score"].mean())

    def _result(self, score: np.float32) -> Result:
        if self.threshold is None:
            return {"anomaly": short(float(score))}
        return {"anomaly": short(float(score)), "label": _VERDICTS[bool(score > np.float32(self.threshold))]}

    @staticmethod
    def parse(line: str) -> Result | None:
        found = re.fullmatch(rf"({NUMBER})(?: \((normal|anomalous)\))?", line)
        return found and {"anomaly": float(found[1])} | ({"label": found[2]} if found[2] else {})

    @staticmethod
    def show(result: Result) -> str:
        return f"anomaly score {result['anomaly']:.6g}" + (
            f" ({result['label']})" if "label" in result else ""
        )

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return [(result["anomaly"], result.get("label", ""))]

    @staticmethod
    def counted(result: Result) -> Iterable[str]:
        return [result["label"]] if "label" in result else []

    def learn(self, run: Callable[[Batch], Runs], calibration: Callable[[], Dataset] | None) -> TaskOptions:
        if self.threshold is not None or calibration is None:
            return TaskOptions()
        dataset = calibration()
        if (is_anomalous := self._anomalous(dataset)) is not None:
            dataset = dataset.take(np.flatnonzero(~is_anomalous))
        batches = self.input.batches(dataset.subset(THRESHOLD_SAMPLES), 64)
        scores = np.concatenate([pooled(self.decode(runs)["score"], runs) for runs in map(run, batches)])
        threshold = float(f"{np.quantile(scores, NORMAL_SHARE):.4g}")
        note(
            f"{NORMAL_SHARE:.0%} of {len(scores):,} normal samples score below {threshold:g}, the threshold."
        )
        return TaskOptions(threshold=threshold)

    def _anomalous(self, dataset: Dataset) -> np.ndarray | None:
        """For each sample. None if the data does not tell any apart."""
        if isinstance(dataset.source, ClassedFiles):
            named = [_NAMED_FILE.search(dataset.source.members[at].parts[-1]) for at in dataset.indices]
            if all(named):
                return np.array([found[1].lower() != "normal" for found in named if found])
        classed = with_class_targets(dataset)
        if classed is None or classed.targets is None or classed.targets.ndim > 1:
            return None
        present = np.unique(classed.targets[classed.targets >= 0]).tolist()
        names = {at: classed.class_names[at] if classed.class_names else str(at) for at in present}
        normal = normal_classes(names, self.options.normal, dataset.path)
        return ~np.isin(classed.targets, normal) if normal else None

    def truth(self, dataset: Dataset) -> np.ndarray | None:
        return self._anomalous(dataset)

    def predict(self, runs: Decoded) -> np.ndarray:
        return pooled(runs.records["score"], runs)

    def score(self, predictions: list[float], truth: np.ndarray) -> Score:
        scores = np.array(predictions, np.float32)
        normal, anomalous = np.sort(scores[~truth]), scores[truth]
        figures = {}
        if len(normal) and len(
            anomalous
        ):  # the chance that an anomaly outscores a normal sample; ties are half
            below = np.searchsorted(normal, anomalous, "left") + np.searchsorted(normal, anomalous, "right")
            figures["auc"] = float(below.mean() / (2 * len(normal)))
        for key, group in (("false_alarm_rate", normal), ("detection_rate", anomalous)):
            if self.threshold is not None and len(group):
                figures[key] = float((group > np.float32(self.threshold)).mean())
        return Score(figures)
