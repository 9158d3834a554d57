"""Small picture sets that a network can learn, and a network small enough to test with."""

import numpy as np
from edgesmith.models.rcnx.presets import Architecture, Level
from PIL import Image

COLOURS = {"blue": (40, 60, 220), "green": (40, 200, 60), "red": (220, 50, 40)}

TINY = Architecture(
    levels=(Level(8, 8, 8, cardinality=2, capsule_types=2, stride=2, grid=2),),
    capsule_size=4,
    head_size=4,
    rounds=2,
)


def write_class_folders(folder, count=24, colours=COLOURS):
    """A coloured square on noise, in pictures of mixed sizes."""
    random = np.random.default_rng(0)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            rows, columns = random.integers(24, 48, 2)
            pixels = random.integers(0, 256, (rows, columns, 3), np.uint8)
            pixels[rows // 4 : -rows // 4, columns // 4 : -columns // 4] = colour
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder
