"""The size of a network, as data, and as JSON: in a trained model's metadata and in the file of a trial."""

import json
from dataclasses import asdict, dataclass

from ...common.errors import refuse_newer
from ..training.trial_files import refusing

VERSION = 3  # 1 and 2 describe capsule networks
LIMITS = {"width": range(4, 513), "depth": range(1, 9), "kernel": range(1, 32)}


@dataclass(frozen=True)
class Stack:
    family: str
    width: int  # channels of the layers along time
    depth: int  # stages, each of which halves the time steps
    kernel: int  # time steps that a layer reads

    def describe(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode()


PRESETS = {
    "keywords": Stack("keywords", width=48, depth=3, kernel=5),
    "series": Stack("series", width=16, depth=3, kernel=5),
}


def read_stack(text: bytes, family: str, source: object) -> Stack:
    with refusing(source):
        fields = dict(json.loads(text))
        refuse_newer(fields["version"], VERSION, source)
        if fields.get("family") != family:
            raise ValueError(f"it is not for `train {family}`")
        for name, allowed in LIMITS.items():
            if type(fields[name]) is not int or fields[name] not in allowed:
                raise ValueError(f"{name} cannot be {fields[name]!r}")
        return Stack(family, **{name: fields[name] for name in LIMITS})
