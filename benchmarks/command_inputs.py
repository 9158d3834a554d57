"""Synthetic inputs for commands.py. Each function writes into one folder, at a given size."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

SEED = 41  # change it, and the sizes, after tuning on these inputs
CLASSES = 10
RULE = "-" * 40


def network(folder: Path, side: int, width: int, blocks: int) -> None:
    """Strided convolutions down to 8 pixels or fewer, then separable residual blocks."""
    from edgesmith.models.backend import keras

    layers = keras.layers
    keras.utils.set_random_seed(SEED)
    picture = keras.Input((side, side, 3))
    x = layers.Rescaling(1 / 255)(picture)
    for halvings in reversed(range(math.ceil(math.log2(side / 8)))):
        x = layers.Conv2D(width >> halvings, 3, strides=2, padding="same", activation="relu")(x)
    for _ in range(blocks):
        mixed = layers.DepthwiseConv2D(3, padding="same", activation="relu")(x)
        x = layers.Add()([x, layers.Conv2D(width, 1)(mixed)])
    scores = layers.Dense(CLASSES, activation="softmax")(layers.GlobalAveragePooling2D()(x))
    keras.Model(picture, scores).save(folder / "model.keras")


def pictures(folder: Path, count: int) -> None:
    random = np.random.default_rng(SEED)
    tints = random.integers(0, 128, (CLASSES, 3), np.uint8)
    for number in range(count):
        path = folder / "pictures" / str(number % CLASSES) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 128, (32, 32, 3), np.uint8) + tints[number % CLASSES]).save(path)


def recordings(folder: Path, count: int) -> None:
    """Clips of one second: a tone for each of four classes, in noise."""
    import soundfile

    random, time = np.random.default_rng(SEED), np.arange(16000) / 16000
    for number in range(count):
        path = folder / "recordings" / f"word{number % 4}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        tone = 0.2 * np.sin(2 * np.pi * 400 * (1 + number % 4) * time)
        soundfile.write(path, tone + random.normal(0, 0.05, len(time)), 16000)


def sensor_logs(folder: Path, readings: int) -> None:
    """Thirty logs of three axes, in three classes that shake at different rates."""
    random, steps = np.random.default_rng(SEED), np.arange(readings // 30)[:, None]
    for number in range(30):
        path = folder / "logs" / f"state{number % 3}" / f"{number}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = np.sin(0.2 * (1 + number % 3) * steps) + random.normal(0, 0.2, (len(steps), 3))
        np.savetxt(path, values, "%.4f", ",", header="x,y,z", comments="")


def results(count: int) -> bytes:
    """As an eIQ example prints them."""
    blocks = (
        f"\r\nData for inference are ready\r\n{RULE}\r\n     Inference time: {60000 + n * 7919 % 5000} us\r\n"
        f"     Detected: class {n * 31 % 10} ({60 + n % 40}%)\r\n{RULE}\r\n"
        for n in range(count)
    )
    return "".join(blocks).encode()


def log(folder: Path, megabytes: int) -> None:
    block = results(5900)
    with (folder / "board.log").open("wb") as file:
        file.writelines([block] * round(megabytes * 1e6 / len(block)))


def scan(folder: Path, points: int) -> None:
    """Generated sites side by side, at survey coordinates."""
    from edgesmith.site_scan.clouds.files import write_chunks
    from edgesmith.site_scan.clouds.source import Destination
    from scan_speed import sites

    write_chunks(Destination(folder / "sites.laz", points), sites(points, SEED))


def site(folder: Path, houses: int, degrees: float) -> None:
    """Houses at uneven distances, with a third of their elements not yet built."""
    from edgesmith.site_scan.clouds.files import write_cloud
    from edgesmith.site_scan.progress.design.reading import read_design
    from edgesmith.site_scan.progress.example import house
    from edgesmith.site_scan.progress.simulation.authoring import author_ifc
    from edgesmith.site_scan.progress.simulation.surveys import simulate_survey
    from edgesmith.site_scan.scenes.scanner import Scanner

    random = np.random.default_rng(SEED)
    pieces = []
    for number in range(houses):
        x, y = np.multiply(divmod(number, 3), (20, 15)) + random.uniform(0, 4, 2)
        for piece in house():
            box, *openings = (np.add([piece.box, *piece.openings], (x, x, y, y, 0, 0))).tolist()
            name = f"{piece.name}, house {number}"
            pieces.append(replace(piece, name=name, box=tuple(box), openings=tuple(map(tuple, openings))))
    (folder / "design.ifc").write_text(author_ifc(pieces).to_string(), encoding="utf-8")
    design = read_design([folder / "design.ifc"])
    meshes = [mesh.moved(design.origin) for mesh in design.meshes]
    removed = set(random.permutation(len(meshes))[: len(meshes) // 3].tolist())
    standing = [mesh for number, mesh in enumerate(meshes) if number not in removed]
    survey = simulate_survey(meshes, standing, random, scanner=Scanner(step=degrees))
    write_cloud(folder / "scan.laz", survey.points)
    print(f"{folder.name} site: {len(meshes):,} elements, {len(survey.points):,} points", flush=True)


def volume(folder: Path, side: int) -> None:
    """A gyroid that fades towards the edges."""
    z, y, x = np.meshgrid(*[np.linspace(-9, 9, side, dtype=np.float32)] * 3, indexing="ij", sparse=True)
    waves = np.sin(x + SEED) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)
    fade = (1 - (x * x + y * y + z * z) / 81).clip(0)
    np.save(folder / "volume.npy", (170 * fade * waves.clip(0)).astype(np.uint8))


def timings(folder: Path, rows: int) -> None:
    random = np.random.default_rng(SEED)
    a, b, c, d = settings = random.integers(1, 33, (4, rows))
    ms = (5 + a * b / c + 20 * (d % 4 > 0)) * random.lognormal(0, 0.02, rows)
    np.savetxt(folder / "times.csv", np.vstack([settings, ms]).T, "%g", ",", header="a,b,c,d,ms", comments="")
