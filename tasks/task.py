"""A model's task: how the user's files become its input, and what its outputs mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..common.console import note, warn
from ..common.data import Dataset, loosely, wrap_arrays
from ..common.data.source import Split
from ..common.errors import EdgesmithError
from .inputs import INPUTS, Input, Picture
from .inputs.picture import picture_shape
from .inputs.sound import Sound
from .inputs.stream import Stream
from .labels import labels_from_metadata
from .network import Network, listed
from .options import TaskOptions, unknown_choice
from .outputs import OUTPUTS, Classes, Output, Raw, Values
from .outputs.events import NO_EVENT
from .outputs.scores import Scores, with_class_targets, wrong_labels
from .runs import Batch, Decoded, Runs
from .sound.recipe import preset_names

Data = str | Path | np.ndarray | list[np.ndarray] | Dataset


@dataclass(frozen=True, eq=False)
class Task:
    options: TaskOptions
    input: Input
    output: Output

    @staticmethod
    def of(network: Network) -> "Task":
        """From the model's metadata, and where that is silent from what the graph settles."""
        options, names = TaskOptions.from_metadata(network.metadata), labels_from_metadata(network.metadata)
        if options.task and options.task not in OUTPUTS:
            raise unknown_choice("task", options.task, OUTPUTS)
        names = names or _labels_of_recipe(network, options)
        suiting = (kind for kind in OUTPUTS.values() if kind.suits(network, options, names))
        output_kind = OUTPUTS[options.task] if options.task else next(suiting)
        input = _input_kind(network, options)(
            network, replace(options, fit=options.fit or output_kind.picture_fit)
        )
        return Task(options, input, output_kind(network, options, names, input))

    @property
    def picture(self) -> Picture | None:
        return self.input if isinstance(self.input, Picture) else None

    @property
    def stream(self) -> Stream | None:
        return self.input if isinstance(self.input, Stream) else None

    @property
    def is_unknown(self) -> bool:
        """Nothing says what the outputs mean."""
        return isinstance(self.output, Raw) and not self.options.task

    def tell(self, uses_pictures: bool = True) -> None:
        """Show the user what was stated or assumed. Arrays are not scaled as pictures are."""
        if self.input.describe() and (uses_pictures or not self.picture):
            note(self.input.describe())
            for warning in self.input.warnings():
                warn(warning)
        note(self.output.describe())

    def open(self, data: Data, split: Split) -> Dataset:
        if isinstance(data, Dataset):
            return data
        if isinstance(data, np.ndarray | list):
            return wrap_arrays(data if isinstance(data, list) else [data])
        return self.output.open(Path(data), split)

    def decoded(self, runs: Runs) -> Decoded:
        """With the NumPy form of the decoder."""
        return Decoded(runs.batch, runs.inputs, runs.outputs, self.output.decode(runs))

    def for_scoring(self, dataset: Dataset) -> TaskOptions:
        """What measuring on `dataset` changes. Answers that fit an unknown output say what it is."""
        if not self.is_unknown:
            return self.output.for_scoring()
        network, targets = self.output.network, dataset.targets
        scores, classed = Scores.of(network), with_class_targets(dataset)
        is_copy = any(
            tensor.size == scores.tensor.size for tensor in network.inputs
        )  # as an autoencoder's is
        if classed is not None and scores.positions == 1 and classed.target_size == 1:
            count = (
                len(classed.class_names)
                if classed.class_names
                else int(np.asarray(classed.targets).max()) + 1
            )
            is_one_number = scores.form == "second of two" and scores.are_logits
            may_lack_some = not is_copy and not classed.class_names
            if not is_one_number and (count == scores.count or (may_lack_some and 1 < count < scores.count)):
                return TaskOptions(Classes.kind)
        are_values = targets is not None and targets.dtype.kind == "f"
        if are_values and Values(network, TaskOptions(), None, self.input).truth(dataset) is not None:
            return TaskOptions(Values.kind)
        return TaskOptions()

    def truth(self, dataset: Dataset) -> object | None:
        """The data's answers, or a note on why there will be no metric."""
        truth = self.output.truth(dataset)
        if truth is None and self.is_unknown and dataset.targets is not None:
            note(f"There is no metric without --task: the answers in {dataset.path} do not fit the outputs.")
        elif truth is None and self.output.figures:
            column = (
                f" (no column {self.options.target[0]!r})"
                if self.options.target and dataset.targets is None
                else ""
            )
            note(f"{dataset.path} has no answers that fit the model's output{column}, so there is no metric.")
        return truth


def stated_by_data(network: Network, options: TaskOptions, data: Path) -> TaskOptions:
    """`options` with what the user's files say of the input, such as that it is a series."""
    kind, shape = _input_kind(network, options), picture_shape(network)
    if issubclass(kind, Stream):
        return kind.stated_by(network, options, data)
    if options.input or (kind is Picture and shape and shape.channels == 3):
        return options
    for other in INPUTS.values():
        options = other.stated_by(network, options, data)
    return options


def check_labels(task: Task, names: Sequence[str]) -> None:
    """Labels that the user gave must not go unused in silence."""
    if not task.is_unknown:
        return
    network = task.output.network
    if (scores := Scores.of(network)).positions == 1:
        raise wrong_labels(names, scores.count)
    warn(
        f"{network.name} gives {listed(network.outputs)}, which is not one score for each label. "
        "They are used once --task detect or --task segment says what it is."
    )


def check_recipe_labels(task: Task, run: Callable[[Batch], Runs]) -> None:
    """A preset's labels are in one model's order. Read in another order, silence comes out as a word."""
    sound, output = task.input, task.output
    if not (isinstance(sound, Sound) and isinstance(output, Classes) and sound.recipe.frames):
        return
    if not output.names or labels_from_metadata(output.network.metadata):
        return
    runs = run(Batch(signal=np.zeros(sound.front_end.window_samples, sound.sample_type)))
    chances = output.scores.probabilities(runs.outputs[0])[0, 0]
    heard = output.labels[int(chances.argmax())]
    if chances.max() > sound.recipe.threshold and loosely(heard) not in NO_EVENT:
        raise EdgesmithError(
            f"With this recipe's labels, {output.network.name} hears {heard!r} in silence, "
            "so its classes are in another order.",
            f"Give --labels, or another of the recipes: {', '.join(preset_names())}.",
        )


def _labels_of_recipe(network: Network, options: TaskOptions) -> list[str] | None:
    """Only where they fit: a preset's front end may serve a model of other words."""
    labels = list(options.recipe.labels) if options.recipe else []
    if len(labels) == network.outputs[0].size == 1:
        return ["background", *labels]
    return labels if len(labels) == network.outputs[0].size else None


def _input_kind(network: Network, options: TaskOptions) -> type[Input]:
    if options.input and options.input not in INPUTS:
        raise unknown_choice("input", options.input, INPUTS)
    suiting = (kind for kind in INPUTS.values() if kind.suits(network, options))
    return INPUTS[options.input] if options.input else next(suiting)
