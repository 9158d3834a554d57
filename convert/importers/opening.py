"""Picks the importer for a MODEL. Each imports its framework only when it is needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ...common.errors import EdgesmithError, needs_extra
from ...common.zoo import resolve_model
from ..graph.reader import MAX_FILE_BYTES, read_tflite
from .foreign_files import refuse_foreign_file, refuse_foreign_object
from .input_shapes import InputShape
from .source import GraphSource, Source, loading_tensorflow

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


def open_source(
    model: Any,
    input_shape: InputShape | None = None,
    zoo_form: str = ".tflite",
    input_values: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
) -> Source:
    """`model` is a path, `zoo:NAME` or a Keras model. Of `states`, only the layout is settled here."""
    if input_values and not (isinstance(model, str | Path) and Path(model).suffix.lower() == ".onnx"):
        raise EdgesmithError(
            "--input-value is for .onnx models.", "Make that input a constant in the source model."
        )
    if not isinstance(model, str | Path):
        refuse_foreign_object(model)
        from .keras_models import open_keras_model

        return open_keras_model(model, input_shape)
    path = resolve_model(model, zoo_form, or_tflite=True)
    if path.name == "saved_model.pb":
        path = path.parent
    if path.is_dir():
        if not (path / "saved_model.pb").is_file():
            raise EdgesmithError(
                f"{path} is a folder with no saved_model.pb in it.",
                "Give a model file or a SavedModel folder.",
            )
        from .tensorflow_graphs import open_saved_model

        with loading_tensorflow():
            return open_saved_model(path, input_shape)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EdgesmithError(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.", "Use a smaller model."
        )
    match path.suffix.lower():
        case suffix if suffix in KERAS_SUFFIXES:
            from .keras_models import open_keras_file

            with loading_tensorflow():
                return open_keras_file(path, input_shape)
        case ".pb":
            from .tensorflow_graphs import open_frozen_graph

            with loading_tensorflow():
                return open_frozen_graph(path, input_shape)
        case ".onnx":
            with needs_extra("convert"):
                from .onnx_model import OnnxSource

                return OnnxSource(path, input_shape, input_values, states)
    refuse_foreign_file(path)
    return GraphSource(read_tflite(path.read_bytes(), path.stem))
