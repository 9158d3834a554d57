"""The families of detectors: where each keeps its boxes and scores, and which one a graph is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...common.errors import EdgesmithError
from ...common.preprocessing import PictureShape
from ..inputs.picture import has_planes_last
from ..network import Network, final_operator, gives_probabilities, listed
from ..options import TaskOptions, unknown_choice

POST_PROCESS = "DETECTION_POSTPROCESS"
FAMILIES = ("fomo", "yolov2", "yolov3", "yolov5", "yolov8", "ssd")
_USUAL_STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))
_YOLOV5_ANCHORS = 3  # in each cell
_LONGEST_ANCHOR = 2  # times its grid's side; a longer one is in pixels, not cells
_BOX_VALUES = 4


@dataclass(frozen=True)
class Field:
    """Value k of candidate i is element `start + i * row_step + k * step` of an output."""

    output: int
    start: int
    row_step: int
    step: int = 1

    def after(self, values: int) -> "Field":
        return replace(self, start=self.start + values * self.step)


@dataclass(frozen=True)
class Head:
    """Candidates that lie evenly spaced in the outputs. A grid has one head for each anchor."""

    count: int  # of candidates
    scores: Field  # one for each class, or one alone where `label` gives the class
    box: Field | None = None
    objectness: Field | None = None
    label: Field | None = None
    used: Field | None = None  # how many of the candidates count
    grid: tuple[int, int] = (1, 1)  # rows and columns
    anchor: tuple[float, float] = (1.0, 1.0)  # its width and height in the input's pixels


@dataclass(frozen=True)
class Detector:
    family: str
    classes: int
    heads: tuple[Head, ...]
    has_logits: bool = False  # as a grid has, whose boxes are relative to cells and anchors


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
        found = _fomo(shapes, picture)
    elif family in ("yolov2", "yolov3") or (family == "yolov5" and len(shapes[0]) == 4):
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
        if options.anchors and not (len(shapes) == 1 and _are_in_cells(options.anchors, shapes[0], picture)):
            raise EdgesmithError(
                f"{network.name} gives {listed(network.outputs)}. Such grids look alike in YOLOv3 and "
                "YOLOv5, which size their boxes differently.",
                "Give --decoder yolov3 or --decoder yolov5, or yolov2 if the anchors are in cells.",
            )
        return "yolov2"
    if all(len(shape) == 3 for shape in shapes):
        cells = [
            sum(math.ceil(picture.height / step) * math.ceil(picture.width / step) for step in strides)
            for strides in _USUAL_STRIDES
        ]
        _, rows, columns = shapes[0]
        if max(rows, columns) in cells and (columns > rows or len(shapes) == 2 or labels == columns - 4):
            if _has_more_than_scores(network):
                raise _unknown(network, "holds more than boxes and classes, such as key points or angles")
            return "yolov8"
        if rows in [_YOLOV5_ANCHORS * count for count in cells] and len(shapes) == 1:
            return "yolov5"
    raise _unknown(network, "is not plainly the output of a detector that edgesmith decodes")


def _are_in_cells(anchors: Sequence[float], shape: tuple[int, ...], picture: PictureShape) -> bool:
    return max(anchors) <= _LONGEST_ANCHOR * max(_cells(0, shape, picture)[2])


def _has_more_than_scores(network: Network) -> bool:
    """Whether another part, such as a pose's key points or a box's angle, is joined on after the classes."""
    op, shape = final_operator(network), network.outputs[0].shape
    if op is None or op.kind != "CONCATENATION" or len(network.outputs) > 1:
        return False
    candidates = max(shape)
    if not all(part and candidates in part.shape for part in op.inputs):
        return False
    *earlier, _ = (part.size // candidates for part in op.inputs if part)
    return sum(earlier) > _BOX_VALUES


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


def _fomo(shapes: Sequence[tuple[int, ...]], picture: PictureShape) -> Detector | None:
    if len(shapes) != 1 or len(shapes[0]) != 4:
        return None
    first, values, (rows, columns) = _cells(0, shapes[0], picture)
    return Detector("fomo", values - 1, (Head(rows * columns, first.after(1), grid=(rows, columns)),))


def _cells(output: int, shape: tuple[int, ...], picture: PictureShape) -> tuple[Field, int, tuple[int, int]]:
    """Where a grid's cells lie, the values in each, and its rows and columns."""
    if has_planes_last(shape, picture):
        return Field(output, 0, 1, shape[2] * shape[3]), shape[1], (shape[2], shape[3])
    return Field(output, 0, shape[3]), shape[3], (shape[1], shape[2])


def _rows(family: str, shapes: Sequence[tuple[int, ...]]) -> Detector | None:
    """A box, for YOLOv5 an objectness, and class scores. Candidates lie along the longer axis."""
    if len(shapes[0]) != 3:
        return None
    box, values, count = _candidates(0, shapes[0])
    before = 5 if family == "yolov5" else 4
    objectness = box.after(4) if family == "yolov5" else None
    return Detector(family, values - before, (Head(count, box.after(before), box, objectness),))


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
    """YOLOv2's anchors are in cells. The others' are in pixels, and the first go to the finest grid."""
    if any(len(tensor.shape) != 4 for tensor in network.outputs) or gives_probabilities(network):
        return None
    grids = [_cells(index, tensor.shape, picture) for index, tensor in enumerate(network.outputs)]
    depth = grids[0][1]
    if any(values != depth for _, values, _ in grids):
        return None
    if not sizes:
        raise EdgesmithError(
            f"{network.name} gives {listed(network.outputs)}, and a YOLO grid needs its anchors.",
            "Give --anchors as in training (10,14,23,27,...) and --decoder yolov2, yolov3 or yolov5. "
            "For another kind of detector, give --task raw.",
        )
    each, rest = divmod(len(sizes) // 2, len(grids))
    if rest or not each or depth % each or depth // each < 6:
        raise EdgesmithError(
            f"{len(sizes) // 2} anchors do not fit {listed(network.outputs)}.",
            "Each output has a box, an objectness and the class scores for each of its anchors.",
        )
    values, heads = depth // each, []
    pairs = zip(sizes[::2], sizes[1::2], strict=True)
    for first, _, (rows, columns) in sorted(grids, key=lambda grid: grid[2], reverse=True):
        across, down = (picture.width / columns, picture.height / rows) if family == "yolov2" else (1.0, 1.0)
        for number, (width, height) in zip(range(each), pairs, strict=False):
            box, anchor = first.after(number * values), (width * across, height * down)
            heads.append(
                Head(rows * columns, box.after(5), box, box.after(4), grid=(rows, columns), anchor=anchor)
            )
    return Detector(family, values - 5, tuple(heads), has_logits=True)
