"""Accuracy and IoU of point-cloud models on generated scenes that no shipped model was trained on.

    python benchmarks/pointnet_accuracy.py [MODEL ...] [--slices 1000] [--meshes DIR]

DIR holds the Gazebo models house_1, dumpster, cinder_block, pallet, construction_cone, jersey_barrier and
fire_truck, and the five links of PWRI's ZX120 excavator. They replace the procedural shapes of their classes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from edgesmith.cli.output import print_table
from edgesmith.models.pointnet.segmenter import Segmenter
from edgesmith.site_scan.scenes.generator import generate_scenes
from edgesmith.site_scan.scenes.meshes import read_triangles
from edgesmith.site_scan.scenes.shapes import Shape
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["zoo:pointnet"])
    parser.add_argument("--slices", type=int, default=1000)
    parser.add_argument("--meshes", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tests = {"surface": ("surface", None), "scanner": ("scanner", None)}
        if options.meshes:
            tests["scanner, real meshes"] = (
                "scanner",
                arrange_meshes(options.meshes, Path(scratch) / "meshes"),
            )
        for title, (sampling, meshes) in tests.items():
            path = Path(scratch) / "test.h5"
            made = generate_scenes(path, options.slices, seed=TEST_SEED, sampling=sampling, meshes=meshes)
            rows = []
            for model in options.models:
                segmenter = Segmenter(model)
                reader = SceneReader(names=segmenter.names)
                scores = score_scenes(segmenter, reader.scenes([path]), reader.names)
                figures = [scores.accuracy, scores.mean_iou, *scores.iou.values()]
                rows.append([model, *(f"{100 * figure:.1f}" for figure in figures)])
            columns = ["model", *(f">{name}" for name in ("accuracy", "mean IoU", *made.classes))]
            print_table(columns, rows, f"{title}: {made.scenes} scenes")


if __name__ == "__main__":
    main()
