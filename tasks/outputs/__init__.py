"""The kinds of output. Each has its NumPy form, UART line and metric in NAME.py, and its C in NAME.c.j2."""

from .anomaly import Anomaly
from .base import Output
from .boxes import Boxes
from .classes import Classes
from .events import Events
from .masks import Masks
from .values import Raw, Values

# Without --task, the first that suits the model.
OUTPUTS: dict[str, type[Output]] = {
    kind.kind: kind for kind in (Boxes, Events, Classes, Masks, Values, Anomaly, Raw)
}
FIGURES = {key: title for kind in OUTPUTS.values() for key, title in kind.figures.items()}


def show_figure(key: str, value: float) -> str:
    return f"{value:.2%}" if key == "accuracy" or key.endswith("_rate") else f"{value:.4g}"
