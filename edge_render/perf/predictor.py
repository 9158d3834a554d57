"""A learnt predictor, and its file: a NumPy archive of plain arrays and one JSON header."""

import json
import zipfile
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError, refuse_newer
from ...common.files import staged
from ...common.unpacking import check_zip
from ..camera import Camera
from ..revision import RENDERER_REVISION
from ..scene import Scene
from .blend import Blend
from .carried import Carried, Guide, GuidedProcess
from .ensemble import CHUNK, Ensemble
from .features import Encoder, category_key
from .forest import Forest
from .gaussian_process import GaussianProcess
from .networks import Networks
from .profiles import Profile, RayRung, SurfaceRung
from .space import Parameter, Rows, Space, row_count
from .work import Trend, work_of

FORMAT, VERSION = "edgesmith-predictor", 2
MAX_BYTES = 2**29
MAX_TRIALS = 4000
NEIGHBOURS = 3


@dataclass(frozen=True, eq=False)
class Trials:
    """Settings that were tried, as features, and whether each failed."""

    features: np.ndarray
    failed: np.ndarray

    def chance_of_success(self, features: np.ndarray) -> np.ndarray:
        if not self.failed.any():
            return np.ones(len(features))
        chances = []
        for start in range(0, len(features), CHUNK):
            chunk = features[start : start + CHUNK]
            squares = (
                (chunk**2).sum(axis=1)[:, None] + (self.features**2).sum(axis=1) - 2 * chunk @ self.features.T
            )
            nearest = np.argpartition(squares, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
            weights = 1 / (np.take_along_axis(squares, nearest, axis=1).clip(0) + 1e-6)
            chances.append(1 - (weights * self.failed[nearest]).sum(axis=1) / weights.sum(axis=1))
        return np.concatenate(chances).clip(0, 1)


@dataclass(frozen=True, eq=False)
class Frames:
    """The settings of our own renderer, and the volume that turns them into work."""

    settings: list[Parameter]
    profile: Profile | None  # a device's predictor has none until it is asked about a volume


@dataclass(frozen=True, eq=False)
class Predictor:
    encoder: Encoder
    ensemble: Ensemble
    trials: Trials
    learnt_categories: dict[str, list[str]]
    target: str
    device: dict[str, Any] | None  # renderer, driver and software, where they are known
    rendering: dict[str, Any] | None  # what sizing needs, if our own renderer was measured
    # Version 1 has none of these.
    frames: Frames | None = None
    trend: Trend | None = None  # the ensemble then gives the factor by which a time differs from this
    candidates: list[np.ndarray] | None = None  # settings of a table or a command, a column a parameter
    command: list[str] | None = None  # only ever shown

    @property
    def parameters(self) -> list[Parameter]:
        return self.frames.settings if self.frames else self.encoder.space.parameters

    @property
    def is_for_device(self) -> bool:
        return self.rendering is not None and self.rendering["fingerprint"] is None

    @property
    def scene(self) -> Scene:
        assert self.rendering is not None
        return Scene(**_with_tuples(self.rendering["scene"]))

    @property
    def camera(self) -> Camera:
        assert self.rendering is not None
        return Camera(**_with_tuples(self.rendering["camera"]))

    @property
    def different_renderer(self) -> bool:
        return self.rendering is not None and self.rendering.get("revision", 1) != RENDERER_REVISION

    def predict(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Times, and the ends of their 90% intervals."""
        inputs = self.model_inputs(rows)
        times, lows, highs = self.ensemble.predict(self.encoder(inputs))
        trend = self.trend(inputs) if self.trend else 1
        return times * trend, lows * trend, highs * trend

    def model_inputs(self, rows: Rows) -> Rows:
        if self.frames is None:
            return rows
        assert self.frames.profile is not None
        still = np.zeros(row_count(rows))
        return work_of(self.frames.profile, {"pan x": still, "pan y": still} | rows, self.camera.orthographic)

    def doubts(self, rows: Rows) -> list[list[str]]:
        """For each row, the ways in which it lies outside what was learnt."""
        doubts: list[list[str]] = [[] for _ in range(row_count(rows))]
        for parameter in self.parameters:
            name, column = parameter.name, rows[parameter.name]
            if parameter.kind == "enum":
                known = {category_key(value) for value in self.learnt_categories[name]}
                for row, value in enumerate(column.tolist()):
                    if category_key(value) not in known:
                        doubts[row].append(f"{name} {value!r} was never measured")
            else:
                assert parameter.low is not None and parameter.high is not None
                slack = 1e-6 * max(abs(parameter.low), abs(parameter.high))
                span = f"{parameter.low:g} to {parameter.high:g}"
                for row in np.flatnonzero(
                    (column < parameter.low - slack) | (column > parameter.high + slack)
                ):
                    doubts[row].append(f"{name} {column[row]:g} is outside {span}")
        return doubts

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {}
        header = {"format": FORMAT, "version": VERSION, "predictor": _flattened(self, arrays)}
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with staged(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


# The only classes that a file can name.
STORED = {
    kind.__name__: kind
    for kind in (
        Predictor,
        Trials,
        Encoder,
        Space,
        Parameter,
        Ensemble,
        Blend,
        GaussianProcess,
        Forest,
        Networks,
        Carried,
        GuidedProcess,
        Guide,
        Frames,
        Trend,
        RayRung,
        SurfaceRung,
    )
}


def _flattened(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if is_dataclass(value):
        members = {item.name: _flattened(getattr(value, item.name), arrays) for item in fields(value)}
        return {"class": type(value).__name__, "fields": members}
    if isinstance(value, list | tuple):
        return [_flattened(item, arrays) for item in value]
    return {"plain": value} if isinstance(value, dict) else value


def _restored(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_restored(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "class" in value:
        return STORED[value["class"]](
            **{name: _restored(item, arrays) for name, item in value["fields"].items()}
        )
    return arrays[value["array"]] if "array" in value else value["plain"]


def load_predictor(path: Path) -> Predictor:
    try:
        check_zip(path, MAX_BYTES)
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] == FORMAT:
                refuse_newer(header["version"], VERSION, path)
            predictor = _restored(header["predictor"], arrays)
            predictor.ensemble.predict(predictor.trials.features[:1])  # damage shows here, not later
            return predictor
    except (
        zipfile.BadZipFile,
        MemoryError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise EdgesmithError(
            f"{path} is not a predictor, or is damaged.", "Make one with: edgesmith perf learn"
        ) from error
