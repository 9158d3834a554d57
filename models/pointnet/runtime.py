"""Runs a saved PointNet in NumPy, so that labelling a scan needs no TensorFlow and starts at once."""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...common.data.hdf5 import own_arrays
from ...common.errors import EdgesmithError
from ...common.unpacking import check_zip

MAX_UNPACKED_BYTES = 256 << 20
ROWS_IN_CACHE = 384
ROW_BY_ROW = ("Dense", "GroupMax", "ReLU", "Add", "Concatenate")
OUTPUT = "scores"


@dataclass(frozen=True)
class _Step:
    name: str
    kind: str
    sources: list["str | _Step"]  # a step here is computed along with this one, and never held whole
    config: dict[str, Any]
    weights: list[np.ndarray]

    @cached_property
    def inputs(self) -> list[str]:
        """The values that it reads. The last has as many rows as a row-by-row result."""
        return [
            name
            for source in self.sources
            for name in ([source] if isinstance(source, str) else source.inputs)
        ]

    def run(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.kind not in ROW_BY_ROW:
            return OPERATIONS[self.kind](self, *(values[name] for name in self.inputs))
        first = self._rows(values, slice(ROWS_IN_CACHE))
        count = values[self.inputs[-1]].shape[-2]
        result = np.empty((*first.shape[:-2], count, first.shape[-1]), first.dtype)
        for start in range(0, count, ROWS_IN_CACHE):
            part = slice(start, start + ROWS_IN_CACHE)
            result[..., part, :] = self._rows(values, part) if start else first
        return result

    def _rows(self, values: Mapping[str, np.ndarray], part: slice) -> np.ndarray:
        arguments = [
            values[source][..., slice(None) if self.reads_whole(place) else part, :]
            if isinstance(source, str)
            else source._rows(values, part)
            for place, source in enumerate(self.sources)
        ]
        return OPERATIONS[self.kind](self, *arguments)

    def reads_whole(self, place: int) -> bool:
        return self.kind not in ROW_BY_ROW or (self.kind == "GroupMax" and place == 0)


def _dense(step: _Step, features: np.ndarray) -> np.ndarray:
    kernel, *bias = step.weights
    rows = features.reshape(-1, features.shape[-1]) @ kernel
    if bias:
        rows += bias[0]
    return rows.reshape(*features.shape[:-1], -1)


def _group_max(_: _Step, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For a batch of one, which is all that the context preset is given."""
    return features[0].take(rows[0].T, axis=0).max(axis=0)[None]


def _max_pool(step: _Step, features: np.ndarray) -> np.ndarray:
    return features.reshape(len(features), -1, *step.config["pool_size"], features.shape[-1]).max(axis=2)


OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "Dense": _dense,
    "GroupMax": _group_max,
    "ReLU": lambda _, features: np.maximum(features, 0, out=features),  # it is always the only reader
    "Add": lambda _, first, second: first + second,
    "Concatenate": lambda _, *parts: np.concatenate(parts, axis=-1),
    "Dot": lambda _, features, matrix: features @ matrix,
    "GlobalMaxPooling1D": lambda _, features: features.max(axis=1),
    "MaxPooling1D": _max_pool,
    "RepeatVector": lambda step, features: features[:, None].repeat(step.config["n"], axis=1),
    "Reshape": lambda step, features: features.reshape(len(features), *step.config["target_shape"]),
    "Dropout": lambda _, features: features,
    "OrthogonalityLoss": lambda _, matrices: matrices,
}


class Network:
    """The layers of a `.keras` file that `build_pointnet` made. Nothing in the file is run as code."""

    def __init__(self, path: Path) -> None:
        try:
            self.steps = _fuse(_fold_normalisations(_read_steps(path)))
            self.classes = {step.name: step for step in self.steps}[OUTPUT].weights[0].shape[1]
        except (KeyError, IndexError, ValueError, TypeError, OSError, zipfile.BadZipFile) as error:
            raise EdgesmithError(
                f"{path} is damaged, or has layers that no PointNet preset has ({error}).",
                "Give a model that `edgesmith train pointnet` wrote.",
            ) from error

    def advance(self, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Compute what follows from `given`, and return only what later layers still need."""
        values = dict(given)
        readers = Counter(source for step in self.steps for source in step.inputs)
        for step in self.steps:
            if all(source in values for source in step.inputs):
                values[step.name] = step.run(values)
                for source in step.inputs:
                    readers[source] -= 1
                    if not readers[source]:
                        del values[source]
        return values

    def scores(self, given: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.advance(given)[OUTPUT]

    def run(self, slices: np.ndarray) -> np.ndarray:
        return self.scores({"points": slices})


def _read_steps(path: Path) -> list[_Step]:
    check_zip(path, MAX_UNPACKED_BYTES)
    with zipfile.ZipFile(path) as archive:
        layers = json.loads(archive.read("config.json"))["config"]["layers"]
        weights = _read_weights(archive.read("model.weights.h5"), path)
    steps = []
    for layer in layers:
        if layer["class_name"] != "InputLayer":
            (call,) = layer["inbound_nodes"]
            tensors = call["args"][0] if isinstance(call["args"][0], list) else call["args"]
            sources = [tensor["config"]["keras_history"][0] for tensor in tensors]
            name = layer["name"]
            steps.append(_Step(name, layer["class_name"], sources, layer["config"], weights.get(name, [])))
    return steps


def _read_weights(data: bytes, path: Path) -> dict[str, list[np.ndarray]]:
    weights = {}
    with h5py.File(io.BytesIO(data)) as file:
        own_arrays(file, path, MAX_UNPACKED_BYTES)
        layers: Any = file["layers"]
        for variables in (layer["vars"] for layer in layers.values()):
            arrays = [variables[str(index)] for index in range(len(variables))]
            weights[variables.attrs.get("name")] = [np.asarray(array, np.float32) for array in arrays]
    return weights


def _fold_normalisations(steps: list[_Step]) -> list[_Step]:
    folded: dict[str, _Step] = {}
    for step in steps:
        if step.kind == "BatchNormalization":
            dense = folded.pop(step.inputs[0])
            (kernel,) = dense.weights
            gain, shift, mean, variance = step.weights
            scale = gain / np.sqrt(variance + step.config["epsilon"])
            step = replace(dense, name=step.name, weights=[kernel * scale, shift - mean * scale])
        elif step.kind not in OPERATIONS:
            raise KeyError(step.kind)
        folded[step.name] = step
    return list(folded.values())


def _fuse(steps: list[_Step]) -> list[_Step]:
    """Nest each row-by-row step in its only reader, so that rows pass through both while in the cache."""
    readers = Counter(source for step in steps for source in step.inputs)
    fused: dict[str, _Step] = {}
    for step in steps:
        sources = [
            fused.pop(name)
            if readers[name] == 1
            and name in fused
            and fused[name].kind in ROW_BY_ROW
            and not step.reads_whole(place)
            else name
            for place, name in enumerate(step.inputs)
        ]
        fused[step.name] = replace(step, sources=sources)
    return list(fused.values())
