"""`edgesmith train keywords` and `edgesmith train series`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...common.files import refuse_overwrite
from ...tasks.options import TaskOptions
from ...tasks.sound.recipe import AudioRecipe
from ..rcnx.description import METADATA_KEY
from ..training.checkpoint import checkpoint_path
from ..training.run import TrainedModel, check_outputs, finish_run
from ..training.task import Recipe
from ..training.trial_files import with_described_recipe
from .keywords import Keywords
from .presets import PRESETS, Stack, read_stack
from .series import Logs


def train_keywords(
    data: str | Path,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    trial: str | Path | None = None,
    audio: str | Path | AudioRecipe | None = None,
    seconds: float | None = None,
    speaker: str | None = None,
    validation: float | None = None,
    force: bool = False,
) -> TrainedModel:
    """Train on one folder of recordings for each class. The same call resumes an interrupted run.

    `trial` is a .json from `tune`. `audio` is the front end, and `seconds` what the model hears at once.
    `speaker` is a regular expression that finds the speaker's name in a file's path.
    """
    stack, recipe = _planned("keywords", trial, recipe, data, Path(output), force)
    lesson = Keywords(Path(data), audio, seconds, speaker, validation, recipe.seed)
    return _train(lesson, stack, recipe, Path(output))


def train_series(
    data: str | Path,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    trial: str | Path | None = None,
    task: str | None = None,
    window: int | None = None,
    stride: int | None = None,
    columns: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    normal: str | Sequence[str] | None = None,
    validation: float | None = None,
    force: bool = False,
) -> TrainedModel:
    """Train on CSV logs. The same call resumes an interrupted run.

    `task` is "classify", "regress" or "anomaly"; by default it follows from the class folders or `target`.
    `normal` names the classes that an anomaly model learns from. `trial` is a .json from `tune`.
    """
    stack, recipe = _planned("series", trial, recipe, data, Path(output), force)
    stated = {"columns": columns, "target": target, "normal": normal}
    options = TaskOptions(task, window=window, stride=stride, **stated)  # pyright: ignore[reportArgumentType]
    lesson = Logs(Path(data), options, validation, recipe.seed)
    # bfloat16 holds three digits, too few for a value, and these networks are too small to gain by it.
    return _train(lesson, stack, replace(recipe, bfloat16=bool(recipe.bfloat16)), Path(output))


def _planned(
    family: str, trial: str | Path | None, recipe: Recipe | None, data: str | Path, output: Path, force: bool
) -> tuple[Stack, Recipe]:
    check_outputs(output, force)
    refuse_overwrite(output, [data, trial])
    if trial is None:
        return PRESETS[family], recipe or Recipe()
    text = Path(trial).read_bytes()
    return read_stack(text, family, trial), with_described_recipe(recipe or Recipe(), text, trial)


def _train(lesson: Keywords | Logs, stack: Stack, recipe: Recipe, output: Path) -> TrainedModel:
    from ..backend import keras
    from ..training.loop import fit

    keras.utils.set_random_seed(recipe.seed)
    network, trainer, task = lesson.build(stack)
    history = fit(trainer, task, recipe.within(lesson.samples, lesson.largest_batch), checkpoint_path(output))
    metadata = lesson.metadata() | {METADATA_KEY: stack.describe()}
    return finish_run(network, output, metadata, history, lesson.calibration())
