"""Colours as users name them."""

from PIL import ImageColor

from ..common.errors import EdgesmithError

Colour = tuple[float, float, float]


def parse_colour(text: str) -> Colour:
    try:
        red, green, blue = ImageColor.getrgb("".join(text.split()))[:3]
    except ValueError as error:
        raise EdgesmithError(f"{text!r} is not a colour.", "Use a name, such as teal, or #rrggbb.") from error
    return red / 255, green / 255, blue / 255
