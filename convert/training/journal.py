"""A checkpoint of several runs of training, one after another, as one .npz that holds no code."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError, refuse_newer
from ...common.files import staged
from ...common.unpacking import check_zip
from ..graph.ir import Graph
from ..graph.reader import read_tflite
from ..graph.writer import write_tflite
from .position import Position

VERSION = 1
_MOST_BYTES = 8 << 30


def is_journal(content: bytes) -> bool:
    return b"edgesmith_journal.npy" in content[:100]


class Journal:
    """Each run has a name. A finished one is kept as its result, and the current one as its start and state.

    `identity` changes with the model, the data and the options, so that no other job resumes from it.
    With `force`, another job's file is replaced.
    """

    def __init__(self, path: Path, identity: str, force: bool = False) -> None:
        self.path = path
        self._header = {"version": VERSION, "identity": identity, "losses": {}, "current": None}
        self._arrays: dict[str, np.ndarray] = {}
        with suppress(*[EdgesmithError] * force):
            if path.exists():
                self._read(identity)

    def result(self, name: str, model_name: str) -> tuple[Graph, float] | None:
        loss = self._header["losses"].get(name)
        return None if loss is None else (read_tflite(self._arrays[name].tobytes(), model_name), loss)

    def unfinished(self, name: str, model_name: str) -> tuple[Graph, Position, list[np.ndarray]] | None:
        current = self._header["current"]
        if not current or current["name"] != name:
            return None
        state, best = (
            [self._arrays[f"{kind} {n}"] for n in range(current["size"])] for kind in ("state", "best")
        )
        return (
            read_tflite(self._arrays["start"].tobytes(), model_name),
            Position(**current["position"], best=best),
            state,
        )

    def finish(self, name: str, graph: Graph, loss: float) -> None:
        self._header["losses"][name], self._header["current"] = loss, None
        self._arrays = {key: x for key, x in self._arrays.items() if key in self._header["losses"]}
        self._write({name: _content(graph)})

    def pause(self, name: str, start: Graph, at: Position, state: list[np.ndarray]) -> None:
        self._header["current"] = {
            "name": name,
            "size": len(state),
            "position": {"step": at.step, "rate_factor": at.rate_factor, "best_loss": at.best_loss},
        }
        arrays = {
            f"{kind} {n}": x for kind, xs in (("state", state), ("best", at.best)) for n, x in enumerate(xs)
        }
        self._write(arrays | {"start": _content(start)})

    def _write(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays |= arrays
        with staged(self.path) as draft, draft.open("wb") as file:
            np.savez(file, edgesmith_journal=json.dumps(self._header), allow_pickle=False, **self._arrays)

    def _read(self, identity: str) -> None:
        try:
            check_zip(self.path, _MOST_BYTES)
            with np.load(self.path) as saved:
                header = json.loads(str(saved["edgesmith_journal"]))
                refuse_newer(header["version"], VERSION, self.path)
                if header["identity"] != identity:
                    raise EdgesmithError(
                        f"{self.path} is from a run with another model, other data or other options.",
                        "Run that again to finish it, or give --force to start anew.",
                    )
                self._arrays = {key: saved[key] for key in saved.files if key != "edgesmith_journal"}
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise EdgesmithError(
                f"The checkpoint {self.path} is damaged.", "Delete it to start again."
            ) from error
        self._header = header
        note(f"Resuming from {self.path}.")


def _content(graph: Graph) -> np.ndarray:
    return np.frombuffer(write_tflite(graph), np.uint8)
