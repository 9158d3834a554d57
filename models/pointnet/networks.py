"""The presets as Keras models. Each gives class scores before the softmax."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import keras
from .context import CELL_FEATURES, CELL_NEIGHBOURS, CHILDREN, LEVELS, POINT_FEATURES
from .layers import GroupMax, OrthogonalityLoss
from .neighbourhoods import NEIGHBOURHOOD_FEATURES
from .runtime import OUTPUT
from .settings import CHIP_GROUPS, Settings

layers = keras.layers

CONTEXT_WIDTHS = (48, 80, 112, 128)
CONTEXT_EXCHANGES = (1, 2, 2, 2)
HEAD_WIDTH = 64
CHIP_WIDTHS = (64, 96, 96, 96)  # what is pooled over each of CHIP_GROUPS, and over the slice
CHIP_HEAD_WIDTH = 64


def build_pointnet(classes: int, settings: Settings | None = None) -> keras.Model:
    settings = settings or Settings()
    builders = {
        "context": _context_pointnet,
        "thesis": _thesis_pointnet,
        "plain": _plain_pointnet,
        "chip": _chip_pointnet,
    }
    inputs, features = builders[settings.preset](settings)
    scores = layers.Dense(classes, name=OUTPUT)(features)
    return keras.Model(inputs, scores, name=f"pointnet_{settings.preset}")


def _normalised(features: Any, width: int, name: str) -> Any:
    features = layers.Dense(width, use_bias=False, name=name)(features)
    return layers.BatchNormalization(name=f"{name}_norm")(features)


def _mlp(features: Any, widths: Sequence[int], name: str) -> Any:
    """Shared by all points if `features` has an axis of points."""
    for index, width in enumerate(widths, 1):
        features = layers.ReLU(name=f"{name}_{index}_relu")(_normalised(features, width, f"{name}_{index}"))
    return features


def _t_net(features: Any, size: int, name: str) -> Any:
    """A matrix for each slice, which starts as the identity."""
    summary = layers.GlobalMaxPooling1D(name=f"{name}_pool")(
        _mlp(features, (64, 128, 1024), f"{name}_points")
    )
    identity: Any = {"class_name": "Constant", "config": {"value": np.eye(size).ravel().tolist()}}
    entries = layers.Dense(size * size, kernel_initializer="zeros", bias_initializer=identity, name=name)
    return layers.Reshape((size, size), name=f"{name}_matrix")(entries(_mlp(summary, (512, 256), name)))


def _with_global(local: Any, summary: Any) -> Any:
    repeated = layers.RepeatVector(local.shape[1], name="repeat")(summary)
    return layers.Concatenate(name="local_and_global")([local, repeated])


def _thesis_pointnet(settings: Settings) -> tuple[Any, Any]:
    """Qi et al.'s network. With normals or colour, the first T-Net mixes those channels too."""
    points = keras.Input((settings.points, settings.channels), name="points")
    aligned = layers.Dot((2, 1), name="align_input")(
        [points, _t_net(points, settings.channels, "input_t_net")]
    )
    local = _mlp(aligned, (64, 64), "local")
    matrix = OrthogonalityLoss(name="orthogonality")(_t_net(local, 64, "feature_t_net"))
    local = layers.Dot((2, 1), name="align_features")([local, matrix])
    summary = layers.GlobalMaxPooling1D(name="pool")(_mlp(local, (64, 128, 1024), "global"))
    if settings.classify:
        return points, layers.Dropout(0.3, name="dropout")(_mlp(summary, (512, 256), "head"))
    return points, _mlp(_with_global(local, summary), (512, 256, 128, 128), "head")


def _plain_pointnet(settings: Settings) -> tuple[Any, Any]:
    """Qi et al.'s network made small, and without T-Nets."""
    points = keras.Input((settings.points, settings.channels), name="points")
    local = _mlp(points, (32, 32), "local")
    summary = layers.GlobalMaxPooling1D(name="pool")(_mlp(local, (64, 128), "global"))
    summary = _mlp(summary, (64,), "summary")
    if settings.classify:
        return points, summary
    return points, _mlp(_with_global(local, summary), (96, 64, 32), "head")


def _chip_pointnet(settings: Settings) -> tuple[Any, Any]:
    """PointNets over ever longer runs of points, and back. It needs no gather, so it compiles to fast code.

    The head reads the input again, so that no wider tensor of all the points has to stay in RAM.
    """
    points: Any = keras.Input((settings.points, NEIGHBOURHOOD_FEATURES + 3 * settings.colour), name="points")
    pyramid, features = [], points
    for depth, (group, width) in enumerate(zip((*CHIP_GROUPS, settings.points), CHIP_WIDTHS, strict=True)):
        run = features.shape[1] * group // settings.points
        pooled = layers.MaxPooling1D(run, name=f"pool_{depth}")(_mlp(features, (width,), f"spread_{depth}"))
        features = _mlp(pooled, (width,), f"down_{depth}")
        pyramid.append(features)
    if settings.classify:
        return points, layers.GlobalMaxPooling1D(name="summary")(features)
    for depth, finer in reversed(list(enumerate([points, *pyramid[:-1]]))):
        features = _handed_down(features, finer, CHIP_WIDTHS[max(0, depth - 1)], f"up_{depth}")
    return points, _mlp(features, (CHIP_HEAD_WIDTH,), "head")


def _handed_down(runs: Any, members: Any, width: int, name: str) -> Any:
    """A layer over [each member, its run], as a sum, so that the run's part is computed once."""
    count = runs.shape[1]
    shared = layers.Reshape((count, 1, width), name=f"{name}_runs")(_normalised(runs, width, f"{name}_run"))
    own = layers.Reshape((count, -1, width), name=f"{name}_members")(_normalised(members, width, name))
    both = layers.ReLU(name=f"{name}_relu")(layers.Add(name=f"{name}_sum")([shared, own]))
    return layers.Reshape((-1, width), name=f"{name}_flat")(both)


def _context_pointnet(settings: Settings) -> tuple[Any, Any]:
    """Small PointNets over each cell's neighbours and children, down a pyramid and up again."""
    inputs: dict[str, Any] = {}

    def measured(name: str, width: int) -> Any:
        inputs[name] = keras.Input((None, width + 3 * settings.colour), name=name)
        return inputs[name]

    def rows(name: str, count: int) -> Any:
        if name not in inputs:
            inputs[name] = keras.Input((None, count), dtype="int32", name=name)
        return inputs[name]

    def neighbours(depth: int) -> Any:
        return rows(f"neighbours_{depth}", CELL_NEIGHBOURS[depth])

    pyramid = []
    for depth, width in enumerate(CONTEXT_WIDTHS):
        features = _mlp(measured(f"cells_{depth}", CELL_FEATURES), (width,), f"embed_{depth}")
        if pyramid:
            pooled = GroupMax(name=f"pool_{depth}")([pyramid[-1], rows(f"children_{depth}", CHILDREN)])
            features = _merged([features, pooled], width, f"down_{depth}")
        for index in range(CONTEXT_EXCHANGES[depth]):
            features = _exchange(features, neighbours(depth), f"exchange_{depth}_{index}")
        pyramid.append(features)
    features = pyramid[-1]
    for depth in reversed(range(LEVELS - 1)):
        inherited = GroupMax(name=f"unpool_{depth}")([features, rows(f"parent_{depth}", 1)])
        features = _merged([pyramid[depth], inherited], CONTEXT_WIDTHS[depth], f"up_{depth}")
        features = _exchange(features, neighbours(depth), f"exchange_up_{depth}")
    own = _mlp(measured("points", POINT_FEATURES), (HEAD_WIDTH,), "embed_points")
    surroundings = GroupMax(name="unpool_points")([features, rows("cell", 1)])
    return inputs, _mlp(_merged([own, surroundings], HEAD_WIDTH, "join"), (HEAD_WIDTH,), "head")


def _merged(parts: list[Any], width: int, name: str) -> Any:
    return _mlp(layers.Concatenate(name=f"{name}_both")(parts), (width,), name)


def _exchange(features: Any, neighbours: Any, name: str) -> Any:
    """The shared layer comes before the grouping, so it runs once a cell and not once a neighbour."""
    width = features.shape[-1]
    messages = layers.Dense(width // 2, use_bias=False, name=f"{name}_message")(features)
    strongest = GroupMax(name=f"{name}_max")([messages, neighbours])
    return layers.Add(name=name)([features, _merged([features, strongest], width, f"{name}_update")])
