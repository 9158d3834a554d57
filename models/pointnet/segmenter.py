"""A trained model, ready to label points that fit in memory."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from ...common.errors import EdgesmithError
from ...common.zoo import resolve_model
from ...tasks.labels import labels_from_metadata
from ..storage import read_metadata
from .context import Context
from .neighbourhoods import describe_slices, tree_slices
from .runtime import Network
from .settings import MAX_CLASSES, Settings
from .slices import cut_slices

POINTS_AT_ONCE = 8192  # their features stay in the processor's cache

Scored = Iterator[tuple[np.ndarray, np.ndarray]]  # rows, and their scores [rows, classes]


class CompiledModel(Protocol):
    """A model that something else runs, such as a board."""

    @property
    def name(self) -> str: ...

    @property
    def metadata(self) -> Mapping[str, bytes]: ...

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Real-valued outputs for a batch of real-valued inputs."""
        ...


class Segmenter:
    def __init__(self, model: str | Path | CompiledModel) -> None:
        is_file = isinstance(model, str | Path)
        name, metadata = (str(model), read_metadata(model)) if is_file else (model.name, model.metadata)
        self.settings = Settings.from_metadata(metadata, name)
        self.names = labels_from_metadata(metadata) or []
        self.network = Network(resolve_model(model, ".keras")) if is_file else model
        classes = self.network.classes if isinstance(self.network, Network) else len(self.names)
        if not 0 < len(self.names) == classes <= MAX_CLASSES:
            raise EdgesmithError(f"The class names in {name} do not match its outputs.", "Train it again.")

    @property
    def is_portable(self) -> bool:
        """Whether other processes can be given a copy."""
        return isinstance(self.network, Network)

    def label(
        self,
        points: np.ndarray,
        colours: np.ndarray | None,
        rows: np.ndarray,
        advance: Callable[[int], object] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The class of each of `rows`, and the confidence in percent. `points` are about one a voxel."""
        classes, confidence = np.zeros((2, len(points)), np.uint8)
        for scored, scores in self._scored(points, colours, rows):
            by_class = np.ascontiguousarray(scores.T)
            classes[scored] = scores.argmax(axis=1)
            confidence[scored] = np.round(100 / np.exp(by_class - by_class.max(axis=0)).sum(axis=0))
            if advance:
                advance(len(scored))
        return classes[rows], confidence[rows]

    def _scored(self, points: np.ndarray, colours: np.ndarray | None, rows: np.ndarray) -> Scored:
        if self.settings.has_context and isinstance(self.network, Network):
            context = Context(points, self.settings.voxel, colours)
            cells = self.network.advance(_batch_of_one(context.cell_inputs()))
            for start in range(0, len(rows), POINTS_AT_ONCE):
                part = rows[start : start + POINTS_AT_ONCE]
                yield part, self.network.scores(cells | _batch_of_one(context.point_inputs(part)))[0]
            return
        for inputs, members in self._slices(points, colours, rows):
            scores = self.network.run(inputs[None]).reshape(-1, len(self.names))
            yield members, np.broadcast_to(scores, (len(members), len(self.names)))

    def _slices(
        self, points: np.ndarray, colours: np.ndarray | None, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The input and the members of each slice that holds any of `rows`."""
        wanted = np.zeros(len(points), bool)
        wanted[rows] = True
        if self.settings.has_coordinates:
            inputs, slices = cut_slices(points, colours, self.settings)
            needed = wanted[slices].any(axis=1)
            yield from zip(inputs[needed], slices[needed], strict=True)
            return
        context, slices = Context(points, self.settings.voxel, colours), tree_slices(points, self.settings)
        slices, at_once = slices[wanted[slices].any(axis=1)], -(-POINTS_AT_ONCE // self.settings.points)
        for start in range(0, len(slices), at_once):
            part = slices[start : start + at_once]
            yield from zip(describe_slices(context, part), part, strict=True)


def _batch_of_one(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[None] for name, values in inputs.items()}
