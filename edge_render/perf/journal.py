"""Measurements, saved one by one as they are made, so that a run can resume."""

import itertools
import json
import math
import os
from pathlib import Path
from typing import Any

from ...common.console import note
from ...common.errors import EdgesmithError, refuse_newer
from ...common.files import write_file
from .sources import Setting

VERSION = 1
REVISION = "renderer revision"


class Journal:
    """One JSON object a line: first what is measured, and on what; then a setting and its time."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path = path
        self._header = json.loads(json.dumps({"version": VERSION, "source": identity}))
        self._started = False

    def resume(self) -> list[tuple[Setting, float]]:
        if not self.path.exists():
            return []
        # What follows the last line break was cut short while it was written.
        whole, _, _ = self.path.read_bytes().rpartition(b"\n")
        remedy = "Choose another output, or delete that file to start afresh."
        try:
            header, *entries = [json.loads(line) for line in whole.splitlines() if line.strip()]
            refuse_newer(header["version"], VERSION, self.path)
            measured = [(dict(entry["setting"]), float(entry["time"] or math.nan)) for entry in entries]
            changed = [
                key for key, value in self._header["source"].items() if header["source"].get(key) != value
            ]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise EdgesmithError(f"{self.path} is not a list of measurements.", remedy) from error
        if all(math.isnan(time) for _, time in measured):
            return []  # nothing worked last time, and its cause may be mended now
        if REVISION in changed:
            names = (self.path.with_suffix(f".old{number}.jsonl") for number in itertools.count(1))
            kept = self.path.rename(next(name for name in names if not name.exists()))
            note(f"Measuring afresh: the earlier times are another renderer's, and are kept in {kept}.")
            return []
        if changed:
            raise EdgesmithError(f"{self.path} holds measurements with a different {changed[0]}.", remedy)
        os.truncate(self.path, len(whole) + 1)
        self._started = True
        return measured

    def add(self, setting: Setting, time: float) -> None:
        if not self._started:
            write_file(self.path, json.dumps(self._header) + "\n")
            self._started = True
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps({"setting": setting, "time": None if math.isnan(time) else time}) + "\n")
