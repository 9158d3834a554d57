"""The best settings of someone else's program that hold a frame rate, given which settings are better."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...common.errors import EdgesmithError
from ...common.tables import fold, parse_number
from .features import category_key
from .predictor import Predictor
from .space import Parameter, Rows, as_settings, row_count, take
from .time_units import MILLISECONDS

MAX_CANDIDATES, CONDITIONS = 4000, 24
DIRECTIONS = {"high": 1, "higher": 1, "max": 1, "low": -1, "lower": -1, "min": -1}


def best_settings(
    predictor: Predictor,
    limit_ms: float,
    prefer: Mapping[str, str],
    fix: Mapping[str, str | float],
    vary: Sequence[str],
) -> tuple[dict[str, float | str], tuple[float, float, float], bool]:
    """The settings; their expected, low and high time in ms; and whether nothing is better.

    If none is predicted to keep within the limit, these are the fastest.
    """
    if not prefer:
        raise EdgesmithError(
            "A predictor from a table or a command does not know which settings are better.",
            f"Say so with --prefer NAME=high or NAME=low. Its settings are: {_names(predictor)}.",
        )
    rows = _candidates(predictor)
    varied = [_parameter(predictor, name).name for name in vary]
    # Whatever the user cannot choose is tried at values from across its range.
    conditions = take(
        rows, np.random.default_rng(0).integers(row_count(rows), size=CONDITIONS if varied else 1)
    )
    for name, value in fix.items():
        rows = _fixed(predictor, rows, _parameter(predictor, name), str(value))
    distinct = {
        tuple(v for name, v in row.items() if name not in varied): index
        for index, row in enumerate(as_settings(rows))
    }
    rows = take(rows, list(distinct.values())[: MAX_CANDIDATES if varied else None])
    count, repeats = row_count(rows), row_count(conditions)
    trials = {
        name: np.tile(conditions[name], count) if name in varied else column.repeat(repeats)
        for name, column in rows.items()
    }
    unit = next(
        (MILLISECONDS[word] for word in reversed(fold(predictor.target).split()) if word in MILLISECONDS), 1
    )
    times = np.reshape(predictor.predict(trials), (3, count, repeats)) * unit
    times = np.take_along_axis(times, times[2].argmax(axis=1)[None, :, None], axis=2)[..., 0]
    runs = (
        (predictor.trials.chance_of_success(predictor.encoder(trials)) >= 0.5)
        .reshape(count, repeats)
        .all(axis=1)
    )
    if not runs.any():
        raise EdgesmithError("All such settings are expected to fail.", "Change or leave out --fix.")
    merit = sum(_merit(_parameter(predictor, name), rows, wish) for name, wish in prefer.items())
    merit = np.round(merit, 9)
    best = int(np.lexsort((times[2], -merit * (times[2] <= limit_ms), times[2] > limit_ms, ~runs))[0])
    settings = {name: column[best].item() for name, column in rows.items() if name not in varied}
    expected, low, high = times[:, best].tolist()
    return settings, (expected, low, high), bool(merit[best] == merit[runs].max())


def _names(predictor: Predictor) -> str:
    return ", ".join(parameter.name for parameter in predictor.parameters)


def _parameter(predictor: Predictor, name: str) -> Parameter:
    found = next((item for item in predictor.parameters if fold(item.name) == fold(name)), None)
    if found is None:
        raise EdgesmithError(f"There is no setting {name!r}.", f"Choose from: {_names(predictor)}.")
    return found


def _candidates(predictor: Predictor) -> Rows:
    if predictor.candidates:
        return {
            item.name: column for item, column in zip(predictor.parameters, predictor.candidates, strict=True)
        }
    if all(item.values or item.sampling != "enumerate" for item in predictor.parameters):
        return predictor.encoder.space.draw(np.random.default_rng(0), MAX_CANDIDATES)
    raise EdgesmithError(
        "This predictor is from an earlier release, which did not keep the table's settings.",
        "Run perf learn again.",
    )


def _fixed(predictor: Predictor, rows: Rows, parameter: Parameter, text: str) -> Rows:
    """The rows that have this value. A number that none has is put into them all."""
    column = rows[parameter.name]
    if parameter.kind == "enum":
        has = np.array([category_key(value) == category_key(text) for value in column.tolist()])
        if has.any():
            return take(rows, has)
        raise EdgesmithError(
            f"{parameter.name} was never {text!r}.", f"Choose from: {', '.join(np.unique(column).tolist())}."
        )
    number = parse_number(text)
    if number is None or not (parameter.low or 0) <= number <= (parameter.high or 0):
        raise EdgesmithError(
            f"{parameter.name} was learnt from {parameter.low:g} to {parameter.high:g}, not at {text}.",
            "Fix it within that range.",
        )
    is_listed = (column == number).sum() > 1 and (predictor.command is None or parameter.values)
    return (
        take(rows, column == number) if is_listed else rows | {parameter.name: np.full(len(column), number)}
    )


def _merit(parameter: Parameter, rows: Rows, wish: str) -> np.ndarray:
    """From 0 at the worst value to 1 at the best. Sizes count by their ratios."""
    column = rows[parameter.name]
    if parameter.kind == "enum":
        order = [category_key(value) for value in wish.split(",")]
        if not set(order) <= {category_key(value) for value in parameter.values}:
            raise EdgesmithError(
                f"{wish!r} does not list values of {parameter.name}.",
                f"Give them from the best, as in {parameter.name}={','.join(parameter.values)}.",
            )
        merits = {value: 1 - rank / len(order) for rank, value in enumerate(order)}
        return np.array([merits.get(category_key(value), 0) for value in column.tolist()])
    if wish.strip().lower() not in DIRECTIONS:
        raise EdgesmithError(
            f"{wish!r} is not a preference.", f"Write {parameter.name}=high or {parameter.name}=low."
        )
    values = DIRECTIONS[wish.strip().lower()] * (np.log(column) if column.min() > 0 else column)
    # The root favours a balance over one setting at its best and another at its worst.
    return np.sqrt((values - values.min()) / max(np.ptp(values), 1e-30))
