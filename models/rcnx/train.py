"""From labelled pictures to a saved capsule network and its report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.files import refuse_overwrite
from ...common.zoo import resolve_model
from ...tasks.labels import labels_from_metadata, labels_to_metadata
from ..storage import load_model, read_metadata
from ..training.checkpoint import checkpoint_path
from ..training.run import TrainedModel, check_outputs, finish_run
from ..training.task import FINE_TUNING_RATE, Recipe
from ..training.trial_files import is_trial_file, with_described_recipe
from .description import METADATA_KEY, describe, read_description
from .examples import load_examples
from .lesson import Pictures
from .presets import Architecture, preset


def train_classifier(
    architecture: Architecture | str | Path,
    data: str | Path,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    size: tuple[int, int] | None = None,
    validation: float | None = None,
    limit: int | None = None,
    flip: bool = True,
    plain_head: bool = False,
    start_from: str | Path | None = None,
    force: bool = False,
) -> TrainedModel:
    """Train a preset, an `Architecture` or a .json from `tune`. Writes `output` (.keras) and an .html.

    The same call resumes an interrupted run. `start_from` fine-tunes a model that this function
    trained, whose architecture then replaces `architecture`. `size` is (rows, columns).
    """
    data, output, recipe = Path(data), Path(output), recipe or Recipe()
    if isinstance(architecture, str | Path) and is_trial_file(architecture):
        file = Path(architecture)
        text = file.read_bytes()
        architecture = read_description(text, file)
        recipe = recipe if start_from else with_described_recipe(recipe, text, file)
    elif isinstance(architecture, str | Path):
        architecture = preset(str(architecture))
    check_outputs(output, force)
    source = resolve_model(start_from, ".keras") if start_from else None
    refuse_overwrite(output, [data, source])
    if source:
        architecture = _architecture_of(source)
        recipe = replace(recipe, learning_rate=recipe.learning_rate or FINE_TUNING_RATE)
    if plain_head:
        architecture = replace(architecture, plain_head=True)
    earlier = load_model(source) if source else None
    examples = load_examples(
        data, size or (earlier and earlier.input_shape[1:3]), validation, recipe.seed, limit
    )
    rows, columns, _ = examples.shape
    note(
        f"{len(examples.labels)} classes at {columns}x{rows}: {len(examples.training):,} pictures "
        f"to train on, {len(examples.validation):,} to validate."
    )

    from ..backend import keras
    from ..training.loop import fit

    keras.utils.set_random_seed(recipe.seed)
    network, trainer, task = Pictures(examples, flip).build(architecture)
    if source:
        _take_weights(network, earlier, labels_from_metadata(read_metadata(source)) == examples.labels)
        task = replace(task, identity=f"{task.identity} from {source.name}")
    recipe = recipe.within(task.samples, examples.largest_batch)
    if recipe.rate_found_at:
        steps = recipe.steps(task.samples)
        note(
            f"As tuned: {recipe.optimizer}, at a learning rate of {recipe.peak_rate(steps):.3g} "
            f"for {steps:,} steps; the trial had {recipe.learning_rate:.3g} for {recipe.rate_found_at:,}."
        )
    history = fit(trainer, task, recipe, checkpoint_path(output))

    metadata = {METADATA_KEY: describe(architecture)} | labels_to_metadata(examples.labels)
    if examples.preprocessing:
        metadata |= examples.preprocessing.to_metadata()
    return finish_run(network, output, metadata, history)


def _architecture_of(model: Path) -> Architecture:
    metadata = read_metadata(model)
    if METADATA_KEY not in metadata:
        raise EdgesmithError(
            f"{model} is not a capsule network that edgesmith trained.",
            "Start from zoo:rcnx, or from one that is.",
        )
    return read_description(metadata[METADATA_KEY], model)


def _take_weights(network: Any, earlier: Any, same_classes: bool) -> None:
    """Copy every layer that still fits. Layers that score classes start afresh for other classes."""
    from ..layers import ClassCapsules

    known = {layer.name: layer.get_weights() for layer in earlier.layers}
    for layer in network.layers:
        weights = known.get(layer.name, [])
        fits = [array.shape for array in weights] == [tuple(weight.shape) for weight in layer.weights]
        scores_classes = isinstance(layer, ClassCapsules) or layer.name == "scores"
        if fits and (same_classes or not scores_classes):
            layer.set_weights(weights)
