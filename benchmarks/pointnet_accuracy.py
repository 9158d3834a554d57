"""Accuracy and IoU of point-cloud models on generated scenes that no shipped model was trained on.

    python benchmarks/pointnet_accuracy.py [MODEL ...] [--slices 1000] [--meshes DIR] [--towns LAS ...]

A MODEL that ends in .tflite runs as compiled C. The towns are airborne tiles with ASPRS classes.
DIR holds the Gazebo models house_1, dumpster, cinder_block, pallet, construction_cone, jersey_barrier and
fire_truck, and the five links of PWRI's ZX120 excavator. They replace the procedural shapes of their classes.
"""

import argparse
import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from edgesmith.cli.output import print_table
from edgesmith.host_tools.running_model import running_model
from edgesmith.models.pointnet.segmenter import Segmenter
from edgesmith.site_scan.clouds.files import read_cloud
from edgesmith.site_scan.scenes.generator import generate_scenes
from edgesmith.site_scan.scenes.meshes import read_triangles
from edgesmith.site_scan.scenes.shapes import BUILDING, CLUTTER, GROUND, ROOF, SCAFFOLD, Shape
from edgesmith.site_scan.segmentation.labelling import label_points
from edgesmith.site_scan.segmentation.scores import score_scenes
from edgesmith.site_scan.segmentation.training_data import SceneReader
from scipy.spatial.transform import Rotation

TEST_SEED = 900_001


def excavator(source: Path, boom_pitch: float, arm_pitch: float) -> np.ndarray:
    def link(name: str) -> np.ndarray:
        return read_triangles(source / f"zx120-{name}.dae").reshape(-1, 3)

    parts = [link("crawler"), link("body") + np.array([0, 0, 0.9])]
    joint = np.array([0.1, 0, 1.5])
    for name, pitch in (("boom", boom_pitch), ("arm", arm_pitch), ("bucket", arm_pitch)):
        turned = Rotation.from_euler("y", pitch).apply(link(name))
        parts.append(turned + joint)
        joint = joint + 0.97 * turned[np.linalg.norm(turned, axis=1).argmax()] * np.array([1, 0, 1])
    return np.concatenate(parts).reshape(-1, 3, 3)


def house(source: Path) -> dict[str, np.ndarray]:
    """The file is one mesh, so what slopes above head height is taken for its roof."""
    triangles = read_triangles(source / "house_1.dae") * 1.5
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    upright = np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1)
    is_roof = (upright > 0.3) & (upright < 0.99) & (triangles[:, :, 2].min(axis=1) > 2.5)
    return {"building/house/building": triangles[~is_roof], "building/house/roof": triangles[is_roof]}


def arrange_meshes(source: Path, folder: Path) -> Path:
    pallet = read_triangles(source / "pallet.dae") * 0.1
    block = Shape.of(read_triangles(source / "cinder_block.dae"), 0)
    places = [(x, y, z) for x in (-0.22, 0.22) for y in np.arange(-0.5, 0.6, 0.2) for z in np.arange(5) * 0.2]
    elements = house(source) | {
        "excavator/low": excavator(source, 0.0, -0.2),
        "excavator/reaching": excavator(source, -0.3, -0.9),
        "container/dumpster": read_triangles(source / "dumpster.dae") * 1.5,
        "brick/blocks": np.concatenate([pallet, *(block.placed(place).triangles for place in places)]),
        "clutter/cone": read_triangles(source / "construction_cone.dae") * 10,
        "clutter/barrier": read_triangles(source / "jersey_barrier.dae"),
        "clutter/pallet": pallet,
        "clutter/fire_truck": read_triangles(source / "fire_truck.obj") * 0.1,
    }
    for name, triangles in elements.items():
        path = folder / f"{name}.stl"
        path.parent.mkdir(parents=True, exist_ok=True)
        trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False).export(path)
    return folder


def opened(model: str, stack: ExitStack) -> Segmenter:
    return Segmenter(stack.enter_context(running_model(model)) if model.endswith(".tflite") else model)


def score_towns(segmenters: dict[str, Segmenter], tiles: list[Path]) -> None:
    """`building` and `roof` count as the survey's building, and `clutter` as its vegetation."""
    rows = []
    for tile, (model, segmenter) in itertools.product(tiles, segmenters.items()):
        cloud = read_cloud(tile)
        classes, codes = label_points(cloud.points, segmenter, 1).classes, cloud.fields["classification"]
        is_site_object = (classes >= SCAFFOLD) & (classes != CLUTTER)
        shares = [np.mean(classes[codes == 6] >= SCAFFOLD), np.mean(is_site_object)]
        known = np.isin(codes, (2, 3, 4, 5, 6))
        for ours, theirs in (([GROUND], [2]), ([BUILDING, ROOF], [6]), ([CLUTTER], [3, 4, 5])):
            found, true = np.isin(classes[known], ours), np.isin(codes[known], theirs)
            shares.append((found & true).sum() / max(1, (found | true).sum()))
        rows.append([tile.name, model, int(np.sum(codes == 6)), *(f"{100 * share:.1f}" for share in shares)])
    figures = ("building points", "called temporary", "site objects", "ground IoU", "building", "vegetation")
    print_table(["tile", "model", *(f">{name}" for name in figures)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["zoo:pointnet"])
    parser.add_argument("--slices", type=int, default=1000)
    parser.add_argument("--meshes", type=Path)
    parser.add_argument("--towns", type=Path, nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        segmenters = {model: opened(model, stack) for model in options.models}
        if options.towns:
            return score_towns(segmenters, options.towns)
        tests: dict[str, dict[str, Any]] = {"sites": {}, "buildings": {"kind": "building"}}
        if options.meshes:
            tests["sites, real meshes"] = {"meshes": arrange_meshes(options.meshes, Path(scratch) / "meshes")}
        for title, scenes in tests.items():
            path = Path(scratch) / "test.h5"
            made = generate_scenes(path, options.slices, seed=TEST_SEED, **scenes)
            rows = []
            for model, segmenter in segmenters.items():
                reader = SceneReader(names=segmenter.names)
                scores = score_scenes(segmenter, reader.scenes([path]), reader.names, workers=1)
                figures = [scores.accuracy, scores.mean_iou, *scores.iou.values()]
                rows.append([model, *(f"{100 * figure:.1f}" for figure in figures)])
            columns = ["model", *(f">{name}" for name in ("accuracy", "mean IoU", *made.classes))]
            print_table(columns, rows, f"{title}: {made.scenes} scenes")


if __name__ == "__main__":
    main()
