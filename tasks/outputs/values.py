"""Numbers: a regressor's, with names and units, or outputs whose meaning nobody has stated."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ..inputs import Input
from ..network import Network
from ..options import TaskOptions
from ..runs import Decoded, Runs
from .base import NUMBER, Output, Result, Score, pooled, short

MOST_VALUES = 64  # in the C's result and on the UART
_VALUE = re.compile(rf"(?:([^;=]+) = )?({NUMBER})(?: ([^;=]+))?")
_LEFT_OUT = "..."


class Values(Output):
    """All outputs, one after another."""

    kind = "regress"
    template = "outputs/values.c.j2"
    heading = "Values"
    columns = ("name", "value", "unit")
    figures = {"mae": "MAE", "rmse": "RMSE"}

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        super().__init__(network, options, names, input)
        self.count = sum(tensor.size for tensor in self.tensors)
        self.kept = min(self.count, MOST_VALUES)
        self.record = np.dtype([("values", "<f4", (self.kept,))])
        self.value_names, self.units = self._names_and_units()

    def _names_and_units(self) -> tuple[Sequence[str], Sequence[str]]:
        options = self.options
        known = (self.names or (), [name for name in options.target or () if not name.isdecimal()])
        names = options.names or next((each for each in known if len(each) == self.count), ())
        units = options.units or ()
        units = units * self.count if len(units) == 1 else units
        for option, texts in (("--names", names), ("--units", units)):
            if texts and len(texts) != self.count:
                raise self.misfit(f"is {self.count:,} values for {len(texts)} {option}", "Give one for each.")
            if odd := [text for text in texts if not text.isprintable() or set(text) & {";", "="}]:
                raise EdgesmithError(
                    f"{odd[0]!r} has a character that the UART line cannot carry.",
                    f"Give {option} without ';', '=' or line breaks.",
                )
        return names, units

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        return bool(options.names or options.units)

    def describe(self) -> str:
        named = f": {', '.join(self.value_names[:16])}" if self.value_names else ""
        return f"Result: {self.count:,} value{'s' * (self.count > 1)}{named}"

    def around(self, index: int) -> tuple[str, str]:
        """The text before and after a value on the UART."""
        name, unit = (texts[index] if texts else "" for texts in (self.value_names, self.units))
        return "; " * (index > 0) + (name and f"{name} = "), unit and f" {unit}"

    def values(self, runs: Runs) -> np.ndarray:
        return np.concatenate([self.real(runs, index) for index in range(len(self.tensors))], axis=1)

    def decode(self, runs: Runs) -> np.ndarray:
        records = np.empty(len(runs), self.record)
        records["values"] = self.values(runs)[:, : self.kept]
        return records

    def results(self, runs: Decoded) -> list[Result]:
        values = runs.records["values"] if self.kept == self.count else self.values(runs)
        texts = {"names": list(self.value_names), "units": list(self.units)}
        texts = {key: each for key, each in texts.items() if each}
        return [{"values": list(map(short, row)), **texts} for row in values]

    @staticmethod
    def parse(line: str) -> Result | None:
        found = [_VALUE.fullmatch(part) for part in line.removesuffix(f"; {_LEFT_OUT}").split("; ")]
        if not all(found):
            return None
        names, values, units = zip(*(each.groups("") for each in found if each), strict=True)
        texts = {key: list(each) for key, each in (("names", names), ("units", units)) if any(each)}
        return {"values": list(map(float, values)), **texts}

    @staticmethod
    def show(result: Result) -> str:
        rows = list(_named(result))
        parts = [
            f"{name and f'{name} = '}{value:.6g} {unit}".rstrip() for name, value, unit in rows[:MOST_VALUES]
        ]
        return "; ".join(parts + [_LEFT_OUT] * (len(rows) > MOST_VALUES))

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return [(name or number, value, unit) for number, (name, value, unit) in enumerate(_named(result))]

    def truth(self, dataset: Dataset) -> np.ndarray | None:
        """Folders may be named by their values, as for ages or weights."""
        targets = dataset.targets
        if targets is None or targets.dtype.kind not in "fiub" or targets.size != len(dataset) * self.count:
            return None
        if dataset.class_names:
            if not all(re.fullmatch(NUMBER, name) for name in dataset.class_names):
                return None
            targets = np.array([*map(float, dataset.class_names), np.nan])[targets]
        return targets.reshape(len(dataset), -1) if np.isfinite(targets).any() else None

    def predict(self, runs: Decoded) -> np.ndarray:
        return pooled(runs.records["values"] if self.kept == self.count else self.values(runs), runs)

    def score(self, predictions: list[np.ndarray], truth: np.ndarray) -> Score:
        errors = np.ma.masked_array(np.abs(np.array(predictions, np.float64) - truth), ~np.isfinite(truth))
        figures = {"mae": float(errors.mean()), "rmse": float(np.sqrt((errors**2).mean()))}
        each = dict(zip(self.value_names, errors.mean(axis=0).filled(np.nan).tolist(), strict=False))
        return Score(figures, by_class=each if len(each) > 1 else {})


class Raw(Values):
    kind = "raw"
    heading = "Outputs"
    figures = {}
    advice = "Give --labels or --task to say what the outputs mean."

    def _names_and_units(self) -> tuple[Sequence[str], Sequence[str]]:
        return (), ()

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        return True

    def describe(self) -> str:
        return "Result: the outputs as numbers" + ("" if self.options.task else f". {self.advice[:-1]}")

    def truth(self, dataset: Dataset) -> None:
        return None


def _named(result: Result) -> Iterable[tuple[str, float, str]]:
    blanks = [""] * len(result["values"])
    return zip(result.get("names", blanks), result["values"], result.get("units", blanks), strict=True)
