"""perf learn, perf predict and perf size."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ..common.errors import EdgesmithError
from ..edge_render.perf.choices import Loss, Model, Strategy
from . import options, render
from .option_groups import with_groups
from .output import print_table, report

app = typer.Typer()
perf = typer.Typer(
    help="Learn what settings cost in time, and choose them for a frame rate.", no_args_is_help=True
)
app.add_typer(perf, name="perf")

SHOWN_ROWS = 40

Predictor = Annotated[Path, typer.Argument(metavar="P", help="A predictor from perf learn.")]


def _show_device(device: dict[str, Any] | None) -> None:
    if device:
        flag = " [software rendering: these are not a GPU's times]" if device["software"] else ""
        print(f"device    {', '.join(filter(None, [device['renderer'], device['driver']]))}{flag}")


@perf.command(cls=render.ListsCommand)
@with_groups
def learn(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="TABLE|VOLUME|SPACE", help="Times to read, a volume to draw, or a space in JSON."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The predictor to write.")],
    *,
    budget: Annotated[
        int | None, typer.Option(help="Most measurements. Default: a table, 1,000 frames or 100 commands.")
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
        str, typer.Option(metavar="WxH", help="Volume: the screen, or largest picture.")
    ] = "1920x1080",
    grid: Annotated[int | None, typer.Option(help="Volume: the finest grid. Default: its own.")] = None,
    scene_of: render.Look,
    zoom: render.Zoom = 1,
    orthographic: render.Orthographic = False,
    device: render.Device = None,
    as_json: options.Json = False,
) -> None:
    """Learn run times from few measurements: of a table, of our renderer, or of your own command."""
    from ..edge_render.perf import learner
    from ..edge_render.perf.opening import open_timings
    from ..edge_render.volume_files import is_volume

    if is_volume(source):
        from ..edge_render.camera import Camera
        from ..edge_render.perf.live_source import LiveSource

        if command or space or target or ignore:
            raise EdgesmithError(
                f"{source} is a volume.", "Leave out --command, --space, --target and --ignore."
            )
        camera = Camera(zoom=zoom, orthographic=orthographic)
        timings = LiveSource(scene_of(source), render.parse_size(size), grid, camera, device)
    else:
        timings = open_timings(
            source,
            space=space,
            target=target,
            ignore=ignore or (),
            command=command,
            timeout=timeout,
            repeats=repeats,
        )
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
    )

    def show() -> None:
        _show_device(result.device)
        print(f"learnt    {result.target} from {', '.join(result.parameters)}")
        print(f"measured  {result.measurements:,} settings, of which {result.failed:,} failed")
        print(f"error     median {result.median_error:.1%}, mean {result.mean_error:.1%} (held out)")
        print(f"wrote     {', '.join(map(str, result.files))}")

    report(asdict(result), as_json, show)


@perf.command()
def predict(
    predictor: Predictor,
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="Settings, one a row, or a Kernel Tuner cache.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write every row, as CSV.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Predict times, with 90% intervals, and flag settings outside what was learnt."""
    from ..edge_render.perf.predict import predict_table

    result = predict_table(predictor, table, output)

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


@perf.command()
def size(
    predictor: Predictor,
    fps: Annotated[float, typer.Option(help="The frame rate to hold, from the slowest view.")],
    memory: Annotated[float | None, typer.Option(metavar="MIB", help="Most memory on the device.")] = None,
    check: Annotated[
        bool, typer.Option(help="Try the settings on the device, if it is the learnt one.")
    ] = True,
    seconds: Annotated[float, typer.Option(help="The length of each sustained run.")] = 2,
    volume: Annotated[Path | None, typer.Option(help="Where the learnt volume is, if it has moved.")] = None,
    device: render.Device = None,
    as_json: options.Json = False,
) -> None:
    """Choose the best-looking settings that hold a frame rate, and check them."""
    from ..edge_render.perf.sizing import size_workload

    result = size_workload(
        predictor, fps, memory_mib=memory, check=check, seconds=seconds, volume=volume, device=device
    )

    def show() -> None:
        _show_device(result.device)
        settings = ", ".join(f"{name} {value:g}" for name, value in result.settings.items())
        print(f"settings  {settings}{' (the highest that were learnt)' if result.highest_quality else ''}")
        memory_mib = result.memory_bytes / 2**20
        print(f"expected  {result.predictions[0]:.1f} ms from the slowest view, {memory_mib:.1f} MiB")
        if run := result.check:
            share = f"{run.p95_ms / result.frame_budget_ms:.0%} of {result.frame_budget_ms:.1f} ms"
            print(f"checked   {run.p95_ms:.1f} ms at the 95th percentile of {run.frames} frames: {share}")
        else:
            print(f"checked   no: {result.unchecked_because}")
        print(f"draw it   {result.command}")

    report(asdict(result), as_json, show)
