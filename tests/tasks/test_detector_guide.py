"""docs/guides/detector.md, with a detector whose outputs are its picture's first bytes."""

import re
import shlex
from pathlib import Path

import numpy as np
from edgesmith.common.files import write_files
from PIL import Image
from support.small_models import saved
from support.task_models import passing_on

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "detector.md").read_text(encoding="utf-8")
MAIN = """
#include <stdio.h>
void draw_box(const char *label, int x0, int y0, int x1, int y1)
{
    printf("%s %d %d %d %d", label, x0, y0, x1, y1);
}
int main(void)
{
    static uint16_t frame[96 * 64];
    if (!fread(frame, sizeof frame, 1, fopen("frame", "rb"))) return 1;
    model_init();
    on_frame(frame, 64, 96);
}
"""


def test_the_guide(edgesmith, tool, tmp_path):
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels.ravel()[0:105:21] = 132, 132, 66, 66, 255  # one of 21 candidates, in levels that RGB565 has
    large = pixels.repeat(3, axis=0).repeat(2, axis=1)
    saved(passing_on((1, 32, 32, 3), [(1, 5, 21)]), tmp_path / "yolo.tflite")
    frame = (large[..., 0].astype("<u2") >> 3 << 11).tobytes()
    files = {"labels.txt": "person\n", "data/street.txt": "0 0.5 0.5 0.25 0.25\n", "frame": frame}
    write_files({tmp_path / name: content for name, content in files.items()})
    for name in ("street.jpg", "data/street.png"):
        Image.fromarray(large).save(tmp_path / name, "PNG")

    commands = [shlex.split(line) for line in re.findall(r"^\$ edgesmith (.*)", GUIDE, re.MULTILINE)]
    printed = "".join(edgesmith(*command, cwd=tmp_path).stdout for command in commands)
    assert "street.jpg: person (100%) at 25,37 to 41,62\n" in printed
    assert re.search(r"AP50 +1\n", printed) and re.search(r"decoder +detect", printed)

    (loop,) = re.findall(r"```c\n(.*?)```", GUIDE, re.DOTALL)
    write_files({tmp_path / "main.c": loop + MAIN})
    sources = ["main.c", *(tmp_path / "generated").glob("*.c")]
    tool(tmp_path, "gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-Igenerated", *sources, "-o", "look")
    assert tool(tmp_path, tmp_path / "look") == b"person 24 37 41 61"
