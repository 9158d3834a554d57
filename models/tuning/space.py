"""What a trial may change: the sizes around one preset, and for capsules what their thesis searched."""

from dataclasses import replace
from typing import Any

from ..rcnx.description import ACTIVATIONS
from ..rcnx.presets import Architecture, Level
from ..signals.presets import Stack
from ..training.task import OPTIMIZERS, Recipe

CHANNEL_STEP = 16  # so that each of 4 groups has a multiple of 4 channels, as the fast kernels want
CARDINALITIES = (1, 2, 4)
HEAD_SIZES = (8, 16, 24, 32)


def suggest(trial: Any, base: Architecture | Stack, recipe: Recipe) -> tuple[Architecture | Stack, Recipe]:
    """Draw a network and its recipe from an Optuna trial."""
    network = _suggest_stack(trial, base) if isinstance(base, Stack) else _suggest_capsules(trial, base)
    return network, replace(
        recipe,
        optimizer=trial.suggest_categorical("optimizer", OPTIMIZERS),
        learning_rate=trial.suggest_float("learning_rate", 0.01, 0.2, log=True),
    )


def _suggest_stack(trial: Any, base: Stack) -> Stack:
    return replace(
        base,
        width=trial.suggest_int("width", 8, 2 * base.width, step=8),
        depth=trial.suggest_int("depth", 1, base.depth + 1),
        kernel=trial.suggest_int("kernel", 3, 9, step=2),
    )


def _suggest_capsules(trial: Any, base: Architecture) -> Architecture:
    levels = tuple(
        _suggest_level(trial, level, f"level{number}") for number, level in enumerate(base.levels, 1)
    )
    # The choice goes where the preset has its own: between the levels, or else inside them.
    place = "activation" if base.activation == base.link_activation else "link_activation"
    return replace(
        base,
        levels=levels,
        stem=base.stem and _scaled(base.stem, levels[0].width / base.levels[0].width),
        head_size=trial.suggest_categorical("head_size", HEAD_SIZES),
        rounds=trial.suggest_int("rounds", 1, 4),
        **{place: trial.suggest_categorical("activation", ACTIVATIONS)},
    )


def _suggest_level(trial: Any, level: Level, name: str) -> Level:
    filters = trial.suggest_float(f"{name}_filters", 0.25, 1.25, step=0.25)
    width, inner, outer = (_scaled(count, filters) for count in (level.width, level.inner, level.outer))
    level = replace(level, width=width, inner=inner, outer=outer)
    if "resnext" in level.blocks:
        level = replace(level, cardinality=trial.suggest_categorical(f"{name}_cardinality", CARDINALITIES))
    if level.head_size:
        level = replace(level, head_size=trial.suggest_categorical(f"{name}_head_size", HEAD_SIZES))
    if level.grid:
        return replace(level, grid=trial.suggest_int(f"{name}_grid", 1, 2))
    return replace(
        level,
        capsule_kernel=trial.suggest_int(f"{name}_capsule_kernel", 3, 7, step=2),
        capsule_stride=trial.suggest_int(f"{name}_capsule_stride", 2, 3),
    )


def _scaled(channels: int, factor: float) -> int:
    return max(1, round(channels * factor / CHANNEL_STEP)) * CHANNEL_STEP
