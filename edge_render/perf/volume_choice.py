"""The volume that a renderer's predictor is asked about."""

from dataclasses import fields, replace
from pathlib import Path

from ...common.console import progress
from ...common.errors import EdgesmithError
from ..scene import Scene
from ..volume import Volume
from .looks import grid_ladder
from .predictor import Predictor
from .profiles import SurfaceRung, profile_of

OF_THE_FILE = ("spacing", "dataset", "frame", "shape", "dtype")


def chosen_scene(predictor: Predictor, volume: str | Path | Scene | None) -> Scene:
    """The learnt scene, with whatever `volume` states in its place."""
    learnt = predictor.scene
    if predictor.is_for_device:
        learnt = replace(learnt, volume="", **dict.fromkeys(OF_THE_FILE))
    given = volume if isinstance(volume, Scene) else Scene(volume or "")
    changes = {
        item.name: value for item in fields(given) if (value := getattr(given, item.name)) != item.default
    }
    if bool(given.levels) > bool(learnt.levels) or given.shade > learnt.shade or given.mip > learnt.mip:
        option = "--iso" if given.levels else "--mip" if given.mip else "--shade"
        raise EdgesmithError(f"This predictor was learnt without {option}.", f"Learn one with {option}.")
    scene = replace(learnt, **({"colours": (), "opacities": ()} if given.levels else {}) | changes)
    if not predictor.is_for_device and replace(scene, volume=learnt.volume) != learnt:
        raise EdgesmithError(
            "This predictor was learnt for one volume and its look.",
            "Learn one for the device: edgesmith perf learn -o P",
        )
    if not scene.volume:
        raise EdgesmithError("This predictor is for a device, and for any volume.", "Name one with --volume.")
    return scene


def with_volume(predictor: Predictor, scene: Scene) -> tuple[Predictor, Volume]:
    """A device's predictor, as one for this volume."""
    assert predictor.frames is not None and predictor.rendering is not None
    facts = predictor.rendering
    with progress("Reading the volume"):
        volume = scene.load()
        finest = min(max(volume.size), facts["grid"] or facts["largest_grid"], facts["largest_grid"])
        profile = profile_of(scene, volume, grid_ladder(finest))
        while isinstance(last := profile[-1], SurfaceRung) and sum(last.triangles) > facts["most_triangles"]:
            finest = int(0.95 * finest * (facts["most_triangles"] / sum(last.triangles)) ** 0.5)
            profile = profile_of(scene, volume, grid_ladder(finest))
    return replace(predictor, frames=replace(predictor.frames, profile=profile)), volume
