"""demo, ports, monitor, and profile"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import EdgesmithError
from . import options, task_options
from .option_groups import with_groups
from .output import print_table, report

app = typer.Typer()


@app.command()
def demo(
    image: options.Image = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Keep the model, firmware and pictures."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Build a bundled model's firmware and run it on the virtual board."""
    from dataclasses import asdict

    from ..common.console import stderr
    from ..host_tools.demo.tour import run_demo
    from ..host_tools.monitor.view import stdout

    report(asdict(run_demo(image, output, stderr if as_json else stdout, force)), as_json, lambda: None)


@app.command()
def boards(as_json: options.Json = False) -> None:
    """List the boards that --board knows, and what edgesmith can do with each."""
    from dataclasses import asdict

    from ..firmware_gen.targets.board_list import list_boards

    found = list_boards()

    def show() -> None:
        rows = [
            (
                *(board.name, board.chip, board.clock_mhz, f"{board.ram_bytes >> 10} KiB"),
                f"{board.flash_bytes >> 20} MiB",
                f"{board.sdram_bytes >> 20} MiB" if board.sdram_bytes else "",
                "yes" if board.builds else "your own project",
                ", ".join(board.flash_methods),
            )
            for board in found
        ]
        print_table(("Board", "Chip", ">MHz", ">RAM", ">Flash", ">SDRAM", "Firmware", "Flash by"), rows)
        print("`profile` and `compile` take any of them. None has been tried on silicon.")

    report({"boards": [asdict(board) for board in found]}, as_json, show)


@app.command()
def ports(as_json: options.Json = False) -> None:
    """List serial ports, and which of them lead to a board."""
    from dataclasses import asdict

    from ..host_tools.ports import list_ports

    found = list_ports()

    def show() -> None:
        if found:
            rows = [
                (p.device, p.probe or "", p.usb_id or "", p.serial_number or "", p.description) for p in found
            ]
            print_table(("Port", "Probe", "USB id", "Serial number", "Description"), rows)
        if not any(port.probe for port in found):
            print("No board is plugged in. Connect its debug USB port, or run `edgesmith board`.")

    report({"ports": [asdict(port) for port in found]}, as_json, show)


@app.command()
def monitor(
    port: options.Port = None,
    log: Annotated[Path | None, typer.Option(help="Read a saved log instead of a port.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many results.")] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, help="Fail after so many seconds without a result. --count has a default."),
    ] = None,
    record: Annotated[Path | None, typer.Option(help="Add each result to this .csv or .jsonl file.")] = None,
    elf: Annotated[
        Path | None, typer.Option(help="The firmware's .elf, to name the function in a fault.")
    ] = None,
    raw: Annotated[
        bool | None, typer.Option("--raw/--no-raw", help="Show the lines too; by default, for a port.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Read results from a board or a log, in the format of NXP's eIQ examples."""
    from ..common.console import stderr
    from ..host_tools.monitor import watch
    from ..host_tools.monitor.view import stdout, summary_text

    summary = watch.monitor(
        port,
        log,
        count=count,
        baud=baud,
        timeout=timeout,
        record=record,
        elf=elf,
        raw=log is None if raw is None else raw,
        console=stderr if as_json else stdout,
        json_stream=sys.stdout if as_json else None,
    )
    if not as_json:
        stdout.out(summary_text(summary), highlight=False)


@app.command()
@with_groups
def profile(
    model: Annotated[
        str, typer.Argument(metavar="MODEL|FIRMWARE.elf", help="A model, zoo:NAME, or anyone's firmware.")
    ],
    port: options.Port = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page with the time, memory plan and placement.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the profile as .json, for --compare.")
    ] = None,
    compare: Annotated[
        str | None, typer.Option(metavar="MODEL|FILE.json", help="Set another model or profile beside it.")
    ] = None,
    max_ms: Annotated[float | None, typer.Option(min=0, help="Exit with 1 if a run takes longer.")] = None,
    function: Annotated[
        str | None,
        typer.Option(
            help="Of firmware: time this function's first call, or all from 'reset'. Default: an inference."
        ),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="Of firmware: the most board time to run for.")
    ] = None,
    max_ram: options.MaxRam = None,
    ram: options.Ram = None,
    weights_in_flash: options.WeightsInFlash = False,
    board: options.Board = options.DEFAULT_BOARD,
    baud: options.Baud = options.DEFAULT_BAUD,
    calibration: options.Calibration = None,
    sample: Annotated[
        Path | None, typer.Option(help="Time it on this file; a decoder's time depends on what it finds.")
    ] = None,
    labels: options.Labels = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    as_json: options.Json = False,
) -> None:
    """Show time and memory by layer: measured with --port, else estimated on the virtual board.

    Given an .elf, run it on the virtual board and show its cycles by function.
    """
    from ..host_tools.profile.measure import is_firmware, profile_and_compare, profile_model
    from .board_reports import show_comparison, show_profile

    if is_firmware(model):
        from .firmware_profile import report_firmware

        if port or html:
            raise EdgesmithError("--port and --html are for a model, not for firmware.", "Leave them out.")
        build = {"ram": ram, "max_ram": max_ram, "weights_in_flash": weights_in_flash}
        describe = {"calibration": calibration, "preprocessing": preprocessing}
        ours = partial(profile_model, board=board, least_ram=True, **build, **describe)
        report_firmware(model, function, seconds, board, compare, ours, output, max_ms, as_json)
        return
    if function or seconds:
        raise EdgesmithError("--function and --seconds are for firmware.", "Give an .elf, or leave them out.")
    result, other = profile_and_compare(
        model,
        compare,
        port,
        html=html,
        output=output,
        board=board,
        baud=baud,
        ram=ram,
        max_ram=max_ram,
        weights_in_flash=weights_in_flash,
        calibration=calibration,
        preprocessing=preprocessing,
        labels=labels,
        task=task,
        sample=sample,
    )
    as_dict = result.as_dict() | ({"compared": other.as_dict()} if other else {})
    report(as_dict, as_json, lambda: show_comparison(result, other) if other else show_profile(result))
    if overs := result.exceeded(max_ms, max_ram):
        raise EdgesmithError(" ".join(overs), "Shrink the layers that cost most, or raise the limit.")
