"""The families of detectors: where each keeps its boxes and scores, and which one a graph is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...common.errors import EdgesmithError
from ...common.preprocessing import PictureShape
from ..network import Network, final_operator, gives_probabilities, listed
from ..options import TaskOptions, unknown_choice

POST_PROCESS = "DETECTION_POSTPROCESS"
FAMILIES = ("fomo", "yolov2", "yolov3", "yolov5", "yolov8", "ssd")
_USUAL_STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))
_YOLOV5_ANCHORS = 3  # in each cell


@dataclass(frozen=True)
class Field:
    """Value k of candidate i is element `start + i * row_step + k * step` of an output."""

    output: int
    start: int
    row_step: int
    step: int = 1


@dataclass(frozen=True)
class Head:
    count: int  # of candidates
    scores: Field  # one for each class, or one alone where `label` gives the class
    box: Field | None = None
    objectness: Field | None = None
    label: Field | None = None
    used: Field | None = None  # how many of the candidates count
    grid: tuple[int, int] = (1, 1)  # rows and columns
    anchors: tuple[tuple[float, float], ...] = ((1.0, 1.0),)  # in each cell; in the input's pixels


@dataclass(frozen=True)
class Detector:
    family: str
    classes: int
    heads: tuple[Head, ...]

    @property
    def has_logits(self) -> bool:
        return self.family in ("yolov2", "yolov3")


def ends_in_post_process(network: Network) -> bool:
    op = final_operator(network)
    return op is not None and op.kind == POST_PROCESS


def detector_of(
    network: Network, options: TaskOptions, picture: PictureShape, labels: int | None
) -> Detector:
    family = options.decoder or _family_of(network, options, picture, labels)
    if family not in FAMILIES:
        raise unknown_choice("decoder", family, FAMILIES)
    shapes = [tensor.shape for tensor in network.outputs]
    if family == "ssd":
        found = _ssd(network)
    elif family == "fomo":
        found = _fomo(shapes)
    elif family in ("yolov2", "yolov3"):
        found = _grids(network, family, options.anchors, picture)
    else:
        found = _rows(family, shapes) if len(shapes) == 1 else _split_rows(family, shapes)
    if found is None or found.classes < 1:
        raise _unknown(network, f"is not what a {family} detector gives")
    return found


def _unknown(network: Network, what: str) -> EdgesmithError:
    return EdgesmithError(
        f"{network.name} gives {listed(network.outputs)}, which {what}.",
        f"Name its family with --decoder ({', '.join(FAMILIES)}), or give --task raw and decode it yourself.",
    )


def _family_of(network: Network, options: TaskOptions, picture: PictureShape, labels: int | None) -> str:
    shapes = [tensor.shape for tensor in network.outputs]
    if ends_in_post_process(network):
        return "ssd"
    if all(len(shape) == 4 for shape in shapes):
        if len(shapes) == 1 and not options.anchors and gives_probabilities(network):
            return "fomo"
        return "yolov2" if len(shapes) == 1 else "yolov3"
    if all(len(shape) == 3 for shape in shapes):
        cells = [
            sum(math.ceil(picture.height / step) * math.ceil(picture.width / step) for step in strides)
            for strides in _USUAL_STRIDES
        ]
        _, rows, columns = shapes[0]
        if max(rows, columns) in cells and (columns > rows or len(shapes) == 2 or labels == columns - 4):
            return "yolov8"
        if rows in [_YOLOV5_ANCHORS * count for count in cells] and len(shapes) == 1:
            return "yolov5"
    raise _unknown(network, "is not plainly the output of a detector that edgesmith decodes")


def _ssd(network: Network) -> Detector | None:
    op = final_operator(network)
    if op is None or op.kind != POST_PROCESS:
        return None
    places = {id(tensor): index for index, tensor in enumerate(network.outputs)}
    if not all(id(tensor) in places for tensor in op.outputs):
        return None
    boxes, labels, scores, used = (places[id(tensor)] for tensor in op.outputs)
    head = Head(
        network.outputs[scores].size,
        Field(scores, 0, 1),
        Field(boxes, 0, 4),
        label=Field(labels, 0, 1),
        used=Field(used, 0, 0),
    )
    return Detector("ssd", int(str(op.options["num_classes"])), (head,))


def _fomo(shapes: Sequence[tuple[int, ...]]) -> Detector | None:
    if len(shapes) != 1 or len(shapes[0]) != 4:
        return None
    _, rows, columns, values = shapes[0]
    return Detector("fomo", values - 1, (Head(rows * columns, Field(0, 1, values), grid=(rows, columns)),))


def _rows(family: str, shapes: Sequence[tuple[int, ...]]) -> Detector | None:
    """A box, for YOLOv5 an objectness, and class scores. Candidates lie along the longer axis."""
    if len(shapes[0]) != 3:
        return None
    box, values, count = _candidates(0, shapes[0])
    before = 5 if family == "yolov5" else 4
    objectness = replace(box, start=4 * box.step) if family == "yolov5" else None
    return Detector(
        family, values - before, (Head(count, replace(box, start=before * box.step), box, objectness),)
    )


def _split_rows(family: str, shapes: Sequence[tuple[int, ...]]) -> Detector | None:
    """Boxes and scores as two outputs, each with its own scale. With four classes, the boxes come first."""
    if family != "yolov8" or [len(shape) for shape in shapes] != [3, 3]:
        return None
    parts = sorted((_candidates(index, shape) for index, shape in enumerate(shapes)), key=lambda p: p[1] != 4)
    (box, corners, count), (scores, classes, scored) = parts
    return Detector(family, classes, (Head(count, scores, box),)) if (corners, count) == (4, scored) else None


def _candidates(output: int, shape: tuple[int, ...]) -> tuple[Field, int, int]:
    values, count = sorted(shape[1:])
    return Field(output, 0, values) if shape[1] == count else Field(output, 0, 1, count), values, count


def _grids(
    network: Network, family: str, sizes: Sequence[float] | None, picture: PictureShape
) -> Detector | None:
    """YOLOv2's anchors are in cells. YOLOv3's are in pixels, and the first go to the finest grid."""
    shapes = [tensor.shape for tensor in network.outputs]
    if any(len(shape) != 4 or shape[3] != shapes[0][3] for shape in shapes):
        return None
    if not sizes:
        raise EdgesmithError(
            f"{network.name} gives {listed(network.outputs)}, and a YOLO grid needs its anchors.",
            "Give --anchors as in training (10,14,23,27,...), or --task raw for another kind of detector.",
        )
    each, rest = divmod(len(sizes) // 2, len(shapes))
    if rest or not each or shapes[0][3] % each or shapes[0][3] // each < 6:
        raise EdgesmithError(
            f"{len(sizes) // 2} anchors do not fit {listed(network.outputs)}.",
            "Each output has a box, an objectness and the class scores for each of its anchors.",
        )
    values, heads = shapes[0][3] // each, []
    pairs = list(zip(sizes[::2], sizes[1::2], strict=True))
    for rank, output in enumerate(sorted(range(len(shapes)), key=lambda index: -shapes[index][1])):
        _, rows, columns, _ = shapes[output]
        across, down = (picture.width / columns, picture.height / rows) if family == "yolov2" else (1, 1)
        anchors = tuple((width * across, height * down) for width, height in pairs[rank * each :][:each])
        box, objectness, scores = (Field(output, start, values) for start in (0, 4, 5))
        heads.append(
            Head(rows * columns * each, scores, box, objectness, grid=(rows, columns), anchors=anchors)
        )
    return Detector(family, values - 5, tuple(heads))
