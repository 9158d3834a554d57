"""Predicted times for a table of settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress, warn
from ...common.errors import EdgesmithError
from ...common.files import refuse_overwrite, write_file
from ...common.tables import csv_text
from ..device import find_device, list_devices
from ..scene import Scene
from .predictor import Predictor, load_predictor
from .profiles import SurfaceRung
from .space import Rows, as_settings
from .timing_tables import TimingTable, read_settings, read_timing_table
from .volume_choice import chosen_scene, with_volume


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


def predict_table(
    predictor_path: str | Path,
    table_path: str | Path,
    output: str | Path | None = None,
    *,
    volume: str | Path | Scene | None = None,
) -> Predictions:
    """Predict every row of a table or cache. `output` gets them as CSV, beside their settings.

    A device's predictor needs the `volume` that is drawn.
    """
    predictor_path, table_path, output = (
        Path(predictor_path),
        Path(table_path),
        Path(output) if output else None,
    )
    if output:
        refuse_overwrite(output, [predictor_path, table_path])
    predictor = load_predictor(predictor_path)
    if predictor.is_for_device:
        predictor, _ = with_volume(predictor, chosen_scene(predictor, volume))
    elif volume:
        raise EdgesmithError(
            f"{predictor_path} is not for any volume.",
            "Leave out --volume, or learn the device: edgesmith perf learn -o P",
        )
    with progress("Predicting"):
        timings = read_timing_table(table_path, [parameter.name for parameter in predictor.parameters])
        rows = _settings(predictor, timings)
        times, lows, highs = predictor.predict(rows)
        features = predictor.encoder(predictor.model_inputs(rows))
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
    """A parameter that never varied may be left out, as may those that `render` has defaults for."""
    table = timings.table
    fixed = {
        item.name: item.values[0] if item.kind == "enum" else item.low
        for item in predictor.parameters
        if (len(item.values) == 1 if item.kind == "enum" else item.low == item.high)
        and table.find(item.name) is None
    }
    if predictor.frames and (profile := predictor.frames.profile):
        camera, finest = predictor.camera, profile[-1]
        usual = {
            "azimuth": camera.azimuth,
            "elevation": camera.elevation,
            "zoom": camera.zoom,
            "grid": max(finest.size),
        }
        usual |= {"layers": len(finest.triangles)} if isinstance(finest, SurfaceRung) else {"step": 1}
        fixed |= {name: float(value) for name, value in usual.items() if table.find(name) is None}
    rows, gaps = read_settings(table, [item for item in predictor.parameters if item.name not in fixed])
    if len(missing := np.flatnonzero(gaps >= 0)):
        row = missing[0]
        raise EdgesmithError(
            f"{table.path}, line {table.lines[row]}: {table.columns[gaps[row]]!r} is missing.",
            f"Fill or delete that row ({len(missing)} in all have missing cells).",
        )
    for name in ("width", "height", "grid", "step", "layers", "zoom") if predictor.frames else ():
        if name in rows and len(
            wrong := np.flatnonzero(rows[name] < (0.01 if name in ("step", "zoom") else 1))
        ):
            value = rows[name][wrong[0]]
            raise EdgesmithError(
                f"{table.path}, line {table.lines[wrong[0]]}: no frame has a {name} of {value:g}.",
                "Correct or delete that row.",
            )
    return rows | {name: np.full(len(gaps), value) for name, value in fixed.items()}


def _other_device(predictor: Predictor, timings: TimingTable) -> str | None:
    """The table's device, or this machine's, if the predictor was learnt on another."""
    if not predictor.device:
        return None
    if not predictor.rendering:
        return timings.device if timings.device != predictor.device["renderer"] else None
    try:
        return None if find_device(predictor.device) else str(list_devices()[0].info)
    except EdgesmithError:  # at a desk with no OpenGL there is nothing to mistake the times for
        return None
