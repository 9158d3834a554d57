"""build, board and flash."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import EdgesmithError
from . import options, task_options
from .option_groups import with_groups
from .output import print_table, report

app = typer.Typer()


@app.command()
@with_groups
def build(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .bin; an .elf and a .hex go beside it.")
    ],
    labels: options.Labels = None,
    sample: Annotated[
        Path | None,
        typer.Option("--sample", "--image", help="A picture, recording, log or array to embed as the input."),
    ] = None,
    board: options.Board = options.DEFAULT_BOARD,
    calibration: options.Calibration = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    ram: options.Ram = None,
    max_ram: options.MaxRam = None,
    weights_in_flash: options.WeightsInFlash = False,
    run_from_ram: Annotated[
        bool, typer.Option("--run-from-ram", help="Make an image for flash --ram.")
    ] = False,
    mlperf: Annotated[
        bool, typer.Option("--mlperf", help="Answer MLPerf Tiny's runner, in place of printing results.")
    ] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Make a bootable image that runs the model and prints its results on the UART."""
    from ..firmware_gen.image.build_model import build_model
    from ..firmware_gen.image.firmware import output_paths

    firmware = build_model(
        model,
        output,
        labels=labels,
        sample=sample,
        board=board,
        calibration=calibration,
        preprocessing=preprocessing,
        task=task,
        weights_in_flash=weights_in_flash,
        run_from_ram=run_from_ram,
        ram=ram,
        max_ram=max_ram,
        mlperf=mlperf,
        force=force,
    )
    files = [str(path) for path in output_paths(output)]
    result = {
        "board": firmware.board.name,
        "files": files,
        "ram_bytes": firmware.ram_bytes,
        "memory": firmware.memory,
        "placement": firmware.placement.summary(),
    }
    report(result, as_json, lambda: print(f"{firmware.memory_table()}\nWrote {', '.join(files)}"))


@app.command("board")
def virtual_board(
    firmware: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FW.bin]", help="Any firmware, also as .hex or .elf. Without it, flash is blank."
        ),
    ] = None,
    board: options.Board = options.DEFAULT_BOARD,
    flash: Annotated[Path | None, typer.Option(help="Keep the flash's contents in this file.")] = None,
    downloader: Annotated[bool, typer.Option("--downloader", help="Set the boot switch to it.")] = False,
    pty: Annotated[bool, typer.Option("--pty", help="Give a device file, for sdphost or minicom.")] = False,
    tcp_port: Annotated[int, typer.Option(help="Listen on this port of 127.0.0.1; 0 takes a free one.")] = 0,
    timing: Annotated[
        bool, typer.Option(help="Without it the board is faster, but times mean nothing.")
    ] = True,
    pins: Annotated[bool, typer.Option("--pins", help="Show each change of a GPIO output.")] = False,
    as_json: options.Json = False,
) -> None:
    """Start a virtual RT1060. Its first line is a port that pyserial opens."""
    from ..common.console import note, warn
    from ..host_tools.virtual.server import attend, serve_board

    with serve_board(
        firmware,
        board,
        flash_file=flash,
        downloader=downloader,
        pty=pty,
        tcp_port=tcp_port,
        timed=timing,
        on_fault=lambda why: warn(f"the firmware faulted: {why}"),
        on_warning=warn,
        on_pin=(lambda pin, is_high, at: note(f"{at:10.6f} s  {pin} {'high' if is_high else 'low'}"))
        if pins
        else None,
    ) as (port, virtual):
        report({"port": port}, as_json, lambda: print(port))
        print(end="", flush=True)
        note(f"A virtual {virtual.spec.name}; its times are estimates. Enter resets it, Ctrl-C stops it.")
        attend(virtual)


@app.command()
def flash(
    firmware: Annotated[Path, typer.Argument(metavar="FW.bin", help="The firmware: .bin, .hex or .elf.")],
    port: Annotated[str | None, typer.Option(help="Serial port or URL. Default: found by USB id.")] = None,
    usb: Annotated[
        bool, typer.Option("--usb", help="Go through the ROM's USB port; --port is then only listened at.")
    ] = False,
    probe: Annotated[bool, typer.Option("--probe", help="Go through a debug probe, with pyOCD.")] = False,
    probe_id: Annotated[str | None, typer.Option(help="Which probe, if there are several.")] = None,
    drive: Annotated[str | None, typer.Option(help="Copy to this DAPLink drive; 'auto' finds it.")] = None,
    ram: Annotated[bool, typer.Option("--ram", help="Run an image from RAM; leave flash alone.")] = False,
    board: options.Board = options.DEFAULT_BOARD,
    baud: Annotated[int, typer.Option(help="The rate once connected.")] = 921600,
    verify: Annotated[bool, typer.Option(help="Compare the board's contents with the file.")] = True,
    backup: Annotated[Path | None, typer.Option(help="First save what the image replaces.")] = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="FW.bin is a backup: write it as it is.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Program a board, verify it and start it."""
    from ..host_tools.flash import flash as ways

    probe = probe or probe_id is not None
    _refuse_together({"--port": port, "--probe": probe, "--drive": drive})
    _refuse_together({"--usb": usb, "--probe": probe, "--drive": drive})
    _refuse_together({"--ram": ram, "--probe": probe, "--drive": drive})
    _refuse_together({"--ram": ram, "--drive": drive, "--backup or --restore": backup or restore})
    method = "drive" if drive else "probe" if probe else "usb" if usb else ways.default_method(board, port)
    if ram:
        done = ways.run_from_ram(firmware, port, board, verify=verify, usb=method == "usb")
    elif method == "teensy":
        _refuse_together({"A Teensy": True, "--backup or --restore": backup or restore})
        done = ways.flash_teensy(firmware, port, board)
    elif method == "drive":
        done = ways.flash_drive(firmware, None if drive == "auto" else drive, board)
    elif method == "probe":
        done = ways.flash_probe(
            firmware, board, probe_id=probe_id, verify=verify, backup=backup, restore=restore
        )
    elif method == "usb":
        done = ways.flash_usb(firmware, port, board, verify=verify, backup=backup, restore=restore)
    else:
        done = ways.flash_serial(
            firmware, port, board, baud=baud, verify=verify, backup=backup, restore=restore
        )
    report(asdict(done), as_json, lambda: print(done.describe()))


@app.command()
def selftest(
    port: Annotated[str | None, typer.Option(help="The board's console. Default: a virtual board.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The board file to write. With --port: measured-board.toml."),
    ] = None,
    board: options.Board = options.DEFAULT_BOARD,
    usb: Annotated[bool, typer.Option("--usb", help="Load the test through the ROM's USB port.")] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run kernels and memory loops from a board's RAM, check their bits, and save the memory's costs."""
    from ..host_tools.selftest.selftest import selftest as run

    result = run(port, output=output, board=board, usb=usb, force=force)

    def show() -> None:
        found = ">Virtual board" if result.estimated else ">Measured"
        for title, checks in (
            ("Cycles of a kernel", result.kernels),
            ("Cycles per cache line", result.memories),
        ):
            rows = [
                (
                    *(check.name, round(check.cycles), round(check.estimated_cycles)),
                    f"{check.cycles / check.estimated_cycles - 1:+.1%}" if check.estimated_cycles else "",
                    {True: "right", False: "WRONG", None: ""}[check.is_exact],
                )
                for check in checks
            ]
            print_table((title, found, ">Estimated", ">Difference", "Bits"), rows)
        if result.file:
            print(
                f"Wrote {result.file}. With --board {result.file}, estimates and placement use these costs."
            )

    report(asdict(result), as_json, show)
    if result.failures:
        raise EdgesmithError(
            f"The {result.board} gave wrong bits: {', '.join(result.failures)}.",
            "Check its supply, and the clock, voltage and SDRAM in its board file.",
        )


def _refuse_together(choices: dict[str, object]) -> None:
    given = [name for name, value in choices.items() if value]
    if len(given) > 1:
        raise EdgesmithError(f"{given[0]} cannot be used with {given[1]}.", "Leave out one of them.")
