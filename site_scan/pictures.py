"""A picture of a labelled cloud: from the side and from above, with a legend."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin
from scipy import ndimage

from ..common.files import MARK, is_marked

HEIGHT, SIDE_WIDTH, PLAN_WIDTH, LEGEND_WIDTH = 720, 1000, 560, 220
MARGIN, LINE = 12, 26
NAMED_COLOURS = {
    "ground": "#cdbb9a",
    "building": "#a9b4c2",
    "roof": "#b5533c",
    "scaffold": "#1f6fe0",
    "formwork": "#e040a0",
    "container": "#12b5b0",
    "bar": "#5a2ca0",
    "brick": "#ff7f2a",
    "excavator": "#f5d000",
    "concrete_pump": "#e01b24",
    "clutter": "#4c9a3c",
    "vegetation": "#4c9a3c",
}


def class_colours(names: Sequence[str]) -> np.ndarray:
    """Other classes get hues a golden angle apart."""
    codes = [
        NAMED_COLOURS.get(name, f"hsl({index * 137.5 % 360},70%,50%)") for index, name in enumerate(names)
    ]
    return np.array([ImageColor.getrgb(code) for code in codes], np.uint8)


def draw_cloud(
    path: Path,
    points: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    counts: np.ndarray | None = None,
) -> None:
    """`counts` gives the legend's shares where `points` are only a sample."""
    palette = class_colours(names)
    centred = (points - np.median(points[:: len(points) // 1000 + 1], axis=0)).astype(np.float32)
    picture = Image.new("RGB", (SIDE_WIDTH + PLAN_WIDTH + LEGEND_WIDTH, HEIGHT), "white")
    picture.paste(_view(centred, palette[classes], -0.6, 0.6, SIDE_WIDTH), (0, 0))
    picture.paste(_view(centred, palette[classes], 0, np.pi / 2, PLAN_WIDTH), (SIDE_WIDTH, 0))

    counts = np.bincount(classes, minlength=len(names)) if counts is None else counts
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    left = SIDE_WIDTH + PLAN_WIDTH + MARGIN
    for line, index in enumerate(np.flatnonzero(counts).tolist()):
        top = 2 * MARGIN + line * LINE
        draw.rectangle((left, top, left + 16, top + 16), tuple(palette[index]))
        share = counts[index] / counts.sum()
        draw.text((left + 24, top - 1), f"{' '.join(names[index].split())}  {share:.1%}", "black", font)
    marked = PngImagePlugin.PngInfo()
    marked.add_text("Software", MARK)
    picture.save(path, "PNG", compress_level=3, pnginfo=marked)


def is_our_picture(content: bytes) -> bool:
    """Those up to 0.2.0 have no mark. They are RGB of one unusual size, with no chunk before the pixels."""
    unmarked = content[12:26] == b"IHDR" + struct.pack(">IIBB", 1780, 720, 8, 2) and content[37:41] == b"IDAT"
    return is_marked(content) or unmarked


def _frame(places: np.ndarray) -> np.ndarray:
    """The corners of the body of a scan. Returns through windows, or off far things, lie outside."""
    low, high = np.quantile(places, [0.1, 0.9], axis=0, method="nearest")
    reach = 0.6 * (high - low).max()
    body = places[((places >= low - reach) & (places <= high + reach)).all(axis=1)]
    return np.quantile(body, [0.0005, 0.9995], axis=0)


def _view(points: np.ndarray, colours: np.ndarray, heading: float, tilt: float, width: int) -> Image.Image:
    right = np.array([np.cos(heading), np.sin(heading), 0])
    towards = np.array([np.sin(heading) * np.cos(tilt), -np.cos(heading) * np.cos(tilt), np.sin(tilt)])
    seen = points @ np.array([right, np.cross(right, towards), towards], np.float32).T
    low, high = _frame(seen[:: len(seen) // 50_000 + 1, :2])
    size = np.array([width, HEIGHT])
    scale = ((size - 2 * MARGIN) / np.maximum(high - low, 1e-6)).min()
    x, y = ((seen[:, :2] - (low + high) / 2) * scale + size / 2).T
    inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < HEIGHT))
    inside = inside[np.argsort(seen[inside, 2])]
    # Each pixel shows the point of the highest rank, which is the nearest.
    ranks = np.full((HEIGHT, width), -1, np.int32)
    np.maximum.at(
        ranks, (y[inside].astype(int), x[inside].astype(int)), np.arange(len(inside), dtype=np.int32)
    )
    ranks = np.asarray(ndimage.maximum_filter(ranks, 2 if len(inside) > 150_000 else 3), np.int32)
    if not len(inside):
        return Image.new("RGB", (width, HEIGHT), "white")
    shown = inside[ranks]
    depth = np.where(ranks < 0, seen[:, 2].min(), seen[shown, 2])
    # A pixel darkens where nearer ones surround it, which brings out edges.
    hidden = (ndimage.maximum_filter(depth, 3) - depth) * scale
    shade = 1 - 0.45 * np.tanh(hidden / 25)
    pixels = np.where(ranks[..., None] < 0, 255, colours[shown] * shade[..., None])
    return Image.fromarray(pixels.astype(np.uint8))
