"""The .json that `tune` writes and `train` reads: a network's description, with how it was trained."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...common.errors import EdgesmithError
from .task import Recipe

VERSION_WITH_RECIPE = 2


def describe_trial(description: str, optimizer: str, learning_rate: float, steps: int) -> str:
    """A description, with how the network was trained in a run of `steps`."""
    recipe = {"optimizer": optimizer, "learning_rate": learning_rate, "steps": steps}
    fields = json.loads(description)
    return json.dumps(
        fields | {"version": max(fields["version"], VERSION_WITH_RECIPE), "recipe": recipe}, indent=1
    )


def is_trial_file(network: str | Path) -> bool:
    return isinstance(network, Path) or network.lower().endswith(".json")


def is_description(content: bytes) -> bool:
    return content.startswith(b'{\n "version": ') and (b'"levels": [' in content or b'"family": ' in content)


def family_of(file: Path) -> str:
    """The subcommand of `train` that takes it."""
    with refusing(file):
        return str(dict(json.loads(file.read_bytes())).get("family", "rcnx"))


def with_described_recipe(recipe: Recipe, text: bytes, source: object) -> Recipe:
    """`recipe`, with a trial's optimizer and learning rate where it leaves them open."""
    with refusing(source):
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
def refusing(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgesmithError(
            f"{source} does not describe a network: {error}.",
            "Start from a file that `edgesmith tune` wrote.",
        ) from error
