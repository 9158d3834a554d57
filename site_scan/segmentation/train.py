"""`edgesmith train pointnet`."""

import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note, track
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite, staged
from ...common.zoo import resolve_model
from ...models.pointnet.examples import Example, prepare
from ...models.pointnet.segmenter import Segmenter
from ...models.pointnet.settings import PRESETS, Settings
from ...models.storage import read_metadata
from ...models.training.checkpoint import OtherRun, checkpoint_path, is_inherited
from ...models.training.run import check_outputs, finish_run
from ...models.training.task import FINE_TUNING_RATE, History, Recipe
from ...tasks.labels import labels_to_metadata
from ..scenes.shapes import CLASSES, GROUND
from ..workers import map_in_order
from .scores import SCENES_WORTH_A_WORKER, Scores, score_scenes
from .training_data import LabelledPoints, Scene, SceneReader, data_files, held
from .views import cut_out, degraded, varied

CALIBRATION_SLICES = 200
HELD_OUT = 0.1
LEAST_VIEWS = 96  # fewer scenes are each seen in several ways
MOST_VIEWS = 32  # of one scene


@dataclass(frozen=True)
class TrainedPointNet:
    path: Path
    report: Path
    parameters: int
    history: History
    held_out: list[str]  # the scenes' names
    scores: Scores | None  # on those
    calibration: Path | None  # slices for `convert`, unless the preset has context


def train_pointnet(
    data: str | Path | Sequence[str | Path],
    output: str | Path,
    settings: Settings | None = None,
    recipe: Recipe | None = None,
    *,
    validation: float | str | Path | None = None,
    classes: Mapping[int, str] | None = None,
    units: str | None = None,
    limit: int | None = None,
    start_from: str | Path | None = None,
    workers: int | None = None,
    force: bool = False,
) -> TrainedPointNet:
    """Train on generated scenes or labelled clouds. The same call resumes an interrupted run.

    `validation` is the share of the scenes to hold out, or other data. `classes` names the clouds' codes.
    `limit` caps the scenes trained on. `start_from` is a model to fine-tune, whose settings then apply.
    """
    output = Path(output)
    check_outputs(output, force)
    files = data_files([Path(path) for path in ([data] if isinstance(data, str | Path) else data)])
    source = resolve_model(start_from, ".keras") if start_from else None
    refuse_overwrite(output, [*files, source])
    settings = Segmenter(source).settings if source else settings or Settings()
    if not settings.has_context:
        slices = output.with_suffix(".npy")
        refuse_overwrite(slices, files)
        protect_users_file(slices, force, partial(_is_calibration_of, output))
    recipe = recipe or Recipe()
    recipe = replace(recipe, batch_size=recipe.batch_size or PRESETS[settings.preset].batch_size)
    if source:
        recipe = replace(recipe, learning_rate=recipe.learning_rate or FINE_TUNING_RATE)

    reader = SceneReader(classes, units)
    scenes = reader.scenes(files)
    names = list(reader.names)
    if len(names) < 2:
        raise EdgesmithError(f"The data has only the class {names[0]}.", "Label at least two classes.")
    if isinstance(validation, str | Path):
        held_out = reader.scenes(data_files([Path(validation)]))
    else:
        scenes, held_out = _split(
            scenes, HELD_OUT if validation is None else validation, settings, recipe.seed
        )
    scenes = scenes[:limit]
    note(f"{len(names)} classes. Scenes: {len(scenes):,} to train on, {len(held_out):,} held out.")
    checkpoint = checkpoint_path(output)

    def fit(settings: Settings, inherited: bool) -> tuple[Settings, list[Example], Any, History]:
        training = prepare_examples(scenes, names, settings, recipe.seed, workers, inherited=inherited)
        if not training:
            raise EdgesmithError("Too few points have a class to train on.", "Label more of them.")
        checks = prepare_examples(held_out[:24], names, settings, recipe.seed, workers, augment=False)

        from ...models.pointnet.fitting import fit_pointnet

        model, history = fit_pointnet(
            training, checks, names, settings, recipe, checkpoint, source, inherited
        )
        return settings, training, model, history

    fitted = None
    if is_inherited(checkpoint):
        with suppress(OtherRun):  # then the usual rules apply to it
            fitted = fit(replace(settings, preset="plain") if settings.preset == "chip" else settings, True)
            if settings.preset == "chip":
                note("An earlier release began this run, and its network is now called pointnet-plain.")
    settings, training, model, history = fitted or fit(settings, False)
    trained = finish_run(model, output, settings.to_metadata() | labels_to_metadata(names), history)
    calibration = None if settings.has_context else _write_calibration(output.with_suffix(".npy"), training)
    scores = score_scenes(Segmenter(output), held_out, reader.names, workers) if held_out else None
    held_names = [scene.name for scene in held_out]
    return TrainedPointNet(
        output, trained.report, trained.parameters, history, held_names, scores, calibration
    )


def _is_calibration_of(model: Path, content: bytes) -> bool:
    """An .npy has no room for a mark: ours holds a few slices, and lies beside a model that we trained."""
    slices = re.search(rb"'<f4', 'fortran_order': False, 'shape': \((\d+), \d+, \d+\)", content[:128])
    if slices is None or int(slices[1]) > CALIBRATION_SLICES:
        return False
    return zipfile.is_zipfile(model) and Settings().to_metadata().keys() <= read_metadata(model).keys()


def _write_calibration(path: Path, slices: Sequence[Example]) -> Path:
    chosen = np.random.default_rng(0).permutation(len(slices))[:CALIBRATION_SLICES]
    with staged(path) as draft:
        np.save(draft, np.stack([slices[index].inputs["points"] for index in chosen], dtype=np.float32))
    return path


def _split(
    scenes: list[Scene], share: float, settings: Settings, seed: int
) -> tuple[list[Scene], list[Scene]]:
    """Whole scenes are held out, since neighbouring points would give the answers away."""
    if not 0 <= share < 1:
        raise EdgesmithError(
            f"Cannot hold out a share of {share}.", "Give one from 0 to below 1, such as 0.1."
        )
    if share and len(scenes) == 1:
        name, blocks = scenes[0].name, scenes[0].load().blocks(settings.voxel)
        scenes = [held(f"{name}, block {number}", block) for number, block in enumerate(blocks, 1)]
        if len(scenes) == 1:
            raise EdgesmithError(
                f"{name} is the only scene, so none can be held out.", "Add scenes, or give --validation 0."
            )
    shuffled = [scenes[index] for index in np.random.default_rng(seed).permutation(len(scenes))]
    count = min(math.ceil(share * len(scenes)), len(scenes) - 1)
    return shuffled[count:], shuffled[:count]


def prepare_examples(
    scenes: Sequence[Scene],
    names: Sequence[str],
    settings: Settings,
    seed: int,
    workers: int | None = None,
    augment: bool = True,
    inherited: bool = False,
) -> list[Example]:
    """`inherited` gives the views that 0.2.0 made, by which its checkpoints know their data."""
    is_varied = augment and not settings.has_coordinates  # slices of coordinates are turned batch by batch
    most_views = LEAST_VIEWS if inherited else MOST_VIEWS
    views = min(most_views, math.ceil(LEAST_VIEWS / len(scenes))) if is_varied else 1
    work = partial(_examples, names, settings, seed, views if augment else 0, inherited)
    useful_workers = min(len(scenes), 1 + len(scenes) * views // SCENES_WORTH_A_WORKER)
    prepared = map_in_order(work, enumerate(scenes), useful_workers, workers)
    return [example for examples in track(prepared, "preparing", len(scenes)) for example in examples]


def _examples(
    names: Sequence[str], settings: Settings, seed: int, views: int, inherited: bool, job: tuple[int, Scene]
) -> list[Example]:
    """With no `views`, the scene is taken as it is."""
    index, scene = job
    rng = np.random.default_rng([seed, index])
    whole = scene.load()
    if settings.colour and whole.colours is None:
        raise EdgesmithError(f"{scene.name} has no red, green and blue.", "Train without --colour.")
    known = np.where(whole.labels < len(names), whole.labels, -1)
    whole = LabelledPoints(whole.points, known, whole.colours if settings.colour else None)
    blocks = [whole] if scene.generated else list(whole.blocks(settings.voxel))
    examples = []
    for block in blocks:
        for view in range(max(1, math.ceil(views / len(blocks)))):
            seen = varied(block, rng) if view else block
            if views and scene.generated and not settings.has_coordinates:
                seen = degraded(seen, names.index(CLASSES[GROUND]), rng, inherited)
            examples += prepare(seen.points, seen.labels, seen.colours, settings, rng)
    if views and scene.generated and settings.preset == "chip":
        for thing in cut_out(whole, names.index(CLASSES[GROUND]), rng):
            examples += prepare(thing.points, thing.labels, thing.colours, settings, rng)
    return examples
