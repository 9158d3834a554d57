"""Sound, through a front end that makes features of it."""

from pathlib import Path
from typing import NoReturn

import numpy as np

from ...common.errors import EdgesmithError
from ..network import Network, listed
from ..options import TaskOptions
from ..sound.front_end import FrontEnd
from ..sound.recipe import preset_names
from ..sound.recordings import SUFFIXES, read_recording
from .stream import Stream

FLOAT_TOLERANCE = 0.05  # single precision shows in the logarithm of a band far below the loudest


class Sound(Stream):
    kind = "sound"
    template = "inputs/sound.c.j2"
    c_file = "sound"
    suffixes = SUFFIXES
    sample_type = np.dtype(np.int16)

    def __init__(self, network: Network, options: TaskOptions) -> None:
        super().__init__(network, options)
        self.recipe = recipe = options.recipe or _refuse_without_recipe(network)
        has_state = any(op.has_state for op in network.ops)
        if len(network.inputs) != 1 or not FrontEnd(recipe, network.inputs[0]).fits():
            raise EdgesmithError(
                f"{network.name} takes {listed(network.inputs)}, which is not frames of the "
                f"{recipe.features} features that this recipe makes.",
                "Give --audio the recipe that the model was trained with.",
            )
        (tensor,) = network.inputs
        self.front_end = FrontEnd(recipe, tensor, has_state)
        if recipe.frames not in (0, self.front_end.frames):
            raise EdgesmithError(
                f"{network.name} takes {listed(network.inputs)}, and this recipe is for a model that takes "
                f"{recipe.frames} frames of {recipe.features} features.",
                'Give --audio the recipe that it was trained with. A .toml may start with preset = "NAME".',
            )
        self.ram_bytes = self.front_end.ram_bytes
        if not recipe.integer:
            self.tolerance = max(1, FLOAT_TOLERANCE / tensor.scale) if tensor.scale else FLOAT_TOLERANCE

    @classmethod
    def suits(cls, network: Network, options: TaskOptions) -> bool:
        return options.audio is not None

    @classmethod
    def stated_by(cls, network: Network, options: TaskOptions, data: Path) -> TaskOptions:
        if options.audio is None and options.input is None and cls.files_in(data, "train"):
            _refuse_without_recipe(network)
        return options

    def describe(self) -> str:
        recipe, front_end = self.recipe, self.front_end
        kind = "integer" if recipe.integer else "MFCC" if recipe.coefficients else "spectrum"
        window, hop = front_end.window_samples / recipe.rate, front_end.hop_samples / recipe.rate
        return (
            f"Sound: {recipe.rate:,} Hz, {front_end.frames} frames of {recipe.features} {kind} features "
            f"over {window:.3g} s, every {hop:.3g} s"
        )

    def signals(self, content: bytes, name: str) -> list[np.ndarray]:
        return [self.front_end.framed(read_recording(content, name, self.recipe.rate), name)]

    def features(self, signal: np.ndarray) -> np.ndarray:
        return self.front_end.windows(signal.ravel())

    def typical_signal(self) -> np.ndarray:
        length = self.front_end.window_samples + 2 * self.front_end.hop_samples
        return np.random.default_rng(0).integers(-3000, 3000, length, np.int16)


def _refuse_without_recipe(network: Network) -> NoReturn:
    raise EdgesmithError(
        f"{network.name} takes {listed(network.inputs)}, and nothing says how sound becomes that.",
        f"Give --audio with a .toml recipe, ESPHome's .json, or one of: {', '.join(preset_names())}.",
    )
