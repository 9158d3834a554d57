"""Two profiles side by side."""

from difflib import SequenceMatcher
from itertools import zip_longest

from .record import LayerProfile, Profile

Pair = tuple[LayerProfile | None, LayerProfile | None]


def pair_layers(first: Profile, second: Profile) -> list[Pair]:
    """In order, matched by name where most names agree, and otherwise by kind."""
    shared = {layer.name for layer in first.layers} & {layer.name for layer in second.layers}
    by_name = 2 * len(shared) >= min(len(first.layers), len(second.layers))
    keys = [[layer.name if by_name else layer.kind for layer in side.layers] for side in (first, second)]
    pairs: list[Pair] = []
    for _, start, end, other_start, other_end in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():
        pairs += zip_longest(first.layers[start:end], second.layers[other_start:other_end])
    return pairs


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before else ""


def total_rows(first: Profile, second: Profile) -> list[tuple[str, str, str, str]]:
    figures = [
        ("Cycles", first.cycles, second.cycles),
        ("MACs", first.macs, second.macs),
        ("RAM bytes", first.ram_bytes, second.ram_bytes),
        ("Flash bytes", first.flash_bytes, second.flash_bytes),
    ]
    times = [f"{side.ms:.3f}{' (estimated)' if side.estimated else ''}" for side in (first, second)]
    return [
        ("ms", times[0], times[1], change(first.ms, second.ms)),
        *((name, f"{before:,}", f"{after:,}", change(before, after)) for name, before, after in figures),
    ]


def layer_rows(first: Profile, second: Profile) -> list[tuple[str, str, str, str]]:
    return [
        (
            " / ".join(dict.fromkeys(layer.name for layer in (before, after) if layer)),
            f"{before.cycles:,}" if before else "",
            f"{after.cycles:,}" if after else "",
            change(before.cycles, after.cycles) if before and after else "",
        )
        for before, after in pair_layers(first, second)
    ]


def titles(first: Profile, second: Profile) -> tuple[str, str]:
    return (first.model, second.model) if first.model != second.model else (first.model, "compared")
