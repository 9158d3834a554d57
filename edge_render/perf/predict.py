"""Predicted times for a table of settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress, warn
from ...common.errors import EdgesmithError
from ...common.files import refuse_overwrite, write_file
from ...common.tables import csv_text
from .predictor import Predictor, load_predictor
from .space import Rows, as_settings
from .timing_tables import TimingTable, read_settings, read_timing_table


@dataclass(frozen=True)
class Predictions:
    """One entry a row, in the units of the times that were learnt."""

    predictions: list[float]
    uncertainties: list[float]  # half the width of the interval
    intervals: list[list[float]]  # 90%
    outside: list[bool]
    may_fail: list[bool]  # the nearest settings that were tried failed
    notes: list[str]
    target: str
    device: dict[str, Any] | None
    different_device: bool
    different_renderer: bool  # another release's renderer was measured, which drew at another speed


def predict_table(predictor_path: Path, table_path: Path, output: Path | None = None) -> Predictions:
    """Predict every row of a table or cache. `output` gets them as CSV, beside their settings."""
    if output:
        refuse_overwrite(output, [predictor_path, table_path])
    predictor = load_predictor(predictor_path)
    with progress("Predicting"):
        timings = read_timing_table(table_path, [parameter.name for parameter in predictor.parameters])
        rows = _settings(predictor, timings)
        features = predictor.encoder(rows)
        times, lows, highs = predictor.ensemble.predict(features)
        may_fail = predictor.trials.chance_of_success(features) < 0.5
    notes = ["; ".join(doubts) for doubts in predictor.doubts(rows)]
    if outside := [row for row, text in enumerate(notes) if text]:
        line = timings.table.lines[outside[0]]
        warn(f"{len(outside)} rows lie outside what was learnt; on line {line}, {notes[outside[0]]}.")
    other = _other_device(predictor, timings)
    if other and predictor.device:
        warn(f"These are times for {predictor.device['renderer']}, not for {other}.")
    if predictor.different_renderer:
        warn("These times are for the renderer of another release, not this one. Run perf learn again.")
    if output:
        with progress("Writing"):
            results = zip(
                as_settings(rows), times.tolist(), lows.tolist(), highs.tolist(), notes, strict=True
            )
            columns = [*rows, f"predicted {predictor.target}", "low", "high", "note"]
            write_file(output, csv_text(columns, ([*setting.values(), *rest] for setting, *rest in results)))
    return Predictions(
        predictions=times.tolist(),
        uncertainties=((highs - lows) / 2).tolist(),
        intervals=np.column_stack([lows, highs]).tolist(),
        outside=[bool(text) for text in notes],
        may_fail=may_fail.tolist(),
        notes=notes,
        target=predictor.target,
        device=predictor.device,
        different_device=other is not None,
        different_renderer=predictor.different_renderer,
    )


def _settings(predictor: Predictor, timings: TimingTable) -> Rows:
    """A parameter that never varied may be left out of the table."""
    table = timings.table
    fixed = {
        item.name: item.values[0] if item.kind == "enum" else item.low
        for item in predictor.parameters
        if (len(item.values) == 1 if item.kind == "enum" else item.low == item.high)
        and table.find(item.name) is None
    }
    rows, gaps = read_settings(table, [item for item in predictor.parameters if item.name not in fixed])
    if len(missing := np.flatnonzero(gaps >= 0)):
        row = missing[0]
        raise EdgesmithError(
            f"{table.path}, line {table.lines[row]}: {table.columns[gaps[row]]!r} is missing.",
            f"Fill or delete that row ({len(missing)} in all have missing cells).",
        )
    return rows | {name: np.full(len(gaps), value) for name, value in fixed.items()}


def _other_device(predictor: Predictor, timings: TimingTable) -> str | None:
    """The table's device, or this machine's, if the predictor was learnt on another."""
    if not predictor.device:
        return None
    if not predictor.rendering:
        return timings.device if timings.device != predictor.device["renderer"] else None
    try:
        from ..device import list_devices

        present = [device.info for device in list_devices()]
    except EdgesmithError:
        return None
    learnt = predictor.device["renderer"], predictor.device["driver"]
    return None if any((info.renderer, info.driver) == learnt for info in present) else str(present[0])
