"""Profiles, printed for a person."""

from ..host_tools.profile import compare
from ..host_tools.profile.record import Profile
from .output import print_table


def show_profile(profile: Profile) -> None:
    rows: list[tuple[object, ...]] = [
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
    for step in profile.steps:
        share = f"+{step.cycles / max(profile.cycles, 1):.1%}"
        rows.append((step.name, step.kind, step.cycles, f"{step.ms:.3f}", share, "", "", step.ram_bytes))
    print_table(("Layer", "Operator", ">Cycles", ">ms", ">Share", ">Cycles/MAC", ">Weights", ">RAM"), rows)
    rate = f", {profile.cycles / profile.macs:.2f} per MAC" if profile.macs else ""
    print(f"Time      {profile.ms:.3f} ms at {profile.clock_mhz:g} MHz, {profile.source}")
    if profile.steps:
        total = profile.ms + sum(step.ms for step in profile.steps)
        print(f"          {total:.3f} ms with the {' and the '.join(step.name for step in profile.steps)}")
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
