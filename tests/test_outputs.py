"""Outputs appear whole or not at all, and never in place of an input."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from edgesmith.cli.main import app
from edgesmith.common.errors import EdgesmithError
from edgesmith.host_tools.demo import SAMPLES
from support.small_models import classifier, saved
from support.volumes import blobs
from typer.testing import CliRunner

# Stops the command just after it has opened a file under `out` for writing, which empties that file.
STOPPED = """
import io, os, signal, sys
from edgesmith.cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
how, real_open = sys.argv.pop(1), io.open

def open_and_stop(file, mode="r", *arguments, **options):
    opened = real_open(file, mode, *arguments, **options)
    if "w" in mode and not isinstance(file, int) and os.path.abspath(file).startswith(os.path.abspath("out")):
        signal.raise_signal(signal.SIGINT) if how == "interrupted" else os._exit(137)
    return opened

io.open = __builtins__.open = open_and_stop
main()
"""
WRITERS = {
    "convert m.tflite -o out/m.tflite": ["m.tflite"],
    "header m.tflite -o out": ["model_data.h", "model_ops.cpp"],
    "compile m.tflite -o out": ["model.c", "model.h"],
    "build m.tflite -o out/fw.bin": ["fw.bin", "fw.elf", "fw.hex"],
    "profile m.tflite --html out/p.html -o out/p.json": ["p.html", "p.json"],
    "segment scan.xyz -o out/s.ply --units m": ["s.ply", "s.png"],
    "scenes -o out/s.h5 --slices 1 --sampling surface": ["s.h5", "s.png"],
    "render v.npy -o out/v.png --size 32": ["v.png"],
}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(classifier(classes=2), Path("m.tflite"))
    np.savetxt("scan.xyz", np.random.default_rng(0).uniform(0, 5, (500, 3)))
    np.save("v.npy", blobs())
    Path("labels.txt").write_text("cat\ndog\n", encoding="utf-8")
    Path("times.csv").write_text("n,ms\n" + "".join(f"{n},{2 * n}\n" for n in range(1, 40)), encoding="utf-8")
    Path("ramp.csv").write_text("value,colour,opacity\n0,black,0\n255,white,1\n", encoding="utf-8")
    shutil.copytree(SAMPLES, "pictures")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("how", "status"), [("killed", 137), ("interrupted", 130)])
@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command.split()[0])
def test_a_command_stopped_as_it_writes_leaves_the_earlier_output_whole(inputs, command, how, status):
    (inputs / "out").mkdir()
    for name in WRITERS[command]:
        (inputs / "out" / name).write_bytes(b"earlier")
    before = contents(inputs)

    done = subprocess.run([sys.executable, "-c", STOPPED, how, *command.split()], capture_output=True)

    assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr
    after = contents(inputs)
    assert after.items() >= before.items()
    assert how == "killed" or after == before  # Ctrl-C also takes its drafts away


@pytest.mark.parametrize(
    ("source", "name", "command"),
    [
        ("m.tflite", "x.tflite", "convert x.tflite -o pictures/../x.tflite"),
        ("labels.txt", "labels.h", "header m.tflite --labels labels.h -o ."),
        ("labels.txt", "fw.hex", "build m.tflite --labels fw.hex -o fw.bin"),
        ("m.tflite", "x.tflite", "profile x.tflite --html x.tflite"),
        ("labels.txt", "log.csv", "monitor --log log.csv --record log.csv"),
        ("pictures/star/0.png", "pictures/star/1.png", "demo --image pictures/star/1.png -o ."),
        ("m.tflite", "x.keras", "train rcnx-chip --data pictures --from x.keras -o x.keras"),
        ("scan.xyz", "x.xyz", "segment x.xyz -o x.xyz"),
        ("ramp.csv", "x.png", "render v.npy --transfer x.png -o x.png --size 32"),
        ("times.csv", "x.csv", "perf learn x.csv -o x.csv"),
        ("times.csv", "x.csv", "perf predict p.perf x.csv -o x.csv"),
    ],
    ids=lambda value: value.split()[0],
)
def test_no_command_overwrites_its_input(inputs, source, name, command):
    shutil.copy(source, name)
    before = contents(inputs)
    with pytest.raises(EdgesmithError, match="is an input of this command"):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert contents(inputs) == before
