"""What a network is taught: samples, how they may be varied, and the answers of labels and of a teacher."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.accuracy import Accuracy
from ...common.console import note
from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...models.signals.splitting import hold_back
from ...tasks.inputs.windows import Windows
from ...tasks.task import Task
from ..accuracy import class_targets
from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators.definition import reduced_axes
from ..samples import Batch, Samples
from ..weights import is_weighted

MAX_BYTES = 4 << 30  # of the samples in float32. Pictures are held in half of that
MANY_SAMPLES = 5000  # from here on, a small model is slower to learn than to overfit
_MOST_HELD_OUT = 1000
_CHOOSING = ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")
_FLIP_TOLERANCE = 0.15  # the share of answers that mirroring may spoil, in a task where sides do not matter


@dataclass(frozen=True, eq=False)
class Lesson:
    samples: Samples  # one for each run of the model
    inputs: Batch
    labels: np.ndarray | None  # of the first output, as [samples, positions]; negative where there is none
    files: np.ndarray  # numbers each sample's recording, log or picture
    trained: np.ndarray  # the numbers of the samples
    held_out: np.ndarray
    held_out_examples: Dataset | None  # those, as the data has them; None if they are not whole files
    flips: bool = False
    teacher: Graph | None = None
    teacher_inputs: Batch | None = None  # if it takes pictures of another size

    @staticmethod
    def of(graph: Graph, examples: Dataset, seed: int) -> "Lesson":
        """A tenth is held out: whole recordings and logs, since their windows are much alike."""
        runs = Task.of(graph).input.for_calibration(replace(examples, targets=np.arange(len(examples))))
        most = Samples.fitting(MAX_BYTES, graph.inputs)
        if len(runs) > most:
            note(f"Training on {most:,} of {len(runs):,} samples: as many as memory is set aside for.")
        runs = runs.subset(most)
        positions = np.asarray(runs.targets)
        targets = None if examples.targets is None else examples.targets[positions]
        samples = Samples(replace(runs, targets=targets), graph)
        labels, files = class_targets(samples), _files_of(examples)[positions]
        classes = labels[:, 0] if labels is not None and labels.shape[1] == 1 else np.zeros(len(files), int)
        held_out, trained = _split(files, classes.clip(min=0), seed)
        unseen = (
            None if np.isin(files[held_out], files[trained]).any() else examples.take(positions[held_out])
        )
        return Lesson(samples, _read_inputs(samples), labels, files, trained, held_out, unseen)

    @property
    def are_pictures(self) -> bool:
        """Then they are shifted and cropped."""
        shape = self.samples.graph.inputs[0].shape
        return self.samples.dataset.holds_pictures and len(shape) == 4 and shape[3] <= 4

    def for_input_of(self, graph: Graph) -> "Lesson":
        """Pictures are read again, so that they are scaled down as they will be in use."""
        samples, taught = Samples(self.samples.dataset, graph), self.teacher_inputs or self.inputs
        return replace(self, samples=samples, inputs=_read_inputs(samples), teacher_inputs=taught)

    def batch(self, numbers: np.ndarray) -> Batch:
        return _picked(self.inputs, numbers)

    def teacher_batch(self, numbers: np.ndarray) -> Batch:
        return _picked(self.teacher_inputs or self.inputs, numbers)

    def accuracy(self, graph: Graph, batch: Batch, numbers: np.ndarray) -> Accuracy:
        assert self.labels is not None
        labels = self.labels[numbers]
        (scores,) = Interpreter(replace(graph, outputs=learnt_tensors(graph)[0][:1])).run_batch(batch)
        rows = scores.reshape(*labels.shape, -1)
        answers = rows.argmax(axis=-1) if rows.shape[-1] > 1 else rows[..., 0] > 0.5
        right, judged = (
            np.bincount(self.files[numbers], x.sum(axis=1)) for x in (answers == labels, labels >= 0)
        )
        return Accuracy.of_groups(right, judged) if judged.any() else Accuracy(0.0, 0, (0.0, 1.0))

    def with_flips_if_harmless(self, graph: Graph) -> "Lesson":
        """Mirroring changes the answer for text or arrows, and `graph` shows whether it does here."""
        if not self.are_pictures or self.labels is None:
            return replace(self, flips=self.are_pictures)  # a teacher answers for the mirrored picture itself
        numbers = np.concatenate([self.held_out, self.trained])[: max(len(self.held_out), 32)][:200]
        (pictures,) = self.batch(numbers)
        plain, mirrored = (
            self.accuracy(graph, [x], numbers).value for x in (pictures, pictures[:, :, :, ::-1])
        )
        return replace(self, flips=bool(mirrored > plain - _FLIP_TOLERANCE))


def _files_of(examples: Dataset) -> np.ndarray:
    if isinstance(source := examples.source, Windows):
        return np.array(source.files)[np.searchsorted(source.starts, examples.indices, "right") - 1]
    return examples.indices


def _split(files: np.ndarray, classes: np.ndarray, seed: int) -> list[np.ndarray]:
    """The samples to hold out and those to train on. If no file can be spared, the last of each class."""
    random, count = np.random.default_rng(seed), min(len(files) // 10, _MOST_HELD_OUT)
    if len(np.unique(files)) == len(files):
        is_held = np.isin(files, random.permutation(np.unique(files))[:count])
    else:
        is_held = hold_back(files, classes, count / len(files), seed)
    if not is_held.any():
        for rows in (np.flatnonzero(classes == number) for number in np.unique(classes)):
            is_held[rows[len(rows) - count * len(rows) // len(files) :]] = True
    return [random.permutation(np.flatnonzero(flags)) for flags in (is_held, ~is_held)]


def _picked(arrays: Batch, numbers: np.ndarray) -> Batch:
    return [x[numbers].astype(np.float32) if x.dtype.kind == "f" else x[numbers] for x in arrays]


def _read_inputs(samples: Samples) -> Batch:
    """Half precision still tells 256 levels apart."""
    if not samples.dataset.holds_pictures:
        return samples.arrays
    pictures, start = np.empty((len(samples), *samples.graph.inputs[0].shape), np.float16), 0
    for (batch,) in samples.batches(f"Reading {samples.dataset.path.name}"):
        pictures[start : (start := start + len(batch))] = batch
    return [pictures]


def require_trainable(graph: Graph, remedy: str) -> None:
    """Known from the graph alone, so that nobody waits for a refusal."""
    if stateful := next((op for op in graph.ops if op.has_state), None):
        raise EdgesmithError(
            f"Layer {stateful.name!r} keeps state between runs, so it cannot be trained.", remedy
        )
    if not any(is_weighted(op) or cell_layers(op) for op in graph.ops):
        raise EdgesmithError(f"{graph.name} has no convolution, dense or recurrent layer to train.", remedy)
    if not learnt_tensors(graph)[0]:
        raise EdgesmithError(f"{graph.name} gives only integers, which have no gradient.", remedy)


def cell_layers(op: Op) -> list[Op]:
    """The weighted layers of a loop with a known number of steps."""
    return list(filter(is_weighted, op.options["body"].ops)) if op.option("steps") else []


def learnt_tensors(graph: Graph) -> tuple[list[Tensor], list[bool]]:
    """The real values behind the outputs, and whether each holds the scores of classes."""
    producers, found = graph.producers(), {}
    for output in graph.outputs:
        tensor, behind, are_scores = output, output, False
        while (op := producers.get(behind)) and op.kind in ("RESHAPE", "CAST", *_CHOOSING):
            behind = op.input()
            if op.kind in _CHOOSING:
                tensor, are_scores = (
                    behind,
                    op.kind != "ARG_MAX" or reduced_axes(op) == (len(behind.shape) - 1,),
                )
        found |= {tensor: are_scores} if tensor.dtype == FLOAT32 else {}
    return list(found), list(found.values())
