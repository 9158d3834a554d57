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


def _file(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=text)


@app.command()
def progress(
    scan: Annotated[Path | None, typer.Argument(help="LAS, LAZ, E57, PLY, PCD or XYZ, with z up.")] = None,
    designs: Annotated[
        list[Path] | None, typer.Argument(metavar="DESIGN.ifc...", help="One or several.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Write the HTML report, CSV and coloured cloud here."
        ),
    ] = None,
    schedule: Annotated[Path | None, _file("MS Project XML, CSV or IFC. Default: the design's own.")] = None,
    mapping: Annotated[Path | None, _file("CSV of task and any of storey, type, element, property.")] = None,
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
    tolerance: Annotated[float, typer.Option(help="Metres that an element may stand off its place.")] = 0.05,
    previous: Annotated[
        Path | None, _file("An earlier result or its folder: what is now hidden stays built.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="The network that finds temporary objects, or none.")
    ] = "zoo:pointnet",
    example: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a simulated site here, and report on it.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Say what is built, missing and late, from a scan, an IFC design and a schedule."""
    if (example and scan) or not (example or designs):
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
        scan, designs, stations = site.scan, [site.design], site.stations
        schedule, mapping = schedule or site.schedule, mapping or site.mapping
        day, output = day or simulated.DATE, output or example / "report"
    assert scan and designs
    result = check_progress(
        scan,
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
        model=None if model.casefold() == "none" else model,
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
    print(
        f"On {result.date}: {counts['built']} built, {counts['missing']} missing, {counts['unseen']} unseen; "
        + (f"{counts['late']} late." if result.tasks else "no schedule.")
    )
    if result.tasks:
        rows = [(t.name, t.due, t.built, t.missing, t.unseen, t.days_late or "") for t in result.tasks]
        print_table(["task", "due", ">built", ">missing", ">unseen", ">days late"], rows)
        if counts["unscheduled"]:
            print(f"Elements in no task, which cannot be late: {counts['unscheduled']}.")
    if counts["out_of_tolerance"]:
        print(f"Built more than {1000 * result.tolerance:g} mm out of place: {counts['out_of_tolerance']}.")
    print(f"Report: {output / 'report.html'}" if output else "Give -o DIR for a report on every element.")
