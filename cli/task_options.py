"""The options that say what a model takes, and what its outputs mean."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .option_groups import Group

if TYPE_CHECKING:
    from ..tasks.options import TaskOptions


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def _task(
    task: Annotated[
        str | None,
        typer.Option(
            "--task",
            metavar="KIND",
            help="What the outputs mean: classify, listen, regress, anomaly, detect, segment or raw.",
        ),
    ] = None,
    input: Annotated[
        str | None, _option("KIND", "What the model takes, if that is not plain: picture, series or arrays.")
    ] = None,
    audio: Annotated[
        str | None,
        _option(
            "RECIPE",
            "The model takes sound, through this front end: mlperf-kws, mlperf-wake-word, mlperf-anomaly, "
            "nxp-kws, arm-kws, micro-speech, a .toml file, or ESPHome's .json.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, _option("SCORE", "The score above which a box, a word or an anomaly is reported.")
    ] = None,
    fit: Annotated[
        str | None, _option("HOW", "Pictures: crop, stretch or letterbox. Detectors and segmenters stretch.")
    ] = None,
    decoder: Annotated[
        str | None,
        _option("FAMILY", "Boxes: fomo, yolov2, yolov3, yolov5, yolov8 or ssd, if the graph is not plain."),
    ] = None,
    anchors: Annotated[
        str | None,
        _option("W,H,...", "Boxes: a grid YOLO's anchors, in pixels; for yolov2, in cells."),
    ] = None,
    iou: Annotated[
        float | None, _option("SHARE", "Boxes: drop one that overlaps a better one by more than this.")
    ] = None,
    max_boxes: Annotated[int | None, _option("N", "Boxes: the most in one picture; 50 by default.")] = None,
    names: Annotated[str | None, _option("A,B,...", "Regression: the name of each value.")] = None,
    units: Annotated[
        str | None, _option("A,B,...", "Regression: the unit of all values, or of each.")
    ] = None,
    normal: Annotated[
        str | None, _option("CLASSES", "Anomalies: the classes of the data that are normal; * is any text.")
    ] = None,
    window: Annotated[int | None, _option("N", "Series: the readings in one input.")] = None,
    stride: Annotated[
        int | None,
        _option("N", "Series: the readings from one window to the next; a whole window by default."),
    ] = None,
    columns: Annotated[
        str | None, _option("A,B,...", "Series: the columns to read, by name or by number from 1.")
    ] = None,
    target: Annotated[
        str | None, _option("COLUMN", "Series: the column, or columns, with the answers.")
    ] = None,
) -> "TaskOptions":
    given: dict[str, Any] = dict(locals())
    from ..tasks.options import TaskOptions

    given["anchors"] = anchors and _numbers(anchors)
    return TaskOptions(**given)


def _numbers(text: str) -> tuple[float, ...]:
    """As training configurations write them, with or without brackets."""
    try:
        return tuple(float(word) for word in re.split(r"[][(),;x\s]+", text) if word)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r} is not like 10,14,23,27.", param_hint="--anchors") from error


Task = Annotated["TaskOptions | None", Group(_task)]
