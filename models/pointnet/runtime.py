"""Runs a saved PointNet in NumPy, so that labelling a scan needs no TensorFlow and starts at once."""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...common.errors import EdgesmithError

MAX_MEMBER_BYTES = 256 << 20
ROWS_IN_CACHE = 256
OUTPUT = "scores"


@dataclass(frozen=True)
class _Step:
    name: str
    kind: str
    sources: list[str]
    config: dict[str, Any]
    weights: list[np.ndarray]


def _dense(step: _Step, features: np.ndarray) -> np.ndarray:
    kernel, *bias = step.weights
    rows = features.reshape(-1, features.shape[-1]) @ kernel
    if bias:
        rows += bias[0]
    return rows.reshape(*features.shape[:-1], -1)


def _group_max(_: _Step, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For a batch of one, which is all that the context preset is given."""
    result = np.empty((rows.shape[1], features.shape[2]), features.dtype)
    for start in range(0, len(result), ROWS_IN_CACHE):
        part = slice(start, start + ROWS_IN_CACHE)
        features[0].take(rows[0, part].T, axis=0).max(axis=0, out=result[part])
    return result[None]


OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "Dense": _dense,
    "GroupMax": _group_max,
    "ReLU": lambda _, features: np.maximum(features, 0, out=features),  # it is always the only reader
    "Add": lambda _, first, second: first + second,
    "Concatenate": lambda _, *parts: np.concatenate(parts, axis=-1),
    "Dot": lambda _, features, matrix: features @ matrix,
    "GlobalMaxPooling1D": lambda _, features: features.max(axis=1),
    "RepeatVector": lambda step, features: features[:, None].repeat(step.config["n"], axis=1),
    "Reshape": lambda step, features: features.reshape(-1, *step.config["target_shape"]),
    "Dropout": lambda _, features: features,
    "OrthogonalityLoss": lambda _, matrices: matrices,
}


class Network:
    """The layers of a `.keras` file that `build_pointnet` made. Nothing in the file is run as code."""

    def __init__(self, path: Path) -> None:
        try:
            self.steps = _fold_normalisations(_read_steps(path))
            self.classes = {step.name: step for step in self.steps}[OUTPUT].weights[0].shape[1]
        except (KeyError, IndexError, ValueError, TypeError, OSError, zipfile.BadZipFile) as error:
            raise EdgesmithError(
                f"{path} is damaged, or has layers that no PointNet preset has ({error}).",
                "Give a model that `edgesmith train pointnet` wrote.",
            ) from error

    def advance(self, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Compute what follows from `given`, and return only what later layers still need."""
        values = dict(given)
        readers = Counter(source for step in self.steps for source in step.sources)
        for step in self.steps:
            if all(source in values for source in step.sources):
                values[step.name] = OPERATIONS[step.kind](step, *(values[name] for name in step.sources))
                for source in step.sources:
                    readers[source] -= 1
                    if not readers[source]:
                        del values[source]
        return values

    def scores(self, given: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.advance(given)[OUTPUT]


def _read_steps(path: Path) -> list[_Step]:
    with zipfile.ZipFile(path) as archive:
        if any(member.file_size > MAX_MEMBER_BYTES for member in archive.infolist()):
            raise ValueError(f"a part of it is over {MAX_MEMBER_BYTES >> 20} MiB")
        layers = json.loads(archive.read("config.json"))["config"]["layers"]
        weights = _read_weights(archive.read("model.weights.h5"))
    steps = []
    for layer in layers:
        if layer["class_name"] != "InputLayer":
            (call,) = layer["inbound_nodes"]
            tensors = call["args"][0] if isinstance(call["args"][0], list) else call["args"]
            sources = [tensor["config"]["keras_history"][0] for tensor in tensors]
            name = layer["name"]
            steps.append(_Step(name, layer["class_name"], sources, layer["config"], weights.get(name, [])))
    return steps


def _read_weights(data: bytes) -> dict[str, list[np.ndarray]]:
    weights = {}
    room = MAX_MEMBER_BYTES
    with h5py.File(io.BytesIO(data)) as file:
        layers: Any = file["layers"]
        for variables in (layer["vars"] for layer in layers.values()):
            arrays = [variables[str(index)] for index in range(len(variables))]
            room -= sum(array.nbytes for array in arrays)
            if room < 0 or any(array.external or array.is_virtual for array in arrays):
                raise ValueError("its weights are too large, or stored elsewhere")
            weights[variables.attrs.get("name")] = [np.asarray(array, np.float32) for array in arrays]
    return weights


def _fold_normalisations(steps: list[_Step]) -> list[_Step]:
    folded: dict[str, _Step] = {}
    for step in steps:
        if step.kind == "BatchNormalization":
            dense = folded.pop(step.sources[0])
            (kernel,) = dense.weights
            gain, shift, mean, variance = step.weights
            scale = gain / np.sqrt(variance + step.config["epsilon"])
            step = replace(dense, name=step.name, weights=[kernel * scale, shift - mean * scale])
        elif step.kind not in OPERATIONS:
            raise KeyError(step.kind)
        folded[step.name] = step
    return list(folded.values())
