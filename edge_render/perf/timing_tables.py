"""Tables of settings and times: delimited text, and Kernel Tuner caches."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note, warn
from ...common.errors import EdgesmithError
from ...common.tables import BLANKS, Table, fold, parse_number, read_table
from .features import category_key
from .space import MAX_CATEGORIES, Parameter, Rows, Space

MAX_CACHE_BYTES = 2**30
TIME_NAMES = ("time", "execTime", "time_ms", "frame_ms", "runtime", "ms")
TIME_WORDS = {"time", "runtime", "ms", "us", "ns", "seconds", "duration", "latency", "elapsed"}
COUNTER_NAMES = {"", "index", "id", "row", "unnamed 0"}
RESULT_WORDS = {
    "times", "exectime", "timestamp", "cycles", "flops", "gflop", "gflops", "tflop", "tflops", "throughput",
    "bandwidth", "fps", "speedup", "energy", "power", "temperature", "std", "stddev", "stdev",
}  # fmt: skip
SETTING_WORDS = {"step", "limit", "cap", "budget", "target", "size", "interval"}  # as in time_step
OUTCOME_NAMES = {"status", "invalidity", "failed", "success"}


@dataclass(frozen=True)
class TimingTable:
    """A cache says which columns are parameters, what it timed and on which device."""

    table: Table
    parameters: list[str] | None = None
    objective: str | None = None
    device: str | None = None


def read_timing_table(path: Path, expected: Sequence[str] = ()) -> TimingTable:
    is_cache = path.name.lower().endswith((".json", ".json.gz"))
    return _read_cache(path, expected) if is_cache else TimingTable(read_table(path, expected))


def _read_cache(path: Path, expected: Sequence[str]) -> TimingTable:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_CACHE_BYTES + 1).rstrip()
        if len(content) > MAX_CACHE_BYTES:
            raise ValueError("it is over 1 GiB")
        # Kernel Tuner closes the last two braces only when a run ends.
        cache = json.loads(content[:-1] + b"}}" if content.endswith(b",") else content)
        parameters = [*map(str, cache["tune_params_keys"])]
        entries = [_settings_in_key(key, parameters) | entry for key, entry in cache["cache"].items()]
        # The tuner may have pursued a metric such as GFLOP/s, but it records the time as well.
        is_timed = any("time" in entry for entry in entries)
        objective = "time" if is_timed else str(cache.get("objective", "time"))
        others = [
            name for name in dict.fromkeys([objective, *expected]) if any(name in entry for entry in entries)
        ]
        columns = list(dict.fromkeys([*parameters, *others]))
        rows = [[str(entry.get(name, "")) for name in columns] for entry in entries]
        if not rows:
            raise ValueError("it has no entries")
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        gzip.BadGzipFile,
        zlib.error,
        RecursionError,
    ) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise EdgesmithError(
            f"{path} is not a Kernel Tuner cache: {reason}.", "Give a whole cache file, or a CSV table."
        ) from error
    table = Table(path, columns, rows, list(range(1, len(rows) + 1)), ",")
    return TimingTable(table, parameters, objective, cache.get("device_name") or None)


def _settings_in_key(key: str, parameters: list[str]) -> dict[str, str]:
    """An entry's key lists its settings, and some caches have them nowhere else."""
    values = re.split(r",(?![^(\[]*[)\]])", key)  # not within a tuple or a list
    return (
        dict(zip(parameters, map(str.strip, values), strict=True)) if len(values) == len(parameters) else {}
    )


def target_column(timings: TimingTable, target: str | None) -> int:
    table = timings.table
    if name := target or timings.objective:
        return table.require(name)
    if (column := table.find(*TIME_NAMES)) is not None:
        return column
    likely = [index for index, name in enumerate(table.columns) if TIME_WORDS & set(fold(name).split())]
    if len(likely) != 1:
        raise EdgesmithError(
            f"It is not clear which column of {table.path} holds the time.",
            f"Name one with --target: {', '.join(table.columns)}.",
        )
    return likely[0]


def infer_space(timings: TimingTable, target: int, ignore: Sequence[str]) -> Space:
    """Every column is a parameter, but for the target, those ignored, other results and the names of rows."""
    table = timings.table
    left_out = {target, *(table.require(name) for name in ignore)}
    parameters = []
    for column, name in enumerate(table.columns):
        if column in left_out or (timings.parameters and name not in timings.parameters):
            continue
        cells = [cell for cell in table.texts(column) if cell]
        distinct = Counter(cells)
        numeric = _is_numeric(distinct, typed_by_hand=timings.parameters is None)
        if not cells or (not numeric and 2 * len(cells) < len(table.rows)):
            note(f"The column {name!r} is left out: it is mostly empty.")
        elif timings.parameters is None and _is_result(name, distinct):
            note(f"The column {name!r} is left out: it is another result. --space can name it as an input.")
        elif len(distinct) == len(table.rows) > 8 and (not numeric or fold(name) in COUNTER_NAMES):
            note(f"The column {name!r} is left out: it only tells the rows apart.")
        elif name in (parameter.name for parameter in parameters) or not name:
            raise EdgesmithError(f"{table.path} has a repeated or empty column name, {name!r}.", "Rename it.")
        elif numeric:
            values = table.numbers(column)
            parameters.append(Parameter(name, "int" if (np.nan_to_num(values) % 1 == 0).all() else "float"))
        else:
            parameters.append(Parameter(name, "enum"))
    return Space(parameters)


def _is_result(name: str, counts: Counter[str]) -> bool:
    """Such a column would give away the times of unmeasured rows. Settings repeat their values."""
    words = set(fold(name).split())
    seldom_repeats = len(counts) > min(counts.total() / 2, MAX_CATEGORIES)
    # A power or a bandwidth in whole numbers was more likely set than measured.
    has_fractions = any("." in cell or "," in cell for cell in counts)
    sounds_measured = bool(words & TIME_WORDS or (has_fractions and words & RESULT_WORDS))
    return fold(name) in OUTCOME_NAMES or (seldom_repeats and sounds_measured and not words & SETTING_WORDS)


def _is_numeric(counts: Counter[str], typed_by_hand: bool) -> bool:
    """A stray word among numbers is a fault, but None, or a usual word such as auto, is a choice."""
    filled = [cell for cell in counts if cell.casefold() not in BLANKS]
    words = [cell for cell in filled if parse_number(cell) is None and parse_number(cell, ",") is None]
    usual = max(2, counts.total() / max(1, len(counts)) / 2) if typed_by_hand else 1
    has_choice = "none" in map(str.casefold, counts) or any(counts[word] >= usual for word in words)
    return len(words) < len(filled) / 2 and not (has_choice and len(counts) <= MAX_CATEGORIES)


def read_settings(table: Table, parameters: Sequence[Parameter]) -> tuple[Rows, np.ndarray]:
    """The parameters' columns, and for each row the first column with a missing cell, or -1."""
    rows: Rows = {}
    gaps = np.full(len(table.rows), -1)
    for parameter in reversed(parameters):
        column = table.require(parameter.name)
        if parameter.kind == "enum":
            rows[parameter.name] = np.array(table.texts(column))
            gaps[rows[parameter.name] == ""] = column
        else:
            rows[parameter.name] = table.numbers(column)
            gaps[~np.isfinite(rows[parameter.name])] = column
    return {parameter.name: rows[parameter.name] for parameter in parameters}, gaps


def with_extents(space: Space, rows: Rows) -> Space:
    """The space, with the ranges and categories that `rows` have."""
    parameters = []
    for parameter in space.parameters:
        column = rows[parameter.name]
        extent: dict[str, Any]
        if parameter.kind == "enum":
            extent = {
                "values": list({category_key(text): text for text in np.unique(column).tolist()}.values())
            }
            if len(extent["values"]) > MAX_CATEGORIES:
                raise EdgesmithError(
                    f"The column {parameter.name!r} has over {MAX_CATEGORIES} different texts.",
                    "Leave it out with --ignore.",
                )
        else:
            extent = {"values": [], "low": float(column.min()), "high": float(column.max())}
        parameters.append(replace(parameter, **extent))
    return replace(space, parameters=parameters, tables=[])


def warn_of_gaps(table: Table, gaps: np.ndarray) -> None:
    if len(missing := np.flatnonzero(gaps >= 0)):
        first = missing[0]
        warn(
            f"{table.path}: {len(missing)} rows with missing cells are left out; the first is line "
            f"{table.lines[first]}, column {table.columns[gaps[first]]!r}."
        )
