"""Seeded damage to each format that we parse ourselves gives a result or a clean refusal."""

import contextlib
import json
import random
import re

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.perf.features import Encoder
from edgesmith.edge_render.perf.opening import open_timings
from edgesmith.edge_render.volume_files import load_volume

WORDS = [
    "",
    "0",
    "-1",
    "1e999",
    "1e308",
    "NaN",
    "null",
    "[]",
    "{}",
    '""',
    '"x"',
    "true",
    "99999999999",
    "[[1]]",
]
SPACE = {
    "input": {"a": "int", "b": "float", "c": "enum"},
    "output": {"ms": "float"},
    "scale": {"a": "1/8"},
    "generate": [["multiply", ["a", "b"]]],
    "sampling": {"a": {"values": [1, 2]}, "b": {"range": [1, 9]}, "c": {"values": ["p", "q"]}},
}
CACHE = {
    "device_name": "G",
    "tune_params_keys": ["a"],
    "objective": "time",
    "cache": {"1": {"a": 1, "time": 2}, "2": {"a": 2, "time": 3}},
}


def start_learning(path, command=None):
    source = open_timings(path, command=command)
    rows = source.draw(np.random.default_rng(0), 20, [])
    assert np.isfinite(Encoder.fit(source.space, rows)(rows)).all()
    assert isinstance(source.target, str)


FORMATS = {
    "v.dat": (
        "ObjectFileName: v.raw\nResolution: 4 3 2\nSliceThickness: 1 2 3\nFormat: UCHAR\n",
        load_volume,
    ),
    "v.mhd": (
        "DimSize = 4 3 2\nElementSpacing = 1 2 3\nOffset = 0 0 0\nHeaderSize = 0\n"
        "TransformMatrix = 1 0 0 0 1 0 0 0 1\nElementType = MET_UCHAR\nElementDataFile = v.raw\n",
        load_volume,
    ),
    "space.json": (json.dumps(SPACE), lambda path: start_learning(path, "bench {a} {b} {c}")),
    "cache.json": (json.dumps(CACHE), start_learning),
}


@pytest.mark.parametrize("name", FORMATS)
def test_damage(tmp_path, name):
    text, read = FORMATS[name]
    (tmp_path / "v.raw").write_bytes(bytes(range(24)))
    spans = [found.span() for found in re.finditer(r'"[^"]*"|\w+', text)]
    spans += [found.span() for found in re.finditer(r"\[[^][]*\]|\{[^{}]*\}", text)]
    cases = [text[:start] + word + text[end:] for start, end in spans for word in WORDS]
    for damaged in random.Random(0).sample(cases, 150):
        (tmp_path / name).write_text(damaged)
        with contextlib.suppress(EdgesmithError, FileNotFoundError):
            read(tmp_path / name)
