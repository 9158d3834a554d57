"""The JSON description of a parameter space."""

import json
import math
import re
from collections.abc import Collection
from fractions import Fraction
from pathlib import Path
from typing import Any

from ...common.console import warn
from ...common.errors import EdgesmithError
from .space import GENERATORS, MAX_CATEGORIES, Parameter, Space

MAX_DESCRIPTION_BYTES = 2**20
KINDS = {"enum": "enum", "int": "int", "integer": "int", "float": "float"}
RANGES = ("uniform", "log", "latitude", "elevation")
LISTS = ("enumerate", "enumerate_latitude", "static")
SECTIONS = ("input", "output", "sampling", "scale", "generate", "file")
RULE_KEYS = ("strategy", "values", "value", "range", "min", "max", "from")
FILE_KEYS = ("source_path", "file_filter", "type", "separator")


def read_space(path: Path) -> Space:
    """Read a description with the keys input, output, sampling, scale, generate and file."""
    try:
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise ValueError("it is over 1 MiB")
        description = json.loads(path.read_text(encoding="utf-8-sig"))
        return _space_from(_keyed(description, SECTIONS, "the description"), path.parent)
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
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
        rule = _keyed(sampling.get(name, {}), RULE_KEYS, f"the sampling of {name}")
        kind = KINDS[_keyword(kind, KINDS, f"the type of {name}")]
        parameters.append(_parameter(name, kind, rule, scale, sampled))
    numeric = {item.name for item in parameters if item.kind != "enum"}
    generated = []
    for function, arguments, *_ in description.get("generate", []):
        function = _keyword(function, [*GENERATORS, "enum2vec"], "a function under generate")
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
    strategy = _keyword(strategy, [*RANGES, "range", *LISTS, "copy"], f"the strategy of {name}")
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
    files = _keyed(description.get("file", {}), FILE_KEYS, "file")
    if "source_path" not in files:
        return []
    source = folder / files["source_path"].replace("\\", "/")
    if not source.is_dir():
        return [source]
    try:
        wanted = re.compile(files.get("file_filter", ".*"))
    except re.error as error:
        raise ValueError(f"file_filter is not a regular expression ({error})") from error
    return sorted(path for path in source.iterdir() if path.is_file() and wanted.fullmatch(path.name))


def _keyword(word: object, known: Collection[str], role: str) -> str:
    if (keyword := str(word).strip().lower()) not in known:
        raise ValueError(f"{role} is {json.dumps(word, ensure_ascii=False)}, not one of {', '.join(known)}")
    return keyword


def _keyed(section: object, known: Collection[str], role: str) -> dict[str, Any]:
    """A section whose keys are keywords, which may be in any letter case."""
    if not isinstance(section, dict):
        raise ValueError(f"{role} is not in braces")
    entries = {key.strip().lower(): value for key, value in section.items()}
    if strangers := [key for key in entries if key not in known]:
        warn(f"Ignored in {role}: {', '.join(strangers)}. Its keys are: {', '.join(known)}.")
    return entries
