"""Labelled points prepared for training, and joined into batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from .context import LEVELS, Context
from .grid import voxels
from .neighbourhoods import describe_slices, tree_slices
from .settings import Settings
from .slices import cut_slices

IGNORED = -1
KEPT_STEPS = 4  # a block keeps enough labelled points for this many steps
KEPT_SLICES = 16  # of a block, for the chip preset; the slices of one area are much alike


@dataclass(frozen=True)
class Example:
    """One block of a scene for the context preset, or one slice for the others."""

    inputs: dict[str, np.ndarray]
    labels: np.ndarray


def prepare(
    points: np.ndarray, labels: np.ndarray, colours: np.ndarray | None, settings: Settings, rng: Generator
) -> list[Example]:
    cells = voxels(points, settings.voxel)
    points, labels = cells.mean(points), labels[cells.first].astype(np.int16)
    colours = None if colours is None else cells.mean(colours)
    labelled = np.flatnonzero(labels != IGNORED)
    if not len(labelled):
        return []
    if settings.has_coordinates:
        return _slice_examples(*cut_slices(points, colours, settings), labels, settings)
    # Rare classes are drawn more often, as the mean IoU counts each class alike.
    weights = np.zeros(len(labels))
    weights[labelled] = np.bincount(labels[labelled]).clip(200)[labels[labelled]] ** -0.4
    context = Context(points, settings.voxel, colours)
    if not settings.has_context:
        slices = tree_slices(points, settings)
        chances = weights[slices].sum(axis=1) ** 2
        count = min(KEPT_SLICES, np.count_nonzero(chances))
        slices = rng.choice(slices, count, replace=False, p=chances / chances.sum())
        return _slice_examples(describe_slices(context, slices), slices, labels, settings)
    rows = np.sort(rng.choice(len(labels), KEPT_STEPS * settings.points, p=weights / weights.sum()))
    inputs = context.cell_inputs() | context.point_inputs(rows)
    packed = {
        name: np.ascontiguousarray(values, np.float16 if values.dtype.kind == "f" else np.int32)
        for name, values in inputs.items()
    }
    return [Example(packed, labels[rows])]


def _slice_examples(
    inputs: np.ndarray, slices: np.ndarray, labels: np.ndarray, settings: Settings
) -> list[Example]:
    return [
        Example({"points": points.astype(np.float16)}, _commonest(truth) if settings.classify else truth)
        for points, truth in zip(inputs, labels[slices], strict=True)
        if truth.max() != IGNORED
    ]


def batch(examples: Sequence[Example], settings: Settings, rng: Generator) -> tuple[Any, np.ndarray]:
    if settings.has_context:
        return _joined_blocks(examples, rng)
    slices = np.stack([example.inputs["points"] for example in examples], dtype=np.float32)
    heading = np.exp(2j * np.pi * rng.random((len(slices), 1)))
    for x in (0, 3)[: 1 + settings.normals] if settings.has_coordinates else ():
        turned = (slices[..., x] + 1j * slices[..., x + 1]) * heading
        slices[..., x], slices[..., x + 1] = turned.real, turned.imag
    return slices, np.stack([example.labels for example in examples], dtype=np.int32)


def _commonest(labels: np.ndarray) -> np.ndarray:
    return np.array(np.bincount(labels[labels != IGNORED]).argmax())


def _joined_blocks(examples: Sequence[Example], rng: Generator) -> tuple[Any, np.ndarray]:
    """Blocks side by side as one sample, each with its row numbers moved past the blocks before it."""
    refers_to = {"cell": 0}
    for depth in range(LEVELS):
        refers_to |= {
            f"neighbours_{depth}": depth,
            f"children_{depth}": depth - 1,
            f"parent_{depth}": depth + 1,
        }
    parts: dict[str, list[np.ndarray]] = {name: [] for name in examples[0].inputs}
    labels, starts = [], [0] * LEVELS
    for example in examples:
        chosen = slice(rng.integers(KEPT_STEPS), None, KEPT_STEPS)
        labels.append(example.labels[chosen])
        for name, values in example.inputs.items():
            values = values[chosen] if name in ("points", "cell") else values
            parts[name].append(values + starts[refers_to[name]] if name in refers_to else values)
        starts = [start + len(example.inputs[f"cells_{depth}"]) for depth, start in enumerate(starts)]
    inputs = {}
    for name, arrays in parts.items():
        joined = np.concatenate(arrays, dtype=np.int32 if name in refers_to else np.float32)
        inputs[name] = (joined if name in ("points", "cell") else _padded(joined))[None]
    return inputs, np.concatenate(labels, dtype=np.int32)[None]


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeat rows up to one of few lengths, as TensorFlow builds and keeps kernels for each new shape."""
    step = 1 << max(0, len(rows).bit_length() - 4)
    return np.concatenate([rows, rows[: -len(rows) % step]])
