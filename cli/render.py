"""render and view, and the options for a scene, which perf shares."""

import math
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ..common.errors import EdgesmithError
from ..edge_render.choices import Api
from . import options
from .option_groups import Group, with_groups
from .output import report

if TYPE_CHECKING:
    from ..edge_render.camera import Camera
    from ..edge_render.scene import Scene

app = typer.Typer()

NUMBER = r"q?[-+]?[\d.]+(e[-+]?\d+)?%?"
LIST_OPTIONS = {"--iso": NUMBER, "--opacity": NUMBER, "--colour": r"#?\w+", "--color": r"#?\w+"}
AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1), "-x": (-1, 0, 0), "-y": (0, -1, 0), "-z": (0, 0, -1)}

Volume = Annotated[
    Path,
    typer.Argument(
        metavar="VOLUME",
        help="DICOM or TIFF (file, folder or zip), NIfTI, NRRD, MetaImage, .vti, .vtk, raw, .npy or HDF5.",
    ),
]
Size = Annotated[str, typer.Option(metavar="WxH", help="The picture, in pixels.")]
Grid = Annotated[int | None, typer.Option(help="Resample to this many voxels along the longest axis.")]
Step = Annotated[float, typer.Option(help="Ray casting: the distance between samples, in voxels.")]
Zoom = Annotated[float, typer.Option(help="1 fits the whole volume from any side.")]
Orthographic = Annotated[bool, typer.Option("--orthographic", help="Parallel rays, in place of perspective.")]
Device = Annotated[
    str | None, typer.Option(help="A GPU's number, or part of its name. Default: the first GPU.")
]
ApiChoice = Annotated[
    Api | None, typer.Option("--api", help="OpenGL or OpenGL ES. Default: the one that reaches a GPU.")
]


class ListsCommand(TyperCommand):
    """Lets one option take several values: --iso 80 180, or --iso 80,180."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = None
        for word in args:
            values = word.split(",")
            if option and all(re.fullmatch(LIST_OPTIONS[option], value) for value in values):
                spread = spread[:-1] if spread[-1] == option else spread
                spread += [part for value in values for part in (option, value)]
            else:
                option = word if word in LIST_OPTIONS else None
                spread.append(word)
        return super().parse_args(ctx, spread)


def parse_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"\s*(\d{1,9})\s*(?:[x×]\s*(\d{1,9}))?\s*", text.lower())
    if not sides:
        raise EdgesmithError(f"{text!r} is not a size.", "Write it as 800x600.")
    return int(sides[1]), int(sides[2] or sides[1])


def _numbers(text: str, name: str, example: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(word) for word in re.split(r"\s*[,x×;]\s*|\s+", text.strip().lower()))
    except ValueError:
        numbers = ()
    if len(numbers) != len(re.split("[,x]", example)) or not all(map(math.isfinite, numbers)):
        raise EdgesmithError(f"{text!r} is not a {name}.", f"Write it as {example}.")
    return numbers


def _plane(text: str) -> tuple[float, float, float, float]:
    direction, _, place = text.strip().lower().replace("=", ":").partition(":")
    try:
        x, y, z = AXES.get(direction.strip().lstrip("+")) or map(float, direction.split(","))
        return x, y, z, float(place.removesuffix("%") or 0.5) / (100 if "%" in place else 1)
    except ValueError as error:
        raise EdgesmithError(f"{text!r} is not a plane.", "Write it as z, -y:0.3 or 1,1,0:0.5.") from error


def _look(
    iso: Annotated[
        list[str] | None,
        typer.Option(
            metavar="V ...", help="Draw surfaces at these values or quantiles (90%), instead of ray casting."
        ),
    ] = None,
    colour: Annotated[
        list[str] | None,
        typer.Option("--colour", "--color", metavar="C ...", help="A name or #rrggbb for each level."),
    ] = None,
    opacity: Annotated[
        list[float] | None, typer.Option(metavar="A ...", help="0 to 1, for each level.")
    ] = None,
    transfer: Annotated[
        str | None,
        typer.Option(help="Ray casting: warm (default), grey, xray, or a table of value, colour, opacity."),
    ] = None,
    shade: Annotated[
        bool, typer.Option("--shade", help="Ray casting: light the volume by its gradient.")
    ] = False,
    mip: Annotated[
        bool, typer.Option("--mip", help="Ray casting: show each ray's highest value, in grey by default.")
    ] = False,
    window: Annotated[
        float | None,
        typer.Option(help="Ray casting: the width of the values that the transfer function spans."),
    ] = None,
    level: Annotated[float | None, typer.Option(help="Ray casting: the middle of those values.")] = None,
    background: Annotated[str, typer.Option(help="A name or #rrggbb.")] = "black",
    spacing: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Voxel spacing, in place of the file's.")
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(help="An array of an HDF5 or VTK file, or a DICOM series by number or description."),
    ] = None,
    frame: Annotated[int | None, typer.Option(min=0, help="One time step of a 4-D file, from 0.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="XxYxZ", help="Raw voxels: their number along each axis.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="Raw voxels: uint8, int16, float32 and so on; >int16 is big-endian.")
    ] = None,
) -> Callable[[Path | str], "Scene"]:
    def scene_of(volume: Path | str) -> "Scene":
        from ..edge_render.scene import Scene

        return Scene(
            volume,
            levels=tuple(iso or ()),
            colours=tuple(colour or ()),
            opacities=tuple(opacity or ()),
            transfer=transfer,
            shade=shade,
            background=background,
            spacing=_numbers(spacing, "spacing", "1,1,2.5") if spacing else None,
            dataset=dataset,
            mip=mip,
            window=window,
            level=level,
            frame=frame,
            shape=tuple(map(int, _numbers(shape, "shape", "256x256x128"))) if shape else None,
            dtype=dtype,
        )

    return scene_of


def _camera(
    azimuth: Annotated[float, typer.Option(help="Degrees about the z axis.")] = 30,
    elevation: Annotated[float, typer.Option(help="Degrees above the horizon.")] = 20,
    zoom: Zoom = 1,
    orthographic: Orthographic = False,
    pan: Annotated[
        str, typer.Option(metavar="X,Y", help="Look this far right and up, in radii of the volume.")
    ] = "0,0",
    clip: Annotated[
        str | None,
        typer.Option(
            metavar="SIDE[:KEPT]",
            help="Cut away a side (z, -y, or 1,1,0), and keep this share: 0.5 by default.",
        ),
    ] = None,
) -> "Camera":
    from ..edge_render.camera import Camera

    right, up = _numbers(pan, "pan", "0.2,-0.1")
    return Camera(azimuth, elevation, zoom, orthographic, (right, up), _plane(clip) if clip else None)


Look = Annotated[Callable[[Path | str], "Scene"], Group(_look)]
Viewpoint = Annotated["Camera", Group(_camera)]


@app.command(cls=ListsCommand)
@with_groups
def render(
    volume: Volume,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .gif, .webp or .jpg.")],
    scene_of: Look,
    camera: Viewpoint,
    size: Size = "512x512",
    grid: Grid = None,
    step: Step = 1,
    turntable: Annotated[int | None, typer.Option(metavar="N", help="Animate one turn in N frames.")] = None,
    mesh: Annotated[Path | None, typer.Option(help="Export the surfaces: .ply, .obj, .stl or .glb.")] = None,
    shader: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Export the ray caster for OpenGL ES.")
    ] = None,
    device: Device = None,
    api: ApiChoice = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Draw a volume by ray casting, or as transparent iso-surfaces, and time the frame."""
    from ..edge_render.render import render_volume

    result = render_volume(
        scene_of(volume),
        output,
        size=parse_size(size),
        camera=camera,
        grid=grid,
        step=step,
        turntable=turntable,
        mesh=mesh,
        shader=shader,
        device=device,
        api=api,
        force=force,
    )

    def show() -> None:
        levels = ", ".join(f"{level:g}" for level in result.levels)
        drawn = f"{result.triangles:,} triangles at {levels}" if levels else "ray casting"
        stages = ", ".join(f"{name} {ms:.1f}" for name, ms in result.stages_ms.items())
        print(f"device  {result.device}")
        print(f"scene   {' x '.join(map(str, result.grid))} voxels, {drawn}")
        print(f"setup   {result.prepare_ms:.0f} ms, {result.memory_bytes / 2**20:.1f} MiB on the device")
        print(f"frame   {result.frame_ms:.1f} ms (by stage: {stages or 'none'})")
        print(f"wrote   {', '.join(map(str, result.files))}")

    report(asdict(result), as_json, show)


@app.command(cls=ListsCommand)
@with_groups
def view(
    volume: Volume,
    scene_of: Look,
    camera: Viewpoint,
    size: Size = "512x512",
    grid: Grid = None,
    step: Step = 1,
    device: Device = None,
    api: ApiChoice = None,
) -> None:
    """Orbit a volume in a window.

    Drag to turn, Shift-drag to pan, scroll to zoom, and right-drag for window and level. C cuts the
    volume open, and comma and full stop move the cut. M switches to maximum intensity, P changes the
    projection, R starts afresh and Q quits.
    """
    from ..edge_render.viewer import view_volume

    view_volume(
        scene_of(volume), size=parse_size(size), camera=camera, grid=grid, step=step, device=device, api=api
    )
