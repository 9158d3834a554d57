"""perf learn, perf predict and perf size."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.errors import EdgesmithError
from ..edge_render.perf.choices import Loss, Model, Strategy
from . import options, render
from .option_groups import with_groups
from .output import print_table, report

if TYPE_CHECKING:
    from ..edge_render.scene import Scene

app = typer.Typer()
perf = typer.Typer(
    help="Learn what settings cost in time, and choose them for a frame rate.", no_args_is_help=True
)
app.add_typer(perf, name="perf")

SHOWN_ROWS = 40

Predictor = Annotated[Path, typer.Argument(metavar="P", help="A predictor from perf learn.")]
MaxZoom = Annotated[
    float | None,
    typer.Option(help="Volume: the greatest zoom. Default: until a part of it fills the screen."),
]
Volume = Annotated[
    Path | None,
    typer.Option(help="The volume to draw, for a device's predictor. Else where the learnt one is."),
]


def _scene(scene_of: Callable[[Path | str], "Scene"], volume: Path | None) -> "Scene | None":
    from ..edge_render.scene import Scene

    scene = scene_of(volume or "")
    return None if scene == Scene() else scene


def _pairs(words: list[str] | None, example: str) -> dict[str, str]:
    if wrong := [word for word in words or () if "=" not in word]:
        raise EdgesmithError(f"{wrong[0]!r} names no value.", f"Write it as {example}.")
    return {name.strip(): value.strip() for name, _, value in (word.partition("=") for word in words or ())}


def _show_device(device: dict[str, Any] | None) -> None:
    if device:
        flag = " [software rendering: these are not a GPU's times]" if device["software"] else ""
        print(f"device    {', '.join(filter(None, [device['renderer'], device['driver']]))}{flag}")


@perf.command(cls=render.ListsCommand)
@with_groups
def learn(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[TABLE|SPACE|VOLUME...]",
            help="Times to read, a space in JSON, or a volume to draw. With none, or several volumes, "
            "it learns the device, for any volume.",
        ),
    ] = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The predictor to write.")],
    from_: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="P", help="Start from another device's predictor. It can be repeated."
        ),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            help="Most measurements. Default: a whole table, 1,000 frames or 100 commands; "
            "50 of those with --from."
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Stop measuring after this long. Default: 7 for a volume.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed chooses the same rows.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw error against measurements: .png, .svg or .pdf.")
    ] = None,
    model: Annotated[
        Model, typer.Option(help="A Gaussian process with trees, or neural networks.")
    ] = Model.blend,
    loss: Annotated[Loss, typer.Option(help="Which errors count.")] = Loss.relative,
    strategy: Annotated[Strategy, typer.Option(help="How the next measurements are chosen.")] = Strategy.pool,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Table: the column of times.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Table: not a parameter.")
    ] = None,
    space: Annotated[Path | None, typer.Option(help="Table: its columns, described in JSON.")] = None,
    command: Annotated[
        str | None, typer.Option(help="Space: a command with {parameters} that prints a time.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.01, help="Command: seconds until a run counts as failed.")
    ] = 60,
    repeats: Annotated[int, typer.Option(min=1, help="Command: timed runs after the warm-up.")] = 3,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="Volume: the screen, or largest picture. Default: 1920x1080."),
    ] = None,
    grid: Annotated[int | None, typer.Option(help="Volume: the finest grid. Default: its own.")] = None,
    scene_of: render.Look,
    zoom: Annotated[float, typer.Option(help="Volume: the least zoom. 1 fits the whole volume.")] = 1,
    max_zoom: MaxZoom = None,
    orthographic: render.Orthographic = False,
    device: render.Device = None,
    api: render.ApiChoice = None,
    as_json: options.Json = False,
) -> None:
    """Learn run times from few measurements: of a table, of our renderer, or of your own command."""
    from ..edge_render.camera import Camera
    from ..edge_render.perf import learner
    from ..edge_render.perf.live_source import LiveSource
    from ..edge_render.perf.opening import open_timings
    from ..edge_render.scene import Scene
    from ..edge_render.volume_files import is_volume

    scenes = [scene_of(source) for source in sources or [""]]
    tables = [path for path in sources or () if not is_volume(path) and not scenes[0].shape]
    if tables and len(scenes) > 1:
        raise EdgesmithError(f"{tables[0]} is not a volume.", "Give one table or space, or only volumes.")
    if tables:
        timings = open_timings(
            tables[0],
            space=space,
            target=target,
            ignore=ignore or (),
            command=command,
            timeout=timeout,
            repeats=repeats,
        )
    elif command or space or target or ignore:
        raise EdgesmithError(
            "--command, --space, --target and --ignore are not for volumes.", "Name a table or a space."
        )
    elif from_ and (scenes, size, grid, zoom, max_zoom, orthographic) == (
        [Scene()],
        None,
        None,
        1,
        None,
        False,
    ):
        timings = LiveSource.like(from_[0], device, api)
    else:
        camera, screen = Camera(zoom=zoom, orthographic=orthographic), render.parse_size(size or "1920x1080")
        timings = LiveSource(scenes, screen, grid, camera, device, api=api, max_zoom=max_zoom)
    result = learner.learn(
        timings,
        output,
        budget=budget,
        minutes=minutes,
        seed=seed,
        model=model,
        loss=loss,
        strategy=strategy,
        plot=plot,
        from_=from_ or (),
    )

    def show() -> None:
        _show_device(result.device)
        print(f"learnt    {result.target} from {', '.join(result.parameters)}")
        print(f"measured  {result.measurements:,} settings, of which {result.failed:,} failed")
        held_out = "on volumes that were held out" if result.any_volume else "held out"
        print(f"error     median {result.median_error:.1%}, mean {result.mean_error:.1%} ({held_out})")
        print(f"wrote     {', '.join(map(str, result.files))}")

    report(asdict(result), as_json, show)


@perf.command(cls=render.ListsCommand)
@with_groups
def predict(
    predictor: Predictor,
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="Settings, one a row, or a Kernel Tuner cache.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write every row, as CSV.")
    ] = None,
    volume: Volume = None,
    *,
    scene_of: render.Look,
    as_json: options.Json = False,
) -> None:
    """Predict times, with 90% intervals, and flag settings outside what was learnt."""
    from ..edge_render.perf.predict import predict_table

    result = predict_table(predictor, table, output, volume=_scene(scene_of, volume))

    def show() -> None:
        _show_device(result.device)
        shown = zip(
            range(SHOWN_ROWS),
            result.predictions,
            result.intervals,
            result.notes,
            result.may_fail,
            strict=False,
        )
        rows = [
            (row, f"{time:.4g}", f"{low:.4g} to {high:.4g}", note or ("may fail" if may_fail else ""))
            for row, time, (low, high), note, may_fail in shown
        ]
        print_table([">row", f">{result.target}", ">90% interval", "note"], rows)
        if (more := len(result.predictions) - SHOWN_ROWS) > 0:
            print(f"and {more:,} more rows: use -o or --json for all.")

    report(vars(result), as_json, show)


@perf.command(cls=render.ListsCommand)
@with_groups
def size(
    predictor: Predictor,
    fps: Annotated[float, typer.Option(help="The frame rate to hold, from the slowest view.")],
    memory: Annotated[float | None, typer.Option(metavar="MIB", help="Most memory on the device.")] = None,
    check: Annotated[
        bool, typer.Option(help="Try the settings on the device, if it is the learnt one.")
    ] = True,
    seconds: Annotated[float, typer.Option(help="The length of each sustained run.")] = 2,
    volume: Volume = None,
    zoom: Annotated[float | None, typer.Option(help="Volume: the least zoom. Default: as learnt.")] = None,
    max_zoom: MaxZoom = None,
    *,
    scene_of: render.Look,
    prefer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=high|low",
            help="Table or command: what is better. For a category, list its values from the best.",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Table or command: a setting that is given."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Table or command: hold the rate at any value of this."),
    ] = None,
    device: render.Device = None,
    as_json: options.Json = False,
) -> None:
    """Choose the best-looking settings that hold a frame rate, and check them."""
    from ..edge_render.perf.sizing import size_workload

    result = size_workload(
        predictor,
        fps,
        memory_mib=memory,
        check=check,
        seconds=seconds,
        volume=_scene(scene_of, volume),
        device=device,
        zoom=zoom,
        max_zoom=max_zoom,
        prefer=_pairs(prefer, "width=high"),
        fix=_pairs(fix, "width=640"),
        vary=vary or (),
    )

    def show() -> None:
        _show_device(result.device)
        settings = ", ".join(
            f"{name} {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in result.settings.items()
        )
        print(f"settings  {settings}{' (the best that were learnt)' if result.highest_quality else ''}")
        expected = f"{result.predictions[0]:.1f} ms"
        if result.zoom_range and result.memory_bytes:
            expected += " from the slowest view at zoom {:g} to {:g}".format(*result.zoom_range)
            expected += f", {result.memory_bytes / 2**20:.1f} MiB"
        print(f"expected  {expected}")
        if run := result.check:
            share = f"{run.p95_ms / result.frame_budget_ms:.0%} of {result.frame_budget_ms:.1f} ms"
            print(f"checked   {run.p95_ms:.1f} ms at the 95th percentile of {run.frames} frames: {share}")
        else:
            print(f"checked   no: {result.unchecked_because}")
        if result.command:
            print(f"{'draw it' if result.zoom_range else 'run it':9} {result.command}")

    report(asdict(result), as_json, show)
