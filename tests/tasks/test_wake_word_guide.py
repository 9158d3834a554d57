"""docs/guides/wake-word.md, with a model that listens for a whistle, and the recipe in docs/sound.md."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import soundfile
from edgesmith.convert.conversion import convert_model
from edgesmith.tasks.sound.recipe import read_recipe
from support.sounds import recording, whistle_model

DOCS = Path(__file__).parents[2] / "docs"
MAIN = """
#include <stdio.h>
void on_wake_word(const char *word) { puts(word); }
int main(void)
{
    int16_t block[123];
    FILE *file = fopen("raw", "rb");
    model_init();
    for (int count; (count = (int)fread(block, 2, 123, file)) > 0;) on_sound(block, count);
}
"""


def test_the_guide(edgesmith, tool, tmp_path):
    guide = (DOCS / "guides" / "wake-word.md").read_text(encoding="utf-8")
    trained = whistle_model(tmp_path / "float.tflite", bands=40, band=27, weight=0.5, bias=-25)
    levels = np.linspace(0, 26, 20, dtype=np.float32)[:, None, None] * np.ones((5, 40), np.float32)
    convert_model(trained, tmp_path / "alexa.tflite", calibration=levels)
    micro = {"probability_cutoff": 0.9, "sliding_window_size": 2, "feature_step_size": 10}
    (tmp_path / "alexa.json").write_text(json.dumps({"wake_word": "Alexa", "micro": micro}), encoding="utf-8")
    for name, whistles in {"hello": (0.5,), "clips/alexa/a": (0.2,), "clips/dog/b": ()}.items():
        recording(tmp_path / f"{name}.wav", whistles, seconds=1, noise=0)

    commands = [shlex.split(line) for line in re.findall(r"^\$ edgesmith (.*)", guide, re.MULTILINE)]
    printed = "".join(edgesmith(*command, cwd=tmp_path).stdout for command in commands)
    on_host, on_board = re.findall(r"hello\.wav: Alexa \(\d+%\) at 0\.\d+ s", printed)
    assert on_host == on_board and "front end" in printed and re.search(r"False alarms an hour +0\n", printed)

    (loop,) = re.findall(r"```c\n(.*?)```", guide, re.DOTALL)
    (tmp_path / "main.c").write_text(loop + MAIN, encoding="utf-8")
    np.pad(soundfile.read(tmp_path / "hello.wav", dtype="int16")[0], (16000, 0)).tofile(tmp_path / "raw")
    sources = (tmp_path / "generated").glob("*.c")
    tool(
        tmp_path,
        "gcc",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Igenerated",
        "main.c",
        *sources,
        "-lm",
        "-o",
        "listen",
    )
    assert tool(tmp_path, tmp_path / "listen") == b"Alexa\n"


def test_the_recipe_in_the_manual(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", (DOCS / "sound.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    assert read_recipe(tmp_path / "mine.toml").features == 32
