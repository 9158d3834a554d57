"""The preprocessing in C: its description for the model's header, and model_set_image()."""

from typing import Any

import numpy as np

from ..common.pictures import GREY_WEIGHTS
from ..common.preprocessing import PictureInput
from ..convert.graph.ir import Graph
from .emit import TEMPLATES
from .model_io import picture_input

MAX_FRAME_SIDE = 4096  # the sum over a whole frame still fits 32 bits


def picture_declarations(graph: Graph, name: str = "model") -> str:
    """Text for NAME.h. Empty if the model takes no picture."""
    if not picture_input(graph):
        return ""
    return TEMPLATES.get_template("image/model_image.h.j2").render(picture_values(graph, name))


def picture_files(graph: Graph, name: str = "model") -> dict[str, str]:
    """The source of NAME_set_image(), if the model takes a picture."""
    if not picture_input(graph):
        return {}
    source = TEMPLATES.get_template("image/model_image.c.j2").render(picture_values(graph, name))
    return {f"{name}_image.c": source}


def picture_values(graph: Graph, name: str = "model") -> dict[str, Any]:
    """What the templates that convert pixels need."""
    values = {
        "name": name,
        "NAME": name.upper(),
        "graph": graph,
        "picture": None,
        "mean": [0.0],
        "std": [1.0],
    }
    picture = picture_input(graph)
    if picture is None:
        return values
    mean, std = _mean_and_std(graph, picture)
    channels_differ = (picture.table != picture.table[0]).any()
    return values | {
        "picture": picture,
        "table": picture.table if channels_differ else picture.table[:1],
        "mean": np.broadcast_to(mean, picture.shape.channels).tolist(),
        "std": np.broadcast_to(std, picture.shape.channels).tolist(),
        "grey": GREY_WEIGHTS,
        "max_side": MAX_FRAME_SIDE,
    }


def _mean_and_std(graph: Graph, picture: PictureInput) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """As stated, or else as the assumed rule implies."""
    if picture.preprocessing.mean:
        return picture.preprocessing.mean, picture.preprocessing.std
    tensor = graph.inputs[0]
    lowest, step = float(picture.table[0, 0]), float(picture.table[0, 1]) - float(picture.table[0, 0])
    return ((tensor.zero_point - lowest) / step,), (1 / (step * (tensor.scale or 1.0)),)
