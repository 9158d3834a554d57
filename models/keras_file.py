"""A Keras file's description of its layers, vetted before Keras sees it. Needs no TensorFlow."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from ..common.data.hdf5 import own_arrays
from ..common.errors import EdgesmithError
from ..common.unpacking import check_zip

MAX_CONFIG_BYTES = 64 << 20
MAX_WEIGHT_BYTES = 1 << 30

_HOLD_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_HOLD_CODE += ("DropoutWrapper", "ResidualWrapper", "ClassMethod", "InstanceMethod", "InstanceProperty")
_READ_FILES = (
    "StringLookup",
    "IntegerLookup",
    "IndexLookup",
    "TextVectorization",
)  # a vocabulary by its path
_OPTIMIZATION_LAYERS = re.compile(
    r"(.*>)?(Quantize(Wrapper(V2)?|Layer|Annotate)|PruneLowMagnitude|ClusterWeights)"
)
# Keras 2 stores `x + 1` or `tf.reshape(x)` as the name of any function in TensorFlow.
_PURE_FUNCTIONS = re.compile(
    r"(compat\.v[12]\.)?((math|nn|linalg|image|__operators__)\.\w+|reshape|transpose|concat|stack|unstack|split"
    r"|squeeze|expand_dims|pad|tile|cast|identity|clip_by_value|where|gather|slice|strided_slice|shape|einsum"
    r"|broadcast_to|repeat|reverse|norm|stop_gradient|convert_to_tensor|zeros_like|ones_like|zeros|ones|fill"
    r"|tensordot|range|roll|ensure_shape)"
)


@dataclass(frozen=True)
class KerasFile:
    path: Path
    config: dict[str, Any]
    is_keras_2: bool

    def objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Every serialized object, with the name of the layer that it is or belongs to."""
        waiting: list[tuple[str, Any]] = [(self.path.name, self.config)]
        while waiting:
            layer, node = waiting.pop()
            if isinstance(node, dict):
                if isinstance(node.get("class_name"), str):
                    settings = node.get("config")
                    layer = str(settings.get("name", layer)) if isinstance(settings, dict) else layer
                    yield layer, node
                node = list(node.values())
            if isinstance(node, list):
                waiting += [(layer, child) for child in reversed(node)]

    @property
    def uses_model_optimization(self) -> bool:
        return any(_OPTIMIZATION_LAYERS.fullmatch(node["class_name"]) for _, node in self.objects())


def read_keras_file(path: Path) -> KerasFile:
    try:
        # Keras's own rule: a file can be both a zip and HDF5, and what is vetted must be what it loads.
        is_zip = path.suffix == ".keras" and zipfile.is_zipfile(path)
        config, version = _read_zip(path) if is_zip else _read_hdf5(path)
        file = KerasFile(path, dict(json.loads(config)), version.startswith(("1.", "2.")))
        file.config.pop("compile_config", None)  # the loss, metrics and optimizer, which are never loaded
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise EdgesmithError(
            f"{path} is not a Keras model, or is damaged.", "Save it again with model.save()."
        ) from error
    for layer, node in file.objects():
        _refuse_code(file, layer, node)
    return file


def _read_zip(path: Path) -> tuple[bytes, str]:
    check_zip(path, MAX_WEIGHT_BYTES)
    with zipfile.ZipFile(path) as archive:
        if (
            max(archive.getinfo(name).file_size for name in ("config.json", "metadata.json"))
            > MAX_CONFIG_BYTES
        ):
            raise ValueError("the description is too large")
        for name in archive.namelist():
            if name.endswith(".h5"):
                with h5py.File(io.BytesIO(archive.read(name)), "r") as weights:
                    own_arrays(weights, path, MAX_WEIGHT_BYTES)
            elif name.endswith(".npz"):
                check_zip(io.BytesIO(archive.read(name)), MAX_WEIGHT_BYTES)
        return archive.read("config.json"), str(json.loads(archive.read("metadata.json"))["keras_version"])


def _read_hdf5(path: Path) -> tuple[Any, str]:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise EdgesmithError(
                f"{path} holds weights or data, but no description of a model.",
                "Save the whole model with model.save(), not model.save_weights().",
            )
        own_arrays(file, path, MAX_WEIGHT_BYTES)
        version = file.attrs.get("keras_version", "2.0")
        return file.attrs["model_config"], version.decode() if isinstance(version, bytes) else str(version)


def _refuse_code(file: KerasFile, layer: str, node: dict[str, Any]) -> None:
    # Keras finds a class under either of its names, with or without a package before it.
    for name in (node["class_name"], node.get("registered_name")):
        _refuse_kind(file, layer, re.split("[.>]", str(name))[-1], node.get("config"))


def _refuse_kind(file: KerasFile, layer: str, kind: str, settings: Any) -> None:
    if kind in _READ_FILES:
        raise EdgesmithError(
            f"Layer {layer!r} of {file.path.name} is a {kind}, which a microcontroller cannot run.",
            "Do the lookup before the model, and convert the layers after it.",
        )
    if kind in _HOLD_CODE or kind == "__lambda__":
        what = f"is a {kind}" if kind in _HOLD_CODE else "uses a Python lambda"
        raise EdgesmithError(
            f"Layer {layer!r} of {file.path.name} {what}, and loading a model never runs code from it.",
            "Use Keras's own layers there (such as Rescaling), or write a SavedModel with model.export().",
        )
    if kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer") and isinstance(settings, dict):
        definition = settings.get("node_def")
        called = str(definition.get("op") if isinstance(definition, dict) else settings.get("function"))
        is_pure = (
            _is_pure_operator(called) if kind == "TensorFlowOpLayer" else _PURE_FUNCTIONS.fullmatch(called)
        )
        if not is_pure:
            raise EdgesmithError(
                f"Layer {layer!r} of {file.path.name} calls {called!r}, which is not plain arithmetic.",
                "Use Keras's own layers there, or write a SavedModel with model.export().",
            )


def _is_pure_operator(name: str) -> bool:
    pure = "Add|AddV2|Sub|Mul|RealDiv|Relu|Relu6|Sigmoid|Tanh|Softmax|Mean|Sum|Max|Maximum|Minimum|Sqrt|Rsqrt"
    pure += (
        "|Square|Exp|Log|Neg|Abs|Reshape|Transpose|ConcatV2|Pack|Pad|Squeeze|ExpandDims|StridedSlice|Shape"
    )
    return name in (*pure.split("|"), "Cast", "Identity", "Split", "Tile", "MatMul", "ResizeBilinear")
