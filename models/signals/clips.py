"""Folders of recordings as clips of one length, each with its class and its speaker."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.console import track
from ...common.data import loosely
from ...common.data.files import ClassedFiles, Member
from ...common.errors import EdgesmithError
from ...tasks.inputs.sound import Sound
from ...tasks.outputs.events import NO_EVENT
from ...tasks.sound.recordings import SUFFIXES, read_recording
from ..training.parts import check_part

MAX_BYTES = 8 << 30
_BACKGROUND = ("silence", "noise", "background", "backgroundnoise")
_SPEECH_COMMANDS = r"([0-9a-f]+)_nohash_"


def is_background(label: str) -> bool:
    return loosely(label) in _BACKGROUND


def is_unknown(label: str) -> bool:
    return loosely(label) in NO_EVENT and not is_background(label)


@dataclass(frozen=True)
class Clips:
    sound: np.ndarray  # int16 [clips, samples]
    classes: np.ndarray
    labels: list[str]
    groups: np.ndarray  # numbers each clip's speaker, or else its recording
    has_speakers: bool


def read_clips(data: Path, rate: int, length: int, speaker: str | None) -> Clips:
    """`speaker` is a regular expression that finds the speaker's name in a file's path."""
    if not (members := Sound.files_in(data, "train")):
        raise EdgesmithError(
            f"There are no recordings at {data}.",
            f"Give one folder for each class, of {', '.join(SUFFIXES)}.",
        )
    files = ClassedFiles(members, "train")
    check_part(data, files.split)
    labels = files.class_names or ["sound"]
    targets = np.zeros(files.count, int) if files.targets is None else files.targets
    speakers = [
        _speaker(file, labels[target], speaker) for file, target in zip(files.members, targets, strict=True)
    ]
    if speaker and not any(speakers):
        raise EdgesmithError(
            f"--speaker matches no file, such as {'/'.join(files.members[0].parts)}.",
            "Give a regular expression with the name in brackets, such as '_([a-z]+)_' for 7_anna_12.wav.",
        )
    sound, owners = [], []
    recordings = track(files.read(np.arange(files.count)), "Reading recordings", files.count)
    for number, (name, content) in enumerate(recordings):
        label = labels[targets[number]]
        clips = list(_cut(read_recording(content, name, rate), length, loosely(label) in NO_EVENT))
        sound += clips
        owners += [number] * len(clips)
        if 2 * length * len(sound) > MAX_BYTES:
            raise EdgesmithError(
                f"{data} holds over {MAX_BYTES >> 30} GiB of sound.", "Train on a part of it."
            )
    names = [name or file.label for name, file in zip(speakers, files.members, strict=True)]
    groups = np.unique(names, return_inverse=True)[1]
    return Clips(np.stack(sound), targets[owners], labels, groups[owners], any(speakers))


def _speaker(file: Member, label: str, pattern: str | None) -> str | None:
    """By the user's pattern; else as Speech Commands names its files, or by a folder inside the class's."""
    try:
        found = re.search(pattern or _SPEECH_COMMANDS, "/".join(file.parts))
    except re.error as error:
        raise EdgesmithError(f"--speaker is not a regular expression: {error}.", "Correct it.") from error
    if found:
        return found[found.lastindex or 0]
    folders = file.parts[:-1]
    inside = folders[folders.index(label) + 1 :] if label in folders else ()
    return inside[0] if inside and not pattern else None


def _cut(samples: np.ndarray, length: int, is_continuous: bool) -> Iterator[np.ndarray]:
    """A short recording is filled with silence. A long one of an event gives its loudest part."""
    if len(samples) <= length:
        yield np.pad(samples, (0, length - len(samples)))
    elif is_continuous:
        yield from samples[: len(samples) // length * length].reshape(-1, length)
    else:
        energy, half = np.cumsum(np.square(samples, dtype=float)), length // 2
        middle = np.argmax(energy[half:] - energy[:-half]) + half // 2
        start = np.clip(middle - half, 0, len(samples) - length)
        yield samples[start : start + length].copy()
