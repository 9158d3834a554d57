"""What a network is taught: samples, how they may be varied, and the answers of labels and of a teacher."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ..accuracy import RealValued, class_targets
from ..graph.ir import Graph
from ..quantization.plan import compared_tensors
from ..samples import Batch, Samples
from ..weights import is_weighted

MAX_BYTES = 4 << 30  # of the samples in float32. Pictures are held in half of that
_MOST_HELD_OUT = 1000
_FLIP_TOLERANCE = 0.15  # the share of answers that mirroring may spoil, in a task where sides do not matter


@dataclass(frozen=True, eq=False)
class Lesson:
    inputs: Batch
    labels: np.ndarray | None  # of the first output, as [samples, positions]; negative where there is none
    trained: np.ndarray  # the numbers of the samples
    held_out: np.ndarray
    are_pictures: bool  # which are shifted and cropped
    flips: bool = False
    teacher: Graph | None = None
    teacher_inputs: Batch | None = None  # if it takes pictures of another size
    label_weight: float = 0.25  # beside the teacher

    @staticmethod
    def of(samples: Samples, seed: int) -> "Lesson":
        """A tenth of the samples is held out."""
        most = Samples.fitting(MAX_BYTES, samples.graph.inputs)
        if len(samples) > most:
            note(f"Training on {most:,} of {len(samples):,} samples: as many as memory is set aside for.")
        samples = samples.subset(most)
        order = np.random.default_rng(seed).permutation(len(samples))
        held_out, trained = np.split(order, [min(len(samples) // 10, _MOST_HELD_OUT)])
        shape = samples.graph.inputs[0].shape
        are_pictures = samples.dataset.holds_pictures and len(shape) == 4 and shape[3] <= 4
        return Lesson(read_inputs(samples), class_targets(samples), trained, held_out, are_pictures)

    def batch(self, numbers: np.ndarray) -> Batch:
        return _picked(self.inputs, numbers)

    def teacher_batch(self, numbers: np.ndarray) -> Batch:
        return _picked(self.teacher_inputs or self.inputs, numbers)

    def share_right(self, scores: np.ndarray, numbers: np.ndarray) -> float:
        assert self.labels is not None
        labels = self.labels[numbers]
        rows = scores.reshape(*labels.shape, -1)
        answers = rows.argmax(axis=-1) if rows.shape[-1] > 1 else rows[..., 0] > 0.5
        return float((answers == labels).sum() / max((labels >= 0).sum(), 1))

    def with_flips_if_harmless(self, graph: Graph) -> "Lesson":
        """Mirroring changes the answer for text or arrows, and `graph` shows whether it does here."""
        if not self.are_pictures or self.labels is None:
            return replace(self, flips=self.are_pictures)  # a teacher answers for the mirrored picture itself
        numbers = np.concatenate([self.held_out, self.trained])[: max(len(self.held_out), 32)][:200]
        (pictures,), model = self.batch(numbers), RealValued(graph)
        plain, mirrored = (
            self.share_right(model([x])[0], numbers) for x in (pictures, pictures[:, :, :, ::-1])
        )
        return replace(self, flips=bool(mirrored > plain - _FLIP_TOLERANCE))


def _picked(arrays: Batch, numbers: np.ndarray) -> Batch:
    return [x[numbers].astype(np.float32) if x.dtype.kind == "f" else x[numbers] for x in arrays]


def read_inputs(samples: Samples) -> Batch:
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
    if not any(map(is_weighted, graph.ops)):
        raise EdgesmithError(f"{graph.name} has no convolution or dense layer to train.", remedy)
    if not any(tensor.dtype.kind == "f" for tensor in compared_tensors(graph)[0]):
        raise EdgesmithError(f"{graph.name} gives only integers, which have no gradient.", remedy)
