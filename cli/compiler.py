"""compile"""

import re
from pathlib import Path
from typing import Annotated

import typer

from . import options, task_options
from .option_groups import with_groups
from .output import report

app = typer.Typer()


def _budgets(text: str) -> dict[str, int]:
    parts = (part.partition("=") for part in re.split(r"[,;\s]+(?=\w+\s*=)", text.strip()))
    try:
        return {region.strip(): options.byte_count(size) for region, _, size in parts}
    except typer.BadParameter as error:
        raise typer.BadParameter(f"{text!r} is not like itcm=32K,dtcm=96K.", param_hint="--place") from error


@app.command("compile")
@with_groups
def compile_command(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the C files.")
    ],
    name: Annotated[
        str, typer.Option(help="Starts every file name and symbol, so that models can coexist.")
    ] = "model",
    cpu: Annotated[
        str | None,
        typer.Option(metavar="CORE", help="Schedule for cortex-m7 (the default), cortex-m4 or cortex-m33."),
    ] = None,
    board: Annotated[
        str | None, typer.Option(help="Plan for this board's caches, and place in its chip's sections.")
    ] = None,
    ram: options.Ram = None,
    flash: Annotated[
        int | None,
        typer.Option(
            metavar="BYTES", parser=options.byte_count, help="Be as fast as fits this flash, such as 256K."
        ),
    ] = None,
    external_arena: Annotated[
        bool,
        typer.Option("--external-arena", help="You supply the working memory, so that models can share it."),
    ] = False,
    selftest: Annotated[
        bool, typer.Option("--selftest", help="Add a function that checks a known answer.")
    ] = False,
    place: Annotated[
        str | None,
        typer.Option(metavar="BUDGETS", help="Use this much fast memory: itcm=32K,dtcm=96K,ocram=256K."),
    ] = None,
    sdk: Annotated[
        bool, typer.Option("--sdk", help="Add a CMake module, and a replacement for eIQ's model.cpp.")
    ] = False,
    server: Annotated[
        bool,
        typer.Option("--server", help="Add what lets monitor, profile, validate and run reach your project."),
    ] = False,
    arduino: Annotated[
        bool,
        typer.Option(
            "--arduino", help="Write a library for Arduino and PlatformIO, by default for a Teensy 4."
        ),
    ] = False,
    zephyr: Annotated[bool, typer.Option("--zephyr", help="Write a Zephyr module, with a sample.")] = False,
    calibration: options.Calibration = None,
    labels: options.Labels = None,
    task: task_options.Task = None,
    preprocessing: options.MeanStdBgr = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Compile a model to C that gives the same bits as TensorFlow Lite Micro."""
    from dataclasses import asdict

    from ..convert.graph.departures import describe_departures
    from ..firmware_gen.compiler import compile_model
    from ..tasks.task import Task

    compiled = compile_model(
        model,
        output,
        name=name,
        cpu=cpu,
        board=board,
        ram=ram,
        flash=flash,
        external_arena=external_arena,
        selftest=selftest,
        place=_budgets(place) if place else None,
        sdk=sdk,
        server=server,
        arduino=arduino,
        zephyr=zephyr,
        calibration=calibration,
        preprocessing=preprocessing,
        task=task,
        labels=labels,
        force=force,
    )
    described = Task.of(compiled.graph)
    described.tell()
    task_ram = described.input.ram_bytes + described.output.ram_bytes
    program = compiled.program
    placed = compiled.placement.summary() if compiled.placement else {}
    result = {
        "ram_bytes": compiled.ram_bytes,
        "flash_bytes": compiled.flash_bytes,
        "cpu": program.plan.target.core.name,
        "estimated_cycles": compiled.cycles,
        "arena_bytes": program.arena_bytes,
        "state_bytes": program.state_bytes,
        "stack_bytes": program.stack_bytes,
        "crowded_code_bytes": compiled.crowded_code_bytes,
        "task": described.output.kind,
        "task_ram_bytes": task_ram,
        "placement": placed,
        "departures": [asdict(departure) for departure in compiled.departures],
        "files": [str(output / file) for file in compiled.files],
    }

    def show() -> None:
        if arduino:
            print(f"Wrote {output}. Put it in Arduino's libraries or PlatformIO's lib; see examples/Serve.")
        elif zephyr:
            print(f"Wrote {output}. Try it with: west build -b BOARD {output / 'sample'}")
        else:
            print(f"Wrote {output}. Include {name}.h, and build every .c and .S file.")
        parts = f"arena {program.arena_bytes:,}, state {program.state_bytes:,}"
        parts += f", stack at most {program.stack_bytes:,}"
        if compiled.placement:
            parts += f", placed code and weights {compiled.placement.copied_bytes:,}"
        print(
            f"RAM:   {compiled.ram_bytes:,} bytes ({parts})"
            + f", and {task_ram:,} for its task" * bool(task_ram)
        )
        print(f"Flash: about {compiled.flash_bytes:,} bytes")
        print(f"Time:  an estimated {compiled.cycles:,} cycles on a {result['cpu']} with no wait states")
        for region, kinds in placed.items():
            print(f"{region:>12}: {', '.join(f'{kind} {size:,}' for kind, size in kinds.items())}")
        if crowded := compiled.crowded_code_bytes:
            print(
                f"To fit --ram, {crowded:,} bytes of code take turns, more than the instruction cache "
                "holds. From flash that is much slower: raise --ram, or give --place an itcm budget."
            )
        for sentence in describe_departures(compiled.departures):
            print(sentence)

    report(result, as_json, show)
