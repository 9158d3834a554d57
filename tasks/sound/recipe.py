"""One description of a front end, from which both the NumPy and the C follow."""

import difflib
import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ...common.errors import EdgesmithError

PRESETS = Path(__file__).with_name("recipes")
MAX_FILE_BYTES = 1 << 20
SMALLEST_FFT, LARGEST_FFT = 64, 8192
MAX_SECONDS = 60


@dataclass(frozen=True)
class AudioRecipe:
    """Lengths are in samples. The steps apply in the order of the fields."""

    rate: int = 16000
    window: int = 480
    stride: int = 320
    fft: int = 512
    centred: bool = False  # half a window of zeros stands before and after a file, as in librosa
    bands: int = 40
    low_hz: float = 20.0
    high_hz: float = 4000.0

    # TensorFlow Lite Micro's integer front end, in place of the float steps below.
    integer: bool = False
    noise_smoothing: tuple[float, float] = (0.025, 0.06)  # of even and odd bands
    least_signal: float = 0.05  # the share that noise reduction always leaves
    pcan: bool = True
    pcan_strength: float = 0.95
    pcan_offset: float = 80.0
    full_scale: int = 0  # if set, features from 0 to this span the int8 range, whatever the input's scale

    by_peak: bool = False  # samples are divided by the largest in the model's window, and not by 32768
    pre_emphasis: float = 0.0
    taper: Literal["hann", "hamming", "none"] = "hann"
    symmetric: bool = False
    power: Literal[1, 2] = 1
    gain: float = 1.0
    filters: Literal["tensorflow", "librosa", "torchaudio", "none"] = "tensorflow"
    log: Literal["ln", "log10", "db", "none"] = "ln"
    log_offset: float = 1e-6
    coefficients: int = 0  # of the DCT; 0 leaves it out
    dct: Literal["tensorflow", "orthonormal"] = "tensorflow"
    scale: float = 1.0
    offset: float = 0.0
    clip: tuple[float, float] = (-math.inf, math.inf)

    # How a model listens with these features.
    frames: int = 0  # if set, the recipe is that of one model, whose input has this many
    hop: int = 5  # frames from one run to the next; a model with state takes each frame once
    smoothing: int = 3  # runs whose scores are averaged
    threshold: float = 0.8
    pause: float = 1.0  # seconds after an event in which no other is reported
    lead: tuple[float, float] = (0.0, 0.0)  # seconds of silence that a file gets before and after it
    scored_frames: tuple[int, int] = (0, 0)  # if set, the first and last frame of a clip that count
    anomaly: bool = False  # the model is an autoencoder, whose error is the result
    labels: tuple[str, ...] = ()

    @property
    def band_count(self) -> int:
        return self.fft // 2 + 1 if self.filters == "none" else self.bands

    @property
    def features(self) -> int:
        """The values of one frame."""
        return self.coefficients or self.band_count

    @property
    def frame_span(self) -> int:
        """The samples that a frame waits for. A peak is taken over whole strides, so over a whole clip."""
        return -(-self.window // self.stride) * self.stride if self.by_peak else self.window

    def samples_for(self, frames: int) -> int:
        return (frames - 1) * self.stride + self.frame_span

    def settings(self) -> dict[str, Any]:
        """All of them, as JSON can hold them: a stored model must not change with our defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value != (-math.inf, math.inf)}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_recipe(source: str | Path) -> AudioRecipe:
    """A preset's name, a TOML file, or the JSON manifest of an ESPHome wake word."""
    name = _word(str(source)).replace("_", "-")
    path = PRESETS / f"{name}.toml" if name in preset_names() else Path(source)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise EdgesmithError(
            f"{source} is not a recipe for sound.",
            f"Give a .toml file, ESPHome's .json, or one of: {', '.join(preset_names())}.",
        )
    is_manifest = path.suffix.lower() == ".json"
    try:
        text = path.read_text(encoding="utf-8-sig")
        stated = json.loads(text) if is_manifest else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise EdgesmithError(
            f"{path} cannot be read: {error}.", "Correct it, and save it as UTF-8."
        ) from error
    if not stated:
        raise EdgesmithError(f"{path} holds no settings.", "See the manual's page on sound for a recipe.")
    return recipe_from(_manifest_settings(stated, path) if is_manifest else stated, path)


def recipe_from(stated: Mapping[str, Any], source: object) -> AudioRecipe:
    settings = {_word(key): value for key, value in stated.items()}
    preset = _word(str(settings.pop("preset", ""))).replace("_", "-")
    if preset and preset not in preset_names():
        raise EdgesmithError(f"{source} names no known preset.", f"Give one of: {', '.join(preset_names())}.")
    kinds = {field.name: field.type for field in fields(AudioRecipe)}
    for key in settings.keys() - kinds.keys():
        close = difflib.get_close_matches(key, kinds, 1)
        remedy = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(kinds)}."
        raise EdgesmithError(f"{source} has the unknown setting {key!r}.", remedy)
    values = {key: _typed(value, kinds[key], f"{key} in {source}") for key, value in settings.items()}
    recipe = replace(read_recipe(preset) if preset else AudioRecipe(), **{"frames": 0} | values)
    if "window" in values and "fft" not in values:
        recipe = replace(recipe, fft=max(1 << (recipe.window - 1).bit_length(), SMALLEST_FFT))
    for rule in _broken_rules(recipe):
        raise EdgesmithError(f"The recipe {source} cannot be used: {rule}.", "Correct that setting.")
    return recipe


def _manifest_settings(manifest: Any, path: Path) -> dict[str, Any]:
    try:
        micro = manifest["micro"]
        is_first = manifest.get("version") == 1  # it has no step, and another name for the window
        return {
            "preset": "micro-wake-word",
            "stride": 16 * (20 if is_first else float(micro["feature_step_size"])),
            "smoothing": micro["sliding_window_average_size" if is_first else "sliding_window_size"],
            "threshold": micro["probability_cutoff"],
            "labels": [manifest["wake_word"]],
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise EdgesmithError(
            f"{path} is not the manifest of an ESPHome wake word: {error} is missing or wrong.",
            "Give the .json that came with the model, or write a .toml recipe.",
        ) from error


def _word(text: str) -> str:
    return text.strip().lower().replace("-", "_").replace(" ", "_")


def _typed(value: Any, kind: Any, subject: str) -> Any:
    allowed = get_args(kind)
    if get_origin(kind) is tuple:
        if isinstance(value, list | tuple) and (... in allowed or len(value) == len(allowed)):
            return tuple(_typed(item, allowed[0], subject) for item in value)
        wanted = "a list of names" if ... in allowed else "two numbers in brackets"
    elif get_origin(kind) is Literal:
        if (choice := _word(value) if isinstance(value, str) else value) in allowed:
            return allowed[allowed.index(choice)]
        wanted = f"one of {', '.join(map(str, allowed))}"
    else:
        is_number = type(value) in (int, float) and abs(value) < 1e30
        if (kind is float and is_number) or (kind is int and is_number and value == int(value)):
            return kind(value)
        if kind in (bool, str) and type(value) is kind:
            return value
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "a name"}[kind]
    raise EdgesmithError(f"{subject} is {value!r}.", f"Give {wanted}.")


def _broken_rules(recipe: AudioRecipe) -> Iterator[str]:
    is_power_of_two = recipe.fft & (recipe.fft - 1) == 0
    shares = (*recipe.noise_smoothing, recipe.least_signal, recipe.pre_emphasis, recipe.pcan_strength)
    rules = {
        "rate must be from 1,000 to 192,000 Hz": 1000 <= recipe.rate <= 192_000,
        f"fft must be a power of two from {SMALLEST_FFT} to {LARGEST_FFT}": is_power_of_two
        and SMALLEST_FFT <= recipe.fft <= LARGEST_FFT,
        "window is in samples, and must be from 32 to the length of fft": 32 <= recipe.window <= recipe.fft,
        "stride is in samples, and must be from 16 to the length of window": 16
        <= recipe.stride
        <= recipe.window,
        "bands must be from 1 to half of fft": 1 <= recipe.bands <= recipe.fft // 2,
        "low_hz must be below high_hz": 0 <= recipe.low_hz < recipe.high_hz,
        "high_hz must be at most half of rate": recipe.high_hz <= recipe.rate / 2,
        "coefficients must be at most bands": 0 <= recipe.coefficients <= recipe.band_count,
        "gain must be above 0, and log_offset not below": recipe.gain > 0 and recipe.log_offset >= 0,
        "clip must give its lower limit first": recipe.clip[0] < recipe.clip[1],
        "noise_smoothing, least_signal, pre_emphasis and pcan_strength must be from 0 to 1": all(
            0 <= share <= 1 for share in shares
        ),
        "pcan_offset must be above 0, and full_scale not below": recipe.pcan_offset > 0 <= recipe.full_scale,
        "the integer front end has no by_peak, pre_emphasis or coefficients, and needs mel filters": not (
            recipe.integer
            and (recipe.by_peak or recipe.pre_emphasis or recipe.coefficients or recipe.filters == "none")
        ),
        "hop and smoothing must be from 1 to 100": 1 <= recipe.hop <= 100 and 1 <= recipe.smoothing <= 100,
        "threshold must be from 0 to 1": 0 <= recipe.threshold <= 1,
        f"pause and lead must be from 0 to {MAX_SECONDS} seconds": all(
            0 <= seconds <= MAX_SECONDS for seconds in (recipe.pause, *recipe.lead)
        ),
        "scored_frames must give its first frame first": 0
        <= recipe.scored_frames[0]
        <= recipe.scored_frames[1],
    }
    return (rule for rule, holds in rules.items() if not holds)
