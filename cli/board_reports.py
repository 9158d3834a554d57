"""Profiles and validations, printed for a person."""

import numpy as np

from ..convert.graph.departures import describe_departures
from ..host_tools.profile import compare
from ..host_tools.profile.record import Profile
from ..host_tools.validate import Validation
from .output import print_table

MATRIX_CLASSES = 16  # a wider matrix does not fit a screen
LISTED_CONFUSIONS = 10


def show_profile(profile: Profile) -> None:
    rows = [
        (
            layer.name,
            layer.kind,
            layer.cycles,
            f"{layer.ms:.3f}",
            f"{layer.cycles / max(profile.cycles, 1):.0%}",
            f"{layer.cycles_per_mac:.2f}" if layer.cycles_per_mac else "",
            layer.weight_bytes,
            layer.ram_bytes,
        )
        for layer in profile.layers
    ]
    print_table(("Layer", "Operator", ">Cycles", ">ms", ">Share", ">Cycles/MAC", ">Weights", ">RAM"), rows)
    rate = f", {profile.cycles / profile.macs:.2f} per MAC" if profile.macs else ""
    print(f"Time      {profile.ms:.3f} ms at {profile.clock_mhz:g} MHz, {profile.source}")
    print(f"Cycles    {profile.cycles:,}{rate}")
    copied = profile.ram_bytes - profile.working_ram_bytes
    parts = f"{profile.working_ram_bytes:,} of working memory, {copied:,} of copied code and weights"
    print(f"RAM       {profile.ram_bytes:,} bytes: {parts}")
    print(f"Flash     about {profile.flash_bytes:,} bytes")
    print(f"Firmware  {', '.join(f'{name} {used:,}' for name, used in profile.memory.items() if used)}")
    if least := profile.least_ram:
        print(f"With the least RAM, {least.ram_bytes:,} bytes, it takes an estimated {least.ms:.3f} ms.")


def show_comparison(first: Profile, second: Profile) -> None:
    columns = [f">{title}" for title in (*compare.titles(first, second), "Change")]
    print_table(["Cycles by layer", *columns], compare.layer_rows(first, second))
    print_table(["Total", *columns], compare.total_rows(first, second))


def show_validation(result: Validation) -> None:
    if result.confusion is not None and len(result.labels) <= MATRIX_CLASSES:
        rows = [
            (f"{number} {result.labels[number]}", *row, f"{row[number] / sum(row):.1%}" if sum(row) else "")
            for number, row in enumerate(result.confusion.tolist())
        ]
        print_table(["True \\ predicted", *(f">{n}" for n in range(len(rows))), ">Right"], rows)
    elif result.confusion is not None:
        wrong = result.confusion - np.diag(result.confusion.diagonal())
        worst = (divmod(int(at), len(wrong)) for at in np.argsort(-wrong, axis=None)[:LISTED_CONFUSIONS])
        rows = [(result.labels[a], result.labels[b], int(wrong[a, b])) for a, b in worst if wrong[a, b]]
        print_table(("True", "Taken for", ">Samples"), rows)
    print(f"Samples     {result.samples:,}, on {result.ran_on}")
    if result.accuracy is not None:
        print(f"Accuracy    {result.accuracy:.2%}")
    print(f"Mismatches  {result.mismatches:,} against the reference")
    for sentence in describe_departures(result.departures):
        print(sentence)
