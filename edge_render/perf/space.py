"""A parameter space: what can be varied, how it is sampled, and its JSON description."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError

MAX_PARAMETERS = 64
MAX_CATEGORIES = 256
MAX_DESCRIPTION_BYTES = 2**20
KINDS = {"enum": "enum", "int": "int", "integer": "int", "float": "float"}
RANGES = ("uniform", "log", "latitude", "elevation")

# Settings by column: floats, or text for a category. A table's candidates carry their numbers under ROW.
Rows = dict[str, np.ndarray]
ROW = ""


def row_count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def take(rows: Rows, index: np.ndarray | Sequence[int] | slice) -> Rows:
    return {name: column[index] for name, column in rows.items()}


def as_rows(settings: Sequence[Mapping[str, Any]]) -> Rows:
    return {name: np.array([setting[name] for setting in settings]) for name in settings[0]}


def as_settings(rows: Rows) -> list[dict[str, Any]]:
    return [
        dict(zip(rows, values, strict=True))
        for values in zip(*(c.tolist() for c in rows.values()), strict=True)
    ]


def _direction(azimuth: np.ndarray, polar: np.ndarray, radius: np.ndarray | float = 1) -> list[np.ndarray]:
    ring = radius * np.sin(polar)
    return [ring * np.cos(azimuth), ring * np.sin(azimuth), radius * np.cos(polar)]


# Name: the function, the numbers of arguments that it takes, and whether its results replace them.
GENERATORS: dict[str, tuple[Callable[..., list[np.ndarray]], range, bool]] = {
    "multiply": (lambda *columns: [np.prod(columns, axis=0)], range(2, MAX_PARAMETERS), False),
    "minimum": (lambda *columns: [np.min(columns, axis=0)], range(2, MAX_PARAMETERS), False),
    "sphere2cart": (_direction, range(2, 4), True),
    "view2cart": (lambda turn, rise: _direction(np.radians(turn), np.radians(90 - rise)), range(2, 3), True),
}


@dataclass(frozen=True)
class Parameter:
    """Sampled from `values` if it has them, else between `low` and `high`; a table brings its own."""

    name: str
    kind: str  # enum, int or float
    sampling: str = "enumerate"
    values: list[Any] = field(default_factory=list)
    low: float | None = None
    high: float | None = None
    scale: float = 1
    copies: str | None = None

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        if self.values:
            values = np.array(self.values)
            weights = self.weights(values)
            return random.choice(values, count, p=weights / weights.sum())
        assert self.low is not None and self.high is not None
        low, high = (self.low - 0.499, self.high + 0.499) if self.kind == "int" else (self.low, self.high)
        if self.sampling == "uniform":
            drawn = random.uniform(low, high, count)
        elif self.sampling == "log":
            drawn = np.exp(random.uniform(math.log(low), math.log(high), count))
        else:
            angles = np.linspace(low, high, 4096)
            drawn = random.choice(angles, count, p=self.weights(angles) / self.weights(angles).sum())
        return drawn.round() if self.kind == "int" else drawn

    def weights(self, values: np.ndarray) -> np.ndarray:
        """How often to draw each value so that directions cover the sphere evenly."""
        if self.sampling in ("latitude", "enumerate_latitude"):
            return np.abs(np.sin(values * self.scale)) + 0.01
        if self.sampling == "elevation":
            return np.abs(np.cos(np.radians(values * self.scale))) + 0.01
        return np.ones(len(values))


@dataclass(frozen=True)
class Space:
    parameters: list[Parameter]
    generated: list[tuple[str, list[str]]] = field(default_factory=list)  # generator, and its arguments
    target: str | None = None
    tables: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 < len(self.parameters) <= MAX_PARAMETERS:
            raise EdgesmithError(
                f"There are {len(self.parameters)} parameters to learn from.",
                f"Give 1 to {MAX_PARAMETERS}; --ignore leaves columns out.",
            )

    def draw(self, random: np.random.Generator, count: int) -> Rows:
        rows = {item.name: item.draw(random, count) for item in self.parameters if not item.copies}
        return rows | {item.name: rows[item.copies] for item in self.parameters if item.copies}


def read_space(path: Path) -> Space:
    """Read a description with the keys input, output, sampling, scale, generate and file."""
    try:
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise ValueError("it is over 1 MiB")
        return _space_from(json.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise EdgesmithError(
            f"{path} does not describe a parameter space: {reason}.", "See docs/prediction.md for the form."
        ) from error


def _space_from(description: dict[str, Any], folder: Path) -> Space:
    inputs, sampling, scales = (
        description["input"],
        description.get("sampling", {}),
        description.get("scale", {}),
    )
    if strangers := (sampling.keys() | scales.keys()) - inputs.keys():
        raise ValueError(f"{', '.join(sorted(strangers))} is not listed under input")
    parameters: list[Parameter] = []
    for name, kind in inputs.items():
        scale = float(Fraction(str(scales.get(name, 1))))
        sampled = [item.name for item in parameters if not item.copies]
        parameters.append(_parameter(name, KINDS[kind.lower()], sampling.get(name, {}), scale, sampled))
    numeric = {item.name for item in parameters if item.kind != "enum"}
    generated = []
    for function, arguments, *_ in description.get("generate", []):
        if function != "enum2vec":  # every category is encoded so
            if len(arguments) not in GENERATORS[function][1] or not numeric.issuperset(arguments):
                raise ValueError(f"{function} cannot take {arguments}")
            generated.append((function, list(arguments)))
    target = next(iter(description.get("output", {})), None)
    if not isinstance(target, str | None) or target in inputs:
        raise ValueError("output must name a column that is not an input")
    return Space(parameters, generated, target, _tables(description, folder))


def _parameter(name: str, kind: str, rule: dict[str, Any], scale: float, sampled: list[str]) -> Parameter:
    strategy = rule.get("strategy", "enumerate" if "values" in rule else "uniform" if rule else "copy")
    strategy = "uniform" if strategy == "range" else strategy
    if strategy == "copy":
        source = rule.get("from", sampled[-1] if rule and sampled else None)
        if source is not None and source not in sampled:
            raise ValueError(f"{name} copies {source}, which is not sampled before it")
        return Parameter(name, kind, scale=scale, copies=source)
    if strategy in RANGES:
        low, high = map(float, rule["range"] if "range" in rule else (rule["min"], rule["max"]))
        if kind == "enum" or not -math.inf < low <= high < math.inf:
            raise ValueError(f"{name} needs a numeric type, and a range from low to high")
        if strategy == "log" and low < (1 if kind == "int" else 1e-300):
            raise ValueError(f"{name} is sampled by its logarithm, so its range must be above 0")
        return Parameter(name, kind, strategy, low=low, high=high, scale=scale)
    if strategy not in ("enumerate", "enumerate_latitude", "static"):
        raise KeyError(strategy)
    listed = [rule["value"]] if strategy == "static" else rule.get("values", "existing")
    if listed == "existing":
        return Parameter(name, kind, strategy, scale=scale)
    if not isinstance(listed, list) or not 0 < len(listed) <= (MAX_CATEGORIES if kind == "enum" else 2**16):
        raise ValueError(f"the values of {name} are not a list, or are too many")
    if kind == "enum":
        return Parameter(name, kind, values=[str(value) for value in listed])
    values = [float(value) for value in listed]
    return Parameter(name, kind, strategy, values, min(values), max(values), scale)


def _tables(description: dict[str, Any], folder: Path) -> list[Path]:
    files = description.get("file", {})
    if "source_path" not in files:
        return []
    source = folder / files["source_path"]
    if not source.is_dir():
        return [source]
    try:
        wanted = re.compile(files.get("file_filter", ".*"))
    except re.error as error:
        raise ValueError(f"file_filter is not a regular expression ({error})") from error
    return sorted(path for path in source.iterdir() if path.is_file() and wanted.fullmatch(path.name))
