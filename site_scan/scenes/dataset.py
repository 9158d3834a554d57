"""The HDF5 file of generated scenes.

/                     attributes: format, version, classes, sampling, seed, slice_points
/scenes/000000/points    float32 [slices, slice_points, 3], metres
              /labels    uint8   [slices, slice_points]
              /colours   uint8   [slices, slice_points, 3]
              /stations  float64 [stations, 3]
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...common.data.hdf5 import own_arrays
from ...common.errors import EdgesmithError, refuse_newer

FORMAT = "edgesmith.scenes"
FORMAT_VERSION = 1
SUFFIXES = (".h5", ".hdf5")
MAX_SCENE_BYTES = 1 << 31

Scene = Mapping[str, np.ndarray]


def write_scenes(path: Path, scenes: Iterable[Scene], classes: Sequence[str], **facts: str | int) -> None:
    """Each scene is written as it arrives, and no time is recorded, so equal scenes give equal bytes."""
    with h5py.File(path, "w") as file:
        file.attrs.update({"format": FORMAT, "version": FORMAT_VERSION, "classes": list(classes)} | facts)
        for index, scene in enumerate(scenes):
            group = file.create_group(f"scenes/{index:06}")
            for name, values in scene.items():
                group.create_dataset(name, data=values, track_times=False)


def list_scenes(path: Path) -> tuple[list[str], list[str]]:
    """The names of the classes, and those of the scenes."""
    with _opened(path) as file:
        return [str(name) for name in file.attrs["classes"]], list(file["scenes"])


def read_scene(path: Path, name: str) -> Scene:
    with _opened(path) as file:
        arrays = own_arrays(file["scenes"][name], path, MAX_SCENE_BYTES)
        scene = {key: arrays[key][()] for key in ("points", "labels", "colours", "stations")}
        if scene["labels"].max() >= len(file.attrs["classes"]) or not np.isfinite(scene["points"]).all():
            raise ValueError("a scene has unknown classes or NaN points")
        return scene


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path) as file:
            attributes: Any = file.attrs
            if attributes.get("format") != FORMAT:
                raise ValueError("it holds something else")
            refuse_newer(attributes["version"], FORMAT_VERSION, path)
            yield file
    except (OSError, KeyError, ValueError) as error:
        raise EdgesmithError(
            f"{path} is not a file of scenes: {error}.", "Make one with `edgesmith scenes`."
        ) from error
