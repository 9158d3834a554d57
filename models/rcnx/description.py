"""An `Architecture` as JSON: in a trained model's metadata, and in the file that `tune` writes."""

import json
from dataclasses import asdict

from ...common.errors import refuse_newer
from ..training.trial_files import VERSION_WITH_RECIPE, refusing
from .presets import Architecture, Level

METADATA_KEY = "edgesmith.architecture"
VERSION = 1
ACTIVATIONS = ("relu", "elu", "trainable_elu", "mish")
BLOCKS = ("resnext", "bottleneck", "basic")
LARGEST_NUMBER = 1024
MOST_PARTS = 8  # levels, blocks in a level, and routing rounds


def describe(architecture: Architecture) -> bytes:
    return json.dumps({"version": VERSION, **asdict(architecture)}, indent=1).encode()


def read_description(text: bytes, source: object) -> Architecture:
    with refusing(source):
        fields = dict(json.loads(text))
        if "family" in fields:
            raise ValueError(f"it is for `train {fields['family']}`")
        refuse_newer(fields.pop("version"), VERSION_WITH_RECIPE, source)
        fields.pop("recipe", None)
        levels = tuple(Level(**level | {"blocks": tuple(level["blocks"])}) for level in fields["levels"])
        fields["levels"] = levels
        architecture = Architecture(**fields)
        _check(architecture)
    return architecture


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
