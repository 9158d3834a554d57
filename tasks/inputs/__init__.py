"""The kinds of input. Each has its NumPy form in NAME.py and its C in NAME.c.j2."""

from .arrays import Input
from .picture import Picture
from .series import Series
from .sound import Sound

# Without --input, the first that suits the model.
INPUTS: dict[str, type[Input]] = {kind.kind: kind for kind in (Sound, Series, Picture, Input)}
