"""Make zoo:demo and the demo's sample pictures, from shapes that this script draws.

uv run python scripts/make_demo_model.py
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.common.zoo import ZOO
from edgesmith.convert.conversion import convert_model
from edgesmith.host_tools.demo import SAMPLES
from PIL import Image, ImageDraw

SIZE = 32
DRAWN_SIZE = 96  # then scaled down, for smooth edges
SAMPLES_A_CLASS = 2
# Each outline, as the distances of its corners from the centre, at even angles.
SHAPES = {
    "circle": [0.9] * 40,
    "square": [1.05] * 4,
    "star": [1.15, 0.45] * 5,
    "triangle": [1.15] * 3,
}


def draw(shape: str, random: np.random.Generator, size: int = SIZE) -> np.ndarray:
    dark, light = random.integers(0, 110, 3), random.integers(145, 256, 3)
    paper, ink = (dark, light) if random.random() < 0.5 else (light, dark)
    radii = np.array(SHAPES[shape]) * random.uniform(0.26, 0.4) * DRAWN_SIZE
    angles = random.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    centre = random.uniform(0.42, 0.58, 2) * DRAWN_SIZE
    corners = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    picture = Image.new("RGB", (DRAWN_SIZE, DRAWN_SIZE), tuple(paper.tolist()))
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), fill=tuple(ink.tolist()))
    return np.asarray(picture.reduce(DRAWN_SIZE // size))


def noisy_set(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    classes = np.arange(count) % len(SHAPES)
    pixels = np.stack([draw(list(SHAPES)[number], random) for number in classes])
    noise = random.normal(size=pixels.shape) * random.uniform(0, 12, (count, 1, 1, 1))
    return (np.clip(pixels + noise, 0, 255) / 127.5 - 1).astype(np.float32), classes


def network() -> keras.Model:
    layers: list[keras.Layer] = []
    for number, filters in enumerate((12, 24, 32), 1):
        layers += [
            keras.layers.Conv2D(filters, 3, strides=2, padding="same", use_bias=False, name=f"conv{number}"),
            keras.layers.BatchNormalization(momentum=0.9, name=f"conv{number}_norm"),
            keras.layers.ReLU(name=f"conv{number}_relu"),
        ]
    layers += [
        keras.layers.GlobalAveragePooling2D(name="average"),
        keras.layers.Dense(len(SHAPES), name="scores"),
        keras.layers.Softmax(name="softmax"),
    ]
    return keras.Sequential([keras.Input((SIZE, SIZE, 3)), *layers], name="demo")


def main() -> None:
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    x, y = noisy_set(12_000, random)
    epochs, batch_size = 8, 64
    schedule = keras.optimizers.schedules.CosineDecay(0.02, epochs * len(x) // batch_size)
    model = network()
    model.compile(keras.optimizers.Adam(schedule), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size, epochs, verbose=2)

    with tempfile.TemporaryDirectory() as folder:
        held_out = Path(folder) / "held_out.npz"
        np.savez(held_out, **dict(zip("xy", noisy_set(2000, random), strict=True)))
        preprocessing = Preprocessing((127.5,), (127.5,))
        print(convert_model(model, ZOO / "demo.tflite", x[:500], held_out, preprocessing, list(SHAPES)))

    for shape in SHAPES:
        (SAMPLES / shape).mkdir(parents=True, exist_ok=True)
        for number in range(SAMPLES_A_CLASS):
            Image.fromarray(draw(shape, random, DRAWN_SIZE)).save(SAMPLES / shape / f"{number}.png")


if __name__ == "__main__":
    main()
