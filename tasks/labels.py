"""Class names: from a labels file, or from a model's metadata."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..common.errors import EdgesmithError, refuse_newer

METADATA_KEY = "edgesmith.labels"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 << 20
LEAST_DISTINCT_SHARE = 0.99
_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(\S.*)")
_HEADING = re.compile(r"[^\d,;\t]*[,;\t][^\d,;\t]+")  # of two columns, such as "id,name"


def read_labels(path: Path, count: int | None = None) -> list[str]:
    """One name a line. Empty lines are skipped. So are class numbers from 0, and a heading above those."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EdgesmithError(f"{path} is over {MAX_FILE_BYTES >> 20} MB.", "Give a file of class names.")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise EdgesmithError(f"{path} is not UTF-8 text.", "Save it as UTF-8, one name a line.") from error
    labels = _without_numbers([label for line in lines if (label := _bare(line))])
    if any(re.search(r"[\x00-\x08\x0b-\x1f]", label) for label in labels):
        raise EdgesmithError(f"{path} holds control characters.", "Save it as UTF-8, one name a line.")
    if not labels:
        raise EdgesmithError(f"{path} holds no labels.", "Write one class name a line.")
    if count is not None and len(labels) != count:
        raise EdgesmithError(
            f"{path} has {len(labels)} labels (the first is {labels[0][:40]!r}) for {count} classes.",
            "Write one name a line, in the order of the model's outputs, with no heading.",
        )
    return labels


def _bare(line: str) -> str:
    """Without the padding, empty cells and quotes that a spreadsheet adds."""
    text = line.strip().rstrip(",;\t").strip()
    is_quoted = re.fullmatch(r'"(?:[^"]++|"")*+"', text)
    return text[1:-1].replace('""', '"') if is_quoted else text


def _without_numbers(lines: list[str]) -> list[str]:
    rows = lines[1:] if lines and _HEADING.fullmatch(lines[0]) else lines
    names = {int(match[1]): _bare(match[2]) for row in rows if (match := _NUMBERED.fullmatch(row))}
    if sorted(names) != list(range(len(rows))):
        return lines
    # In "0 people", "1 person", "2 people" the numbers tell the classes apart. ImageNet has just two repeats.
    if len(set(names.values())) < LEAST_DISTINCT_SHARE * len(names):
        return lines
    return [names[number] for number in range(len(names))]


def labels_to_metadata(labels: Sequence[str]) -> dict[str, bytes]:
    return {METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "labels": list(labels)}).encode()}


def labels_from_metadata(metadata: Mapping[str, bytes]) -> list[str] | None:
    if METADATA_KEY not in metadata:
        return None
    try:
        stored = json.loads(metadata[METADATA_KEY])
        refuse_newer(stored["version"], FORMAT_VERSION, "The model's list of labels")
        return [str(label).encode().decode() for label in stored["labels"]]  # refuses lone surrogates
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise EdgesmithError(
            "The model's labels are damaged.", "Give --labels, or convert it again."
        ) from error
