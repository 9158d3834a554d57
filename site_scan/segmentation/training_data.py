"""Labelled scenes to train and test on: generated ones, or the user's own clouds."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.tables import fold
from ...models.pointnet.examples import IGNORED
from ...models.pointnet.grid import Groups, cell_of
from ...models.pointnet.settings import MAX_CLASSES
from ..clouds.files import READABLE, colours_of, read_cloud
from ..clouds.source import full_scale
from ..scenes import dataset

LABEL_FIELDS = ("label", "class", "scalar label", "scalar class", "classification", "scalar classification")
# ASPRS's codes. Those for unclassified points, noise, key points and overlap name no kind of object.
LAS_NAMES = {2: "ground", 3: "vegetation", 4: "vegetation", 5: "vegetation", 6: "building", 9: "water"}
LAS_NAMES |= {10: "rail", 11: "road", 13: "wire", 14: "wire", 15: "tower", 17: "bridge"}
LAS_UNLABELLED = (0, 1, 7, 8, 12, 18)
BLOCK_VOXELS = 640  # the most that a block of a cloud is across


@dataclass(frozen=True)
class LabelledPoints:
    points: np.ndarray
    labels: np.ndarray  # IGNORED where there is none
    colours: np.ndarray | None

    def take(self, rows: np.ndarray) -> "LabelledPoints":
        colours = None if self.colours is None else self.colours[rows]
        return LabelledPoints(self.points[rows], self.labels[rows], colours)

    def blocks(self, voxel: float) -> Iterator["LabelledPoints"]:
        """Equal parts of the plan, none much larger than a generated site."""
        plan = self.points[:, :2] - self.points[:, :2].min(axis=0)
        extent = plan.max(axis=0) + voxel
        groups = Groups.of(cell_of(plan / extent * np.ceil(extent / (BLOCK_VOXELS * voxel)), 1))
        for rows in np.split(np.argsort(groups.index, kind="stable"), np.cumsum(groups.counts())[:-1]):
            if self.labels[rows].max() != IGNORED:
                yield self.take(rows)


@dataclass(frozen=True)
class Scene:
    """The unit that is trained on or held out as a whole. `load` can run in another process."""

    name: str
    load: Callable[[], LabelledPoints]
    generated: bool


def parse_classes(text: str) -> dict[int, str]:
    """'ground=2, vegetation=3+4+5' as a name for each code."""
    names = {}
    for entry in filter(str.strip, re.split(r"[,;]", text)):
        match = re.fullmatch(r"\s*([^=]*[^=\s])\s*=\s*(\d{1,9}(\s*\+\s*\d{1,9})*)\s*", entry)
        codes = [int(code) for code in match[2].split("+")] if match else []
        if not match or names.keys() & codes:
            raise EdgesmithError(
                f"--classes cannot take {entry.strip()!r}.",
                "Give each code once, like this: ground=2,vegetation=3+4+5,building=6",
            )
        names |= dict.fromkeys(codes, match[1])
    return names


def data_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            suffixes = (*dataset.SUFFIXES, *READABLE)
            found = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in suffixes]
        if not found or not path.exists():
            raise EdgesmithError(
                f"There are no scenes or point clouds at {path}.",
                "Give an .h5 file from `edgesmith scenes`, a labelled cloud, or a folder of them.",
            )
        files += found
    return files


class SceneReader:
    """Finds scenes in files, and gives each class one number across all of them, by its name."""

    def __init__(
        self, codes: Mapping[int, str] | None = None, units: str | None = None, names: Sequence[str] = ()
    ) -> None:
        self.codes, self.units = codes, units
        self.names = list(names)

    def scenes(self, files: Sequence[Path]) -> list[Scene]:
        found = []
        for path in files:
            if path.suffix.lower() in dataset.SUFFIXES:
                classes, names = dataset.list_scenes(path)
                numbers = np.array([self._number(name) for name in classes], np.int16)
                found += [
                    Scene(f"{path.name}/{n}", partial(_generated, path, n, numbers), True) for n in names
                ]
            else:
                found.append(held(path.name, self._cloud(path)))
        return found

    def _number(self, name: str | None) -> int:
        if name is None:
            return IGNORED
        if name not in self.names:
            self.names.append(name)
        if len(self.names) > MAX_CLASSES:
            raise EdgesmithError(f"The data has over {MAX_CLASSES} classes.", "Choose some with --classes.")
        return self.names.index(name)

    def _cloud(self, path: Path) -> LabelledPoints:
        cloud = read_cloud(path, self.units)
        fields = {fold(name): values for name, values in cloud.fields.items()}
        field = next((name for name in LABEL_FIELDS if name in fields), None)
        values = np.nan_to_num(fields[field], nan=-1) if field else None
        if values is None or values.ndim > 1 or (values != np.round(values)).any():
            raise EdgesmithError(
                f"{path} has no labels among its fields ({', '.join(cloud.fields) or 'none'}).",
                "Store whole numbers in a field called label, class or classification.",
            )
        codes, index = np.unique(values.astype(np.int64), return_inverse=True)
        is_las = field == "classification" and path.suffix.lower() in (".las", ".laz")
        labels = np.array([self._number(self._name(code, is_las)) for code in codes.tolist()], np.int16)[
            index
        ]
        if labels.max() == IGNORED:
            raise EdgesmithError(
                f"No point in {path} has a class to learn: its codes are {', '.join(map(str, codes[:20]))}.",
                "Name them with --classes, like this: ground=2,vegetation=3+4+5",
            )
        if unlabelled := int((labels == IGNORED).sum()):
            note(
                f"{path.name}: {unlabelled:,} of {len(labels):,} points have no class, and are context only."
            )
        colours = colours_of(cloud.fields)
        if colours is not None:
            colours = np.nan_to_num(colours) / np.float32(full_scale(np.nanmax(colours)))
        return LabelledPoints(cloud.points, labels, colours)

    def _name(self, code: int, is_las: bool) -> str | None:
        if self.codes is not None:
            return self.codes.get(code)
        if code < 0 or (is_las and code in LAS_UNLABELLED):
            return None
        return LAS_NAMES[code] if is_las and code in LAS_NAMES else f"class_{code}"


def held(name: str, points: LabelledPoints) -> Scene:
    return Scene(name, partial(LabelledPoints, points.points, points.labels, points.colours), False)


def _generated(path: Path, name: str, numbers: np.ndarray) -> LabelledPoints:
    scene = dataset.read_scene(path, name)
    points, colours = scene["points"].reshape(-1, 3), scene["colours"].reshape(-1, 3)
    return LabelledPoints(
        points.astype(np.float64), numbers[scene["labels"].ravel()], colours / np.float32(255)
    )
