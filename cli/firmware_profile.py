"""profile, when it is given firmware."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ..common.console import warn
from ..common.errors import EdgesmithError
from ..common.files import refuse_overwrite, write_file
from ..host_tools.profile.firmware import FROM_RESET, WAITING, FirmwareProfile, profile_firmware
from ..host_tools.profile.record import Profile, read_profile
from .output import print_table, report

LISTED_FUNCTIONS = 12


def report_firmware(
    firmware: str,
    function: str | None,
    seconds: float | None,
    board: str,
    compare: str | None,
    profile_model: Callable[[str], Profile],
    output: Path | None,
    max_ms: float | None,
    as_json: bool,
) -> None:
    if output:
        refuse_overwrite(output, [firmware, compare, board])
    ours = None
    if compare:
        ours = read_profile(Path(compare)) if compare.lower().endswith(".json") else profile_model(compare)
    theirs = profile_firmware(firmware, function=function, seconds=seconds, board=board)
    for warning in theirs.warnings:
        warn(warning)
    result = asdict(theirs) | ({"compared": ours.as_dict()} if ours else {})
    if output:
        write_file(output, json.dumps(result, indent=1))
    report(result, as_json, lambda: _show(theirs, ours))
    if max_ms is not None and theirs.ms > max_ms:
        raise EdgesmithError(
            f"{theirs.firmware} takes an estimated {theirs.ms:.3f} ms, over --max-ms {max_ms:g}.",
            "Speed up the functions that cost most, or raise the limit.",
        )


def _show(theirs: FirmwareProfile, ours: Profile | None) -> None:
    listed, others = theirs.functions[:LISTED_FUNCTIONS], theirs.functions[LISTED_FUNCTIONS:]
    groups = [(row.name, [row]) for row in listed] + [(f"{len(others)} others", others)] * bool(others)
    rows = []
    for name, group in groups:
        cycles = sum(row.cycles for row in group)
        stalls = (sum(row.stalls.get(memory, 0) for row in group) for memory in theirs.stalls)
        rows.append((name, cycles, f"{cycles / max(theirs.cycles, 1):.1%}", *stalls))
    print_table(["Function", ">Cycles", ">Share", *(f">Stalls, {memory}" for memory in theirs.stalls)], rows)
    stalled = sum(theirs.stalls.values())
    print(
        f"Timed     {'all from reset' if theirs.timed == FROM_RESET else f'the first call of {theirs.timed}'}"
    )
    print(f"Time      {theirs.ms:.3f} ms at {theirs.clock_mhz:g} MHz, estimated on the virtual board")
    print(f"Cycles    {theirs.cycles:,}, of which {stalled / max(theirs.cycles, 1):.0%} wait for memory")
    if ours is None:
        return
    print(f"Compiled  {ours.model}: {ours.ms:.3f} ms in {ours.ram_bytes:,} bytes of RAM, {ours.source}")
    if ours.least_ram:
        print(f"          or {ours.least_ram.ms:.3f} ms in {ours.least_ram.ram_bytes:,} bytes")
    if theirs.timed == FROM_RESET:
        warn("All from reset was timed, and not one inference. Name that with --function, to see the gain.")
        return
    unstalled = theirs.cycles - stalled - sum(row.cycles for row in theirs.functions if row.name == WAITING)
    gain, core_gain = theirs.cycles / max(ours.cycles, 1), unstalled / max(ours.cycles, 1)
    print(
        f"Gain      {gain:.1f} times as fast; {core_gain:.1f} times if the firmware never waited for memory"
    )
