"""render and view, and the options for a scene, which perf shares."""

import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ..common.errors import EdgesmithError
from . import options
from .option_groups import Group, with_groups
from .output import report

if TYPE_CHECKING:
    from ..edge_render.camera import Camera
    from ..edge_render.scene import Scene

app = typer.Typer()

NUMBER = r"q?[-+]?[\d.]+(e[-+]?\d+)?%?"
LIST_OPTIONS = {"--iso": NUMBER, "--opacity": NUMBER, "--colour": r"#?\w+", "--color": r"#?\w+"}

Volume = Annotated[Path, typer.Argument(metavar="VOLUME", help="NIfTI, NRRD, MetaImage, .dat, .npy or HDF5.")]
Size = Annotated[str, typer.Option(metavar="WxH", help="The picture, in pixels.")]
Grid = Annotated[int | None, typer.Option(help="Resample to this many voxels along the longest axis.")]
Step = Annotated[float, typer.Option(help="Ray casting: the distance between samples, in voxels.")]
Zoom = Annotated[float, typer.Option(help="1 fits the whole volume from any side.")]
Orthographic = Annotated[bool, typer.Option("--orthographic", help="Parallel rays, in place of perspective.")]
Device = Annotated[
    str | None, typer.Option(help="A GPU's number, or part of its name. Default: the first GPU.")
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
    background: Annotated[str, typer.Option(help="A name or #rrggbb.")] = "black",
    spacing: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Voxel spacing, in place of the file's.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="The dataset within an HDF5 file.")] = None,
) -> Callable[[Path], "Scene"]:
    def scene_of(volume: Path) -> "Scene":
        from ..edge_render.scene import Scene

        try:
            steps = tuple(float(step) for step in re.split("[,x]", spacing)) if spacing else None
        except ValueError as error:
            raise EdgesmithError(f"{spacing!r} is not a spacing.", "Write it as 1,1,2.5.") from error
        styles = tuple(iso or ()), tuple(colour or ()), tuple(opacity or ())
        return Scene(volume, *styles, transfer, shade, background, steps, dataset)

    return scene_of


def _camera(
    azimuth: Annotated[float, typer.Option(help="Degrees about the z axis.")] = 30,
    elevation: Annotated[float, typer.Option(help="Degrees above the horizon.")] = 20,
    zoom: Zoom = 1,
    orthographic: Orthographic = False,
) -> "Camera":
    from ..edge_render.camera import Camera

    return Camera(azimuth, elevation, zoom, orthographic)


Look = Annotated[Callable[[Path], "Scene"], Group(_look)]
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
) -> None:
    """Orbit a volume in a window: drag to turn, scroll to zoom, P for the projection, Q to quit."""
    from ..edge_render.viewer import view_volume

    view_volume(scene_of(volume), size=parse_size(size), camera=camera, grid=grid, step=step, device=device)
