"""An `Architecture` as JSON: in a trained model's metadata, and in the file that `tune` writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from ...common.errors import EdgesmithError, refuse_newer
from ..training.task import Recipe
from .presets import Architecture, Level

METADATA_KEY = "edgesmith.architecture"
VERSION = 1
VERSION_WITH_RECIPE = 2
ACTIVATIONS = ("relu", "elu", "trainable_elu", "mish")
BLOCKS = ("resnext", "bottleneck", "basic")
LARGEST_NUMBER = 1024
MOST_PARTS = 8  # levels, blocks in a level, and routing rounds


def describe(architecture: Architecture) -> bytes:
    return json.dumps({"version": VERSION, **asdict(architecture)}, indent=1).encode()


def describe_trial(description: str, optimizer: str, learning_rate: float, steps: int) -> str:
    """A description, with how the network was trained in a run of `steps`."""
    recipe = {"optimizer": optimizer, "learning_rate": learning_rate, "steps": steps}
    return json.dumps(json.loads(description) | {"version": VERSION_WITH_RECIPE, "recipe": recipe}, indent=1)


def is_trial_file(network: str | Path) -> bool:
    return isinstance(network, Path) or network.lower().endswith(".json")


def is_description(content: bytes) -> bool:
    return content.startswith(b'{\n "version": ') and b'"levels": [' in content


def read_description(text: bytes, source: object) -> Architecture:
    with _refusing(source):
        fields = dict(json.loads(text))
        refuse_newer(fields.pop("version"), VERSION_WITH_RECIPE, source)
        fields.pop("recipe", None)
        levels = tuple(Level(**level | {"blocks": tuple(level["blocks"])}) for level in fields["levels"])
        fields["levels"] = levels
        architecture = Architecture(**fields)
        _check(architecture)
    return architecture


def with_described_recipe(recipe: Recipe, text: bytes, source: object) -> Recipe:
    """`recipe`, with a trial's optimizer and learning rate where it leaves them open."""
    with _refusing(source):
        found = dict(json.loads(text)).get("recipe")
        if found is None or recipe.optimizer not in (None, found["optimizer"]):
            return recipe  # one optimizer's rate says nothing of another's
        recipe = replace(recipe, optimizer=found["optimizer"])
        if recipe.learning_rate:
            return recipe
        if not 1 <= found["steps"] < 2**63:
            raise ValueError(f"steps cannot be {found['steps']!r}")
        return replace(recipe, learning_rate=found["learning_rate"], rate_found_at=found["steps"])


@contextmanager
def _refusing(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgesmithError(
            f"{source} does not describe a network: {error}.",
            "Start from a file that `edgesmith tune` wrote.",
        ) from error


def _check(architecture: Architecture) -> None:
    for part in (architecture, *architecture.levels):
        for name, value in vars(part).items():
            if name in ("levels", "blocks", "decoder", "plain_head") or (name, value) == ("grid", None):
                continue
            may_be_zero = name in ("stem", "routed_types") or (
                name == "head_size" and part is not architecture
            )
            choices = ACTIVATIONS if "activation" in name else range(not may_be_zero, LARGEST_NUMBER + 1)
            if value not in choices or isinstance(value, float):
                raise ValueError(f"{name} cannot be {value!r}")
    counts = (
        len(architecture.levels),
        architecture.rounds,
        *(len(level.blocks) for level in architecture.levels),
    )
    if not all(1 <= count <= MOST_PARTS for count in counts):
        raise ValueError(f"levels, blocks and rounds must each number 1 to {MOST_PARTS}")
    for level in architecture.levels:
        if level.inner % level.cardinality or not set(level.blocks) <= set(BLOCKS):
            raise ValueError(f"cardinality must divide inner, and blocks must be among {', '.join(BLOCKS)}")
