"""`edgesmith scenes`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, staged
from ...models.pointnet.grid import slice_order
from ...models.pointnet.settings import MAX_SLICE_POINTS
from ..pictures import draw_cloud, is_our_picture
from ..workers import map_in_order
from .dataset import SUFFIXES, Scene, write_scenes
from .kinds import KINDS, Kind
from .meshes import load_meshes
from .shapes import CLASSES, Shape
from .site import lay_out
from .survey import Sampling, survey

MAX_POINTS = 10**10
POINTS_WORTH_A_WORKER = 2_000_000


@dataclass(frozen=True)
class ScenesReport:
    slices: int
    scenes: int
    points: int
    classes: dict[str, int]  # points of each
    unplaced: int  # elements that found no room on their site
    output: Path
    picture: Path


def generate_scenes(
    output: str | Path,
    slices: int = 1000,
    *,
    seed: int = 0,
    kind: str = "site",
    sampling: Sampling | str = Sampling.SCANNER,
    slice_points: int = 2500,
    meshes: str | Path | None = None,
    units: str | None = None,
    up: str | None = None,
    procedural: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> ScenesReport:
    """Write labelled synthetic sites to `output`, and a picture of the first beside it."""
    output, meshes = Path(output), None if meshes is None else Path(meshes)
    sampling = _checked(output, slices, slice_points, seed, sampling)
    picture = output.with_suffix(".png")
    protect_users_file(picture, force, is_our_picture)
    if kind.lower() not in KINDS:
        raise EdgesmithError(f"There is no kind of scene {kind!r}.", f"Choose from: {', '.join(KINDS)}.")
    if meshes is None and not procedural:
        raise EdgesmithError("Without procedural shapes there is nothing to place.", "Give --meshes.")
    classes, elements = (list(CLASSES), {}) if meshes is None else load_meshes(meshes, CLASSES, units, up)
    sizes = _scene_sizes(KINDS[kind.lower()], slices, slice_points, seed)
    make = partial(_make_scene, seed, KINDS[kind.lower()], sampling, slice_points, elements, procedural)
    useful_workers = len(sizes) if workers else 1 + slices * slice_points // POINTS_WORTH_A_WORKER
    made = map_in_order(make, enumerate(sizes), useful_workers, workers, scheduler)
    counts, unplaced = np.zeros(len(classes), np.int64), []

    with staged(output) as draft, staged(picture) as picture_draft, progress("scenes", slices) as advance:

        def counted() -> Iterator[Scene]:
            for scene, left_out in made:
                labels = scene["labels"].ravel()
                if not unplaced:
                    draw_cloud(picture_draft, scene["points"].reshape(-1, 3), labels, classes)
                counts[:] += np.bincount(labels, minlength=len(classes))
                unplaced.append(left_out)
                yield scene
                advance(len(scene["labels"]))

        write_scenes(draft, counted(), classes, sampling=sampling.value, seed=seed, slice_points=slice_points)
    present = {name: int(count) for name, count in zip(classes, counts, strict=True) if count}
    return ScenesReport(slices, len(sizes), slices * slice_points, present, sum(unplaced), output, picture)


def _checked(output: Path, slices: int, slice_points: int, seed: int, sampling: str) -> Sampling:
    if output.suffix.lower() not in SUFFIXES:
        raise EdgesmithError(f"Cannot write scenes as {output}.", "Name a file that ends in .h5.")
    if not (16 <= slice_points <= MAX_SLICE_POINTS and 0 < slices * slice_points <= MAX_POINTS):
        raise EdgesmithError(
            f"Cannot make {slices:,} slices of {slice_points:,} points.",
            f"Ask for slices of 16 to {MAX_SLICE_POINTS:,} points, and 1 to {MAX_POINTS:,} points in all.",
        )
    if not 0 <= seed < 2**63:
        raise EdgesmithError(f"The seed is {seed}.", "Give one from 0 up, of at most 18 digits.")
    if sampling.lower() not in list(Sampling):
        raise EdgesmithError(f"There is no sampling {sampling!r}.", f"Choose from: {', '.join(Sampling)}.")
    return Sampling(sampling.lower())


def _scene_sizes(kind: Kind, slices: int, slice_points: int, seed: int) -> list[int]:
    """Slices in each scene. A remainder too small for a scene joins the last."""
    rng = np.random.default_rng(seed)
    sizes = []
    while slices:
        size = max(1, round(np.exp(rng.uniform(*np.log(kind.points))) / slice_points))
        sizes.append(slices if (slices - size) * slice_points < kind.points[0] else size)
        slices -= sizes[-1]
    return sizes


def _make_scene(
    seed: int,
    kind: Kind,
    sampling: Sampling,
    slice_points: int,
    elements: Mapping[str, Sequence[Shape]],
    procedural: bool,
    job: tuple[int, int],
) -> tuple[Scene, int]:
    """A scene depends on its number and the seed alone, so not on which worker makes it."""
    index, slices = job
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[index]))
    site = lay_out(rng, elements, procedural, kind)
    scene = survey(site, sampling, slices * slice_points, rng)
    order = slice_order(scene["points"], slice_points).reshape(slices, slice_points)
    sliced = {name: scene[name].take(order, axis=0) for name in ("points", "labels", "colours")}
    return scene | sliced, site.unplaced
