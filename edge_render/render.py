"""A picture or a turntable of a volume, with what it cost."""

import io
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from ..common.console import progress, track, warn
from ..common.errors import EdgesmithError
from ..common.files import refuse_overwrite, write_files
from .camera import Camera
from .choices import Api
from .device import DeviceInfo, open_device
from .mesh import mesh_bytes, mesh_format
from .raycast import RayCaster, protect_export
from .renderer import Renderer, check_picture
from .scene import Scene
from .surfaces import SurfaceRenderer

PICTURE_FORMATS = {".png": "PNG", ".gif": "GIF", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"}
MAX_TURNTABLE_PIXELS = 2**29
TURN_MS = 4000
TIMED_FRAMES, TIMED_MS = 5, 300  # timing stops at whichever comes first


@dataclass(frozen=True)
class Rendering:
    triangles: int
    frame_ms: float  # the median wall time to a finished frame
    stages_ms: dict[str, float]
    prepare_ms: float  # resampling, extraction and upload
    memory_bytes: int
    grid: tuple[int, int, int]
    levels: list[float]
    device: DeviceInfo
    files: list[Path]


def render_volume(
    scene: Scene,
    output: str | Path,
    *,
    size: tuple[int, int] = (512, 512),
    camera: Camera | None = None,
    grid: int | None = None,
    step: float = 1,
    turntable: int | None = None,
    mesh: str | Path | None = None,
    shader: str | Path | None = None,
    device: str | int | None = None,
    api: Api | str | None = None,
    force: bool = False,
) -> Rendering:
    """Write a picture, or `turntable` frames of one turn. `mesh` and `shader` export what was drawn."""
    camera = camera or Camera()
    output, mesh, shader = Path(output), Path(mesh) if mesh else None, Path(shader) if shader else None
    _check_request(scene, output, size, turntable, mesh, shader)
    if shader:
        protect_export(shader, force)
    with progress("Reading the volume"):
        volume = scene.load()
    gpu = open_device(device, api)
    check_picture(gpu, size)
    start = time.perf_counter()
    with progress("Preparing the scene"):
        renderer = scene.renderer(gpu, volume, grid, step)
    prepare_ms = (time.perf_counter() - start) * 1e3
    with renderer:
        if mesh and not renderer.triangles:
            raise EdgesmithError(
                "This grid smooths every level away, so there is no mesh.", "Use a finer --grid."
            )
        with progress("Drawing"):
            renderer.frame_ms(camera, size)  # drivers compile shaders on their first use
            stages_ms = renderer.stage_ms(camera, size)
        times, frames = (
            _turn(renderer, camera, size, turntable) if turntable else _still(renderer, camera, size)
        )
        memory_bytes = renderer.memory_bytes(size)
    with progress("Encoding"):  # once the device's memory is free, which may be the computer's too
        files: dict[Path, str | bytes] = {output: _encode(frames, output)}
        levels = []
        if isinstance(renderer, SurfaceRenderer):
            levels = [layer.level for layer in renderer.layers]
            for level, surface in zip(levels, renderer.meshes, strict=True):
                if not len(surface.faces):
                    warn(f"This grid smooths the level {level:g} away. Use a finer grid to see it.")
            if mesh:
                colours = [layer.rgba for layer in renderer.layers]
                files[mesh] = mesh_bytes(renderer.outward_meshes, colours, mesh_format(mesh))
        if isinstance(renderer, RayCaster) and shader:
            files |= {shader / name: content for name, content in renderer.export(camera, size).items()}
    for path in files:
        refuse_overwrite(path, scene.inputs)
    write_files(files)
    return Rendering(
        triangles=renderer.triangles,
        frame_ms=statistics.median(times),
        stages_ms=stages_ms,
        prepare_ms=prepare_ms,
        memory_bytes=memory_bytes,
        grid=volume.size_on_grid(grid),
        levels=levels,
        device=gpu.info,
        files=list(files),
    )


def _check_request(
    scene: Scene,
    output: Path,
    size: tuple[int, int],
    turntable: int | None,
    mesh: Path | None,
    shader: Path | None,
) -> None:
    kind = PICTURE_FORMATS.get(output.suffix.lower())
    if kind is None or (turntable and kind == "JPEG"):
        raise EdgesmithError(
            f"This cannot be written as {output.name}.", "End the name in .png, .gif or .webp."
        )
    most = MAX_TURNTABLE_PIXELS // max(1, size[0] * size[1])
    if turntable is not None and not 2 <= turntable <= most:
        raise EdgesmithError(
            f"A turntable of this size has 2 to {most} frames.", "Change --turntable or --size."
        )
    if mesh and not scene.levels:
        raise EdgesmithError("--mesh exports iso-surfaces, and none was asked for.", "Add --iso LEVEL.")
    if shader and scene.levels:
        raise EdgesmithError("--shader exports the ray caster, not surfaces.", "Leave out --iso.")
    if mesh:
        mesh_format(mesh)


def _still(
    renderer: Renderer, camera: Camera, size: tuple[int, int]
) -> tuple[list[float], list[Image.Image]]:
    times: list[float] = []
    while len(times) < TIMED_FRAMES and sum(times) < TIMED_MS:
        times.append(renderer.frame_ms(camera, size))
    return times, [Image.fromarray(renderer.last_picture())]


def _turn(
    renderer: Renderer, camera: Camera, size: tuple[int, int], count: int
) -> tuple[list[float], list[Image.Image]]:
    times, frames = [], []
    for index in track(range(count), "Turning", count):
        times.append(renderer.frame_ms(replace(camera, azimuth=camera.azimuth + 360 * index / count), size))
        frames.append(Image.fromarray(renderer.last_picture()))
    return times, frames


def _encode(frames: list[Image.Image], output: Path) -> bytes:
    animation = {"save_all": True, "append_images": frames[1:], "loop": 0}
    options = {**animation, "duration": max(20, TURN_MS // len(frames))} if len(frames) > 1 else {}
    content = io.BytesIO()
    frames[0].save(content, PICTURE_FORMATS[output.suffix.lower()], **options)
    return content.getvalue()
