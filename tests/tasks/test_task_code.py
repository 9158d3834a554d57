"""Every kind's C builds without a warning in the compiler that MCUXpresso uses, and from C++."""

from edgesmith.common.files import write_files
from edgesmith.firmware_gen.compiler import compile_graph
from support.task_models import passing_on

PICTURE = (1, 32, 32, 3)
LOGITS = {"scale": 0.1, "zero_point": 0}
ODD = ['*/ "??/', "\\"]
GRAPHS = [
    passing_on(PICTURE, [(1, 2)], labels=ODD, **LOGITS),
    passing_on((1, 8, 3), [(1, 1)], input="series", task="classify", **LOGITS),
    passing_on((1, 8, 2), [(1, 1), (1, 1)], columns=ODD, names=ODD, units=ODD),
    passing_on((1, 200), [(1, 70), (1, 3)], as_float=True),
    passing_on((1, 8), [(1, 1)], task="anomaly"),
    passing_on(PICTURE, [(1, 8, 8, 2)], task="segment", fit="letterbox"),
    passing_on(PICTURE, [(1, 4, 4, 2)], task="detect", fit="letterbox"),
    passing_on(PICTURE, [(1, 5, 21)], task="detect", as_float=True, threshold=0),
    passing_on(PICTURE, [(1, 4, 4, 12)], anchors=(1, 2, 3, 4), threshold=0, **LOGITS),
    passing_on(PICTURE, [(1, 4, 4, 6), (1, 2, 2, 6)], anchors=(1, 2, 3, 4), decoder="yolov5", **LOGITS),
]


def test_the_c_is_clean(tmp_path, tool):
    files = {}
    for number, graph in enumerate(GRAPHS):
        files |= compile_graph(graph, f"m{number}").files
    files["all.cpp"] = "".join(f'#include "m{number}.h"\n' for number in range(len(GRAPHS)))
    write_files({tmp_path / name: text for name, text in files.items()})
    sources = [name for name in files if name.endswith(".c") and "_" in name]
    strict = [
        "-mcpu=cortex-m7",
        "-mfloat-abi=hard",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Wdouble-promotion",
        "-Werror",
    ]
    tool(tmp_path, "arm-none-eabi-gcc", *strict, "-std=c99", "-Og", "-c", *sources)
    tool(tmp_path, "arm-none-eabi-gcc", *strict, "-c", "all.cpp")
