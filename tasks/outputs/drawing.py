"""Boxes and masks, drawn on the user's picture."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GOLDEN_TURN = 0.618034  # of the colour wheel: neighbouring classes get hues far apart
_SOUND_SIZE = (1200, 300, 14)  # width, height and text
_BACKGROUND_NAMES = ("0", "background", "bg")


def colour_of(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.3 + label * _GOLDEN_TURN) % 1, 0.75, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def with_boxes(pixels: np.ndarray, boxes: Sequence[tuple[int, str, Sequence[float]]]) -> Image.Image:
    """Each box has a class number, a caption and its corners. The first is drawn on top."""
    picture = Image.fromarray(pixels)
    pen, size = ImageDraw.Draw(picture), _text_size(picture)
    for label, caption, (x0, y0, x1, y1) in reversed(boxes):
        pen.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour_of(label), width=max(2, size // 8))
        _caption(pen, (x0, max(0, y0 - 1.3 * size)), caption, label, size)
    return picture


def with_mask(pixels: np.ndarray, mask: np.ndarray, labels: Mapping[int, str]) -> Image.Image:
    """`labels` are those in the mask. A background stays as it is."""
    shown = {label: name for label, name in labels.items() if name.casefold() not in _BACKGROUND_NAMES}
    tinted = pixels.copy()
    for label in shown:
        tinted[mask == label] = (pixels[mask == label] + np.array(colour_of(label))) // 2
    picture = Image.fromarray(tinted)
    pen, size = ImageDraw.Draw(picture), _text_size(picture)
    for row, (label, name) in enumerate(shown.items()):
        _caption(pen, (0, 1.3 * size * row), name, label, size)
    return picture


def with_events(sound: np.ndarray, rate: int, events: Sequence[tuple[int, str, float]]) -> Image.Image:
    """The waveform over a scale of seconds. Each event has a class number, a caption and a time."""
    width, height, size = _SOUND_SIZE
    picture = Image.new("RGB", (width, height), "white")
    pen, font, seconds = ImageDraw.Draw(picture), ImageFont.load_default(size), len(sound) / rate
    starts = np.arange(width) * len(sound) // width
    extremes = np.stack([np.maximum.reduceat(sound, starts), np.minimum.reduceat(sound, starts)], 1) * 1.0
    rows = height / 2 - extremes / max(np.abs(extremes).max(), 1) * (height / 2 - 3 * size)
    for x, (top, bottom) in enumerate(rows.tolist()):
        pen.line((x, top, x, bottom), fill="#5b6877")
    tick = next(
        step * 10.0**power
        for power in range(-2, 6)
        for step in (1, 2, 5)
        if seconds <= 12 * step * 10.0**power
    )
    for time in np.arange(0, seconds, tick):
        x = time / seconds * width
        pen.line((x, height - 1.5 * size, x, height), fill="black")
        pen.text((x + 3, height - 1.3 * size), f"{time:g} s", "black", font)
    for number, (label, caption, time) in enumerate(events):
        x = min(max(time / seconds * width, 0), width - 2)
        pen.line((x, 0, x, height - 1.5 * size), fill=colour_of(label), width=3)
        left = min(x, width - pen.textlength(caption, font) - 4)
        _caption(pen, (left, number % 2 * 1.3 * size), caption, label, size)
    return picture


def _text_size(picture: Image.Image) -> int:
    return max(10, max(picture.size) // 45)


def _caption(pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, label: int, size: int) -> None:
    font, (x, y) = ImageFont.load_default(size), at
    pen.rectangle((x, y, x + pen.textlength(text, font) + 4, y + 1.3 * size), fill=colour_of(label))
    pen.text((x + 2, y), text, "black", font)
