"""`progress`: compare a scan with the design and the schedule."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..common.errors import EdgesmithError, needs_extra
from .options import Force, Json
from .output import print_table, report

if TYPE_CHECKING:
    from ..site_scan.progress.results import Progress

app = typer.Typer()

DESIGN_SUFFIXES = (".ifc", ".ifczip")


def _file(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=text)


@app.command()
def progress(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="SCAN... DESIGN.ifc...",
            help="One day's scans (LAS, LAZ, E57, PLY, PCD or XYZ, with z up), then the design's files.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Write the report, tables, BCF issues and cloud here."
        ),
    ] = None,
    schedule: Annotated[
        Path | None, _file("Excel, CSV, Primavera XER, MS Project XML or IFC. Default: the design's own.")
    ] = None,
    mapping: Annotated[
        Path | None, _file("A table of task and any of storey, type, element, property.")
    ] = None,
    date: Annotated[str | None, typer.Option(help="The day of the scan: 2026-03-31. Default: today.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 03/04/2026.")
    ] = None,
    stations: Annotated[
        Path | None, _file("Scanner positions in the scan's coordinates, x y z a line.")
    ] = None,
    guess: Annotated[
        Path | None, _file("A rough scan-to-design transform: four lines of four numbers.")
    ] = None,
    transform: Annotated[Path | None, _file("An exact transform, which is never refined.")] = None,
    units: Annotated[
        str | None, typer.Option(help="The scan's: m, cm, mm, ft, us-ft, in. Default: found.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="Metres that an element may deviate from its place.")
    ] = 0.05,
    previous: Annotated[
        list[Path] | None,
        _file("An earlier result or its folder, once or more: what is now hidden stays built."),
    ] = None,
    model: Annotated[
        str, typer.Option(help="The network that recognises formwork and stores, or none.")
    ] = "zoo:pointnet",
    example: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a simulated site here, and report on it.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Say what is built, partial, missing and late, from a scan, an IFC design and a schedule."""
    designs = [path for path in files or [] if path.suffix.lower() in DESIGN_SUFFIXES]
    scans = [path for path in files or [] if path not in designs]
    if not designs and len(scans) > 1 and not example:
        designs = [scans.pop()]  # under another name, which its reader will judge
    if (example and files) or not (example or (scans and designs)):
        raise EdgesmithError(
            "This takes a scan and a design, or --example alone.",
            "Run: edgesmith progress SCAN DESIGN.ifc -o report (or: edgesmith progress --example site)",
        )
    with needs_extra("scan"):
        from ..site_scan.progress import example as simulated
        from ..site_scan.progress.schedule.dates import parse_dates
        from ..site_scan.progress.tracking import check_progress

    day: datetime.date | None = parse_dates([("--date", date)], date_order)[date] if date else None
    if example:
        site = simulated.write_example(example, force)
        scans, designs, stations = [site.scan], [site.design], site.stations
        schedule, mapping = schedule or site.schedule, mapping or site.mapping
        day, output = day or simulated.DATE, output or example / "report"
    result = check_progress(
        scans,
        designs,
        schedule=schedule,
        mapping=mapping,
        date=day,
        date_order=date_order,
        stations=stations,
        guess=guess,
        transform=transform,
        units=units,
        tolerance=tolerance,
        previous=previous,
        model=model,
        output=output,
        force=force,
    )
    report(result.as_json(), as_json, lambda: _show(result, output))


def _show(result: "Progress", output: Path | None) -> None:
    counts = result.counts
    origin = "inferred" if result.stations_inferred else "given"
    print(
        f"Alignment: {result.alignment}, residual {1000 * result.residual:.1f} mm. "
        f"Scanner positions: {len(result.stations)} {origin}."
    )
    statuses = ", ".join(f"{counts[status]} {status}" for status in ("built", "partial", "missing", "unseen"))
    print(f"On {result.date}: {statuses}; " + (f"{counts['late']} late." if result.tasks else "no schedule."))
    for day, volume in result.history.items():
        planned = "" if volume.planned is None else f", against {volume.planned:,.1f} planned"
        print(f"Volume on {day}: {volume.actual:,.1f} of {volume.total:,.1f} cubic metres built{planned}.")
    if result.tasks:
        print_table(
            ["task", "due", ">built", ">partial", ">missing", ">unseen", ">days late"],
            [
                (t.name, t.due, t.built, t.partial, t.missing, t.unseen, t.days_late or "")
                for t in result.tasks
            ],
        )
        if counts["unscheduled"]:
            print(f"Elements in no task, which cannot be late: {counts['unscheduled']}.")
    if counts["out_of_tolerance"]:
        print(f"More than {1000 * result.tolerance:g} mm out of place: {counts['out_of_tolerance']}.")
    print(f"Report: {output / 'report.html'}" if output else "Give -o DIR for a report on every element.")
