"""`.keras` files that also carry their labels and preprocessing, as extra members of the zip."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import EdgesmithError
from ..common.files import staged
from ..common.unpacking import read_member
from ..common.zoo import resolve_model
from .keras_file import read_keras_file

METADATA_FOLDER = "metadata/"
MAX_METADATA_BYTES = 8 << 20
CALIBRATION = "calibration.npy"
MAX_CALIBRATION_BYTES = 256 << 20


def check_model_path(path: Path) -> None:
    """Refuse, before hours of training, an output that could not be written."""
    if path.suffix != ".keras" or path.is_dir():
        raise EdgesmithError(f"Cannot save a trained model as {path}.", "Name a file that ends in .keras.")
    path.parent.mkdir(parents=True, exist_ok=True)


def save_model(
    model: Any, path: str | Path, metadata: Mapping[str, bytes], calibration: np.ndarray | None = None
) -> None:
    """`metadata` has the keys and values of a graph's metadata, and `convert` hands it on.

    `calibration` holds typical inputs, by which `convert` quantizes unless it is given others.
    """
    with staged(Path(path)) as draft:
        model.save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            for key, value in metadata.items():
                archive.writestr(METADATA_FOLDER + key, value)
            if calibration is not None:
                with archive.open(CALIBRATION, "w") as member:
                    np.save(member, calibration.astype(np.float32))


def stored_calibration(model: Any) -> np.ndarray | None:
    """What `save_model` stored, if `model` is the path of such a file."""
    if not (isinstance(model, str | Path) and Path(model).suffix == ".keras" and zipfile.is_zipfile(model)):
        return None
    try:
        with zipfile.ZipFile(model) as archive:
            if CALIBRATION not in archive.namelist():
                return None
            member = archive.getinfo(CALIBRATION)
            if member.file_size > MAX_CALIBRATION_BYTES:
                raise ValueError("they are too large")
            return np.lib.format.read_array(io.BytesIO(read_member(archive, member)))
    except (zipfile.BadZipFile, ValueError, MemoryError) as error:
        raise EdgesmithError(
            f"The samples stored in {model} are damaged: {error}.", "Give --calibration DATA."
        ) from error


def load_model(model: str | Path) -> Any:
    """A `.keras` file or `zoo:NAME` as a Keras model. No code in the file is run."""
    path = resolve_model(model, ".keras")
    read_metadata(path)  # refuses what is no .keras file without the wait for Keras
    read_keras_file(path)  # Keras's safe mode lets more through

    from . import layers  # noqa: F401 (registers them)
    from .backend import keras

    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise EdgesmithError(
            f"Keras cannot load {path}: {reason}", "Give a .keras file that `edgesmith train` wrote."
        ) from error


def read_metadata(model: str | Path) -> dict[str, bytes]:
    """What `save_model` stored; empty for another program's file. Needs no Keras."""
    path = resolve_model(model, ".keras")
    try:
        with zipfile.ZipFile(path) as archive:
            members = [item for item in archive.infolist() if item.filename.startswith(METADATA_FOLDER)]
            if sum(item.file_size for item in members) > MAX_METADATA_BYTES:
                raise zipfile.BadZipFile
            return {
                item.filename.removeprefix(METADATA_FOLDER): read_member(archive, item) for item in members
            }
    except zipfile.BadZipFile as error:
        raise EdgesmithError(
            f"{path} is not a .keras file, or is damaged.", "Give the model as Keras 3 saved it."
        ) from error
