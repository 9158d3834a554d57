"""When words are spoken in long recordings, and how a model's events compare with that."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ...common.data import Dataset, loosely
from ...common.data.files import ClassedFiles, Member, list_members, read_members
from ...common.errors import EdgesmithError

LATEST_HIT = 1.0  # seconds after a word's end in which an event still belongs to it


class Spoken(NamedTuple):
    label: int
    start: float
    end: float


class Heard(NamedTuple):
    label: int
    score: float
    seconds: float


def count_hits(heard: Sequence[Heard], spoken: Sequence[Spoken]) -> tuple[int, int]:
    """The words that got an event, and the events that belong to no word."""
    found = [
        {
            word
            for word in spoken
            if word.label == event.label and word.start <= event.seconds <= word.end + LATEST_HIT
        }
        for event in heard
    ]
    return len(set().union(*found)), found.count(set())


def read_spoken(dataset: Dataset, labels: Sequence[str], is_event: np.ndarray) -> list[list[Spoken]] | None:
    """For each recording, from an Audacity label file of its name or MLPerf Tiny's JSON. None without any."""
    if not isinstance(dataset.source, ClassedFiles):
        return None
    recordings = [dataset.source.members[index] for index in dataset.indices]
    stems = {_stem(recording) for recording in recordings}
    if dataset.path.is_file() and recordings[0].handle is None:
        beside = [dataset.path.with_suffix(suffix) for suffix in (".txt", ".json")]
        others = [Member(path.parent, (path.name,)) for path in beside if path.is_file()]
    else:
        others = list_members(dataset.path, dataset.source.split or "test")
    tracks = [file for file in others if file.parts[-1].lower().endswith(".txt") and _stem(file) in stems]
    lists = [file for file in others if file.parts[-1].lower().endswith(".json")]
    words = {loosely(label): number for number, label in enumerate(labels) if is_event[number]}
    times = {
        _stem(file): list(_track(text, file, words))
        for file, text in zip(tracks, read_members(tracks), strict=True)
    }
    for file, text in zip(lists, read_members(lists), strict=True):
        times |= _windows(text, file, words)
    return [times.get(_stem(recording), []) for recording in recordings] if stems & times.keys() else None


def _stem(file: Member) -> PurePosixPath:
    return PurePosixPath(*file.parts).with_suffix("")


def _track(content: bytes, file: Member, words: dict[str, int]) -> Iterator[Spoken]:
    """Lines of start, end and label. Other labels are words that the model should ignore."""
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        fields = line.split(None, 2)
        if not fields or fields[0] == "\\":  # Audacity puts a label's frequencies on such a line
            continue
        try:
            start, end = (float(field.replace(",", ".")) for field in fields[:2])
        except ValueError:
            start = end = math.nan
        name = loosely("".join(fields[2:])) or (next(iter(words)) if len(words) == 1 else "")
        if not 0 <= start <= end or not name:
            raise EdgesmithError(
                f"Line {number} of {file.label} is not a start, an end and a label: {line[:60]!r}.",
                "Write seconds, as Audacity exports its labels: 1.0 1.6 yes",
            )
        if name in words:
            yield Spoken(words[name], start, end)


def _windows(content: bytes, file: Member, words: dict[str, int]) -> dict[PurePosixPath, list[Spoken]]:
    if b"detection_windows" not in content:
        return {}
    try:
        (word,) = words.values()
        return {
            _stem(file._replace(parts=(*file.parts[:-1], entry["wav_file"]))): [
                Spoken(word, float(start), float(end)) for start, end in entry["detection_windows"]
            ]
            for entry in json.loads(content)
        }
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgesmithError(
            f"{file.label} does not give the times of one wake word as MLPerf Tiny does.",
            "List each wav_file with its detection_windows, or give Audacity label files.",
        ) from error
