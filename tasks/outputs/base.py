"""What every kind of output offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ...common.accuracy import Accuracy
from ...common.data import Dataset
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.preprocessing import dequantize
from ..inputs import Input
from ..network import Network, listed
from ..options import TaskOptions
from ..runs import Batch, Decoded, Runs

Result = dict[str, Any]  # as in the JSON of `run` and `monitor`
NUMBER = r"-?(?:\d{1,12}(?:\.\d{1,12})?(?:e-?\d{1,2})?|inf|nan)"  # as print_real() writes it


@dataclass(frozen=True)
class Score:
    """How well the model did on labelled data."""

    figures: dict[str, float]  # the task's own metric first
    labels: list[str] = field(default_factory=list)
    confusion: np.ndarray | None = None  # [true class, predicted class]
    by_class: dict[str, float] = field(default_factory=dict)  # of the first figure
    accuracy: Accuracy | None = None  # that figure again, with its sample count and interval


class Output(ABC):
    kind: ClassVar[str]  # as --task names it
    template: ClassVar[str]  # of its C, under tasks/
    heading: ClassVar[str]  # starts its UART line
    columns: ClassVar[tuple[str, ...]]  # of `rows`
    figures: ClassVar[dict[str, str]] = {}  # the keys of its metrics, and their titles
    picture_fit: ClassVar[str] = "crop"  # without --fit
    needs_frame_size: ClassVar[bool] = False  # its C has NAME_set_frame_size()
    lists_windows: ClassVar[bool] = True  # a file's result also gives each run's
    keeps_input = False  # its C has NAME_keep_input(), to call before a run
    ram_bytes = 0  # that its C keeps
    record: np.dtype  # the C's NAME_result_t, of 32-bit fields
    labels: Sequence[str] = ()

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        """`names` are the model's labels, if it has any."""
        self.network, self.options, self.names, self.input = network, options, names, input
        self.tensors = network.outputs

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        """Whether the graph or other options settle this task, without --task."""
        return False

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def decode(self, runs: Runs) -> np.ndarray:
        """The NumPy form of NAME_decode(): a record for each run."""

    @abstractmethod
    def results(self, runs: Decoded) -> list[Result]:
        """One for each run."""

    def summarise(self, runs: Decoded) -> Result:
        """The result for a file that gave all these runs."""
        return self.results(runs)[-1]

    @staticmethod
    def parse(line: str) -> Result | None:
        """What follows the heading on the UART. None if it is damaged."""
        return None

    @staticmethod
    @abstractmethod
    def show(result: Result) -> str: ...

    @staticmethod
    @abstractmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        """For a CSV file."""

    @staticmethod
    def counted(result: Result) -> Iterable[str]:
        """The names that the monitor keeps a tally of."""
        return ()

    def draw(self, path: Path, runs: Decoded) -> Image.Image | None:
        """The result, over the user's file."""
        return None

    def learn(self, run: Callable[[Batch], Runs], calibration: Callable[[], Dataset] | None) -> TaskOptions:
        """Options that only running the model can settle."""
        return TaskOptions()

    def for_scoring(self) -> TaskOptions:
        """Options that the metric needs in place of the model's own."""
        return TaskOptions()

    def open(self, path: Path, split: Split) -> Dataset:
        return self.input.open(path, split)

    def truth(self, dataset: Dataset) -> Any | None:
        """The right answers, in the form that `score` takes. None if the data has none for this task."""
        return None

    def predict(self, runs: Decoded) -> Sequence[Any] | np.ndarray:
        """What `score` needs of each example: of each run, or of all as one if `batch.is_one_example`."""
        return ()

    def score(self, predictions: list[Any], truth: Any) -> Score:
        raise NotImplementedError

    def real(self, runs: Runs, index: int = 0) -> np.ndarray:
        """An output's real values, [runs, size]."""
        return dequantize(runs.outputs[index], self.tensors[index]).reshape(len(runs), -1)

    def misfit(self, what: str, remedy: str) -> EdgesmithError:
        return EdgesmithError(f"{self.network.name} gives {listed(self.tensors)}, which {what}.", remedy)


def pooled(values: np.ndarray, runs: Runs) -> np.ndarray:
    """One row for each example."""
    return values.mean(axis=0, keepdims=True) if runs.batch.is_one_example else values


def short(value: float) -> float:
    """A float32 without the digits that widening it adds."""
    return float(str(np.float32(value)))
