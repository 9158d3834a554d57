"""Pictures as 8-bit RGB, and the one rule that fits them to a model's input.

The rule uses integers only, so that the generated `model_set_image()` gives the same bytes:
crop, stretch or letterbox to the input's aspect ratio, then average the box of pixels under each new pixel.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from .errors import EdgesmithError

PICTURE_SUFFIXES = frozenset(
    [".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"]
)
MAX_PIXELS = 150_000_000
GREY_WEIGHTS = (19595, 38470, 7471)  # ITU-R BT.601, in 65536ths
BORDER_GREY = 114  # of a letterbox, as YOLO models are trained
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TILE_WIDTH, _TILE_LENGTH = 322, 323


def read_picture(source: Path | IO[bytes], name: str | None = None) -> np.ndarray:
    """uint8 RGB [height, width, 3], upright, with white behind what is transparent."""
    name = name or str(source)
    with opened_picture(source, name) as picture:
        return _as_rgb(picture, name)


@contextmanager
def opened_picture(source: Path | IO[bytes], name: str) -> Iterator[Image.Image]:
    """Upright. Pillow's complaints while it is open become one message."""
    too_large = EdgesmithError(f"{name} has more than {MAX_PIXELS:,} pixels.", "Scale the picture down.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large pictures and odd EXIF blocks
            with Image.open(source, formats=_FORMATS) as picture:
                tags = getattr(picture, "tag_v2", {})  # a TIFF's tiles may be larger than its picture
                tile_pixels = int(tags.get(_TILE_WIDTH, 0)) * int(tags.get(_TILE_LENGTH, 0))
                if max(picture.width * picture.height, tile_pixels) > MAX_PIXELS:
                    raise too_large
                ImageOps.exif_transpose(picture, in_place=True)
                yield picture
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (OSError, SyntaxError, ValueError, TypeError, EOFError) as error:
        raise EdgesmithError(
            f"{name} is not a picture, or is damaged.", "Give a PNG, JPEG, BMP, GIF, TIFF, WebP or PPM file."
        ) from error


def _as_rgb(picture: Image.Image, name: str) -> np.ndarray:
    if picture.mode == "F":
        raise EdgesmithError(f"{name} has floating-point pixels.", "Save it with 8 or 16 bits a channel.")
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to 255
        grey = np.clip(np.asarray(picture), 0, 65535) >> 8
        picture = Image.fromarray(grey.astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def filled_part(
    frame_width: int, frame_height: int, width: int, height: int, fit: str
) -> tuple[int, int, int, int]:
    """The left, top, width and height of what a picture fills of the input."""
    if fit != "letterbox":
        return 0, 0, width, height
    used_width = max(1, min(width, (frame_width * height + frame_height // 2) // frame_height))
    used_height = max(1, min(height, (frame_height * width + frame_width // 2) // frame_width))
    return (width - used_width) // 2, (height - used_height) // 2, used_width, used_height


def fit_picture(
    pixels: np.ndarray, height: int, width: int, channels: int = 3, fit: str = "crop"
) -> np.ndarray:
    """uint8 [..., rows, columns, 1 or 3] as [..., height, width, channels]."""
    rows, columns = pixels.shape[-3:-1]
    if (rows, columns) != (height, width):
        if fit == "crop":
            kept_rows = max(1, min(rows, columns * height // width))
            kept_columns = max(1, min(columns, rows * width // height))
            top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
            pixels = pixels[..., top : top + kept_rows, left : left + kept_columns, :]
        left, top, used_width, used_height = filled_part(columns, rows, width, height, fit)
        resized = _average_boxes(pixels, used_height, used_width)
        pixels = np.full((*pixels.shape[:-3], height, width, pixels.shape[-1]), BORDER_GREY, np.uint8)
        pixels[..., top : top + used_height, left : left + used_width, :] = resized
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return np.repeat(pixels, 3, axis=-1)
    grey = (pixels @ np.array(GREY_WEIGHTS, np.uint32) + 32768) >> 16
    return grey[..., None].astype(np.uint8)


def _average_boxes(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    row_edges = np.arange(height + 1) * pixels.shape[-3] // height
    column_edges = np.arange(width + 1) * pixels.shape[-2] // width
    # A box is at least one pixel, so enlarging repeats pixels.
    heights, widths = np.maximum(np.diff(row_edges), 1), np.maximum(np.diff(column_edges), 1)
    bands = [
        pixels[..., top : top + count, :, :].sum(axis=-3, dtype=np.uint32)
        for top, count in zip(row_edges[:-1], heights, strict=True)
    ]
    sums = np.add.reduceat(np.stack(bands, axis=-3), column_edges[:-1], axis=-2, dtype=np.int64)
    areas = np.outer(heights, widths)[..., None]
    return ((sums + areas // 2) // areas).astype(np.uint8)
