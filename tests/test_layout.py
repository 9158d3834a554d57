"""Imports run one way, and the base install needs no extra."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "common": set(),
    "tasks": {"common"},
    "models": {"common", "tasks"},
    "convert": {"common", "tasks", "models"},
    "firmware_gen": {"common", "tasks", "convert"},
    "host_tools": {"common", "tasks", "convert", "firmware_gen"},
    "site_scan": {"common", "tasks", "models"},
    "edge_render": {"common"},
}
EXTRAS = {
    "tensorflow",
    "keras",
    "open3d",
    "onnx",
    "onnxruntime",
    "scipy",
    "matplotlib",
    "tflite_micro",
    "pyocd",
}


def imported_folders(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield (node.module or node.names[0].name).split(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("edgesmith."))


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_stage_imports_only_from_earlier_ones(folder):
    allowed = MAY_IMPORT[folder] | {folder}
    sources = list((ROOT / folder).rglob("*.py"))
    assert sources
    assert {
        (path.name, other) for path in sources for other in imported_folders(path) if other not in allowed
    } == set()


# Each part of firmware_gen imports only those before it.
COMPILER_ORDER = [
    "targets",
    "elf",
    "toolchain",
    "layer",
    "strides",
    "staircase",
    "int8_layers",
    "lowering",
    "memory",
    "program",
    "selftest",
    "placement",
    "emit",
    "backends",
    "operators",
    "passes",
    "planning",
    "control_flow",
    "costs",
    "budgets",
    "task_code",
]
NO_BACK_END = ("memory", "program", "placement", "emit", "passes")


def imported_modules(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(package):
            module = (
                *package[: len(package) - node.level + 1],
                *filter(None, (node.module or "").split(".")),
            )
            yield from ((*module, name.name) for name in node.names)


def test_the_compiler_imports_one_way():
    wrong = set()
    for path in (ROOT / "firmware_gen").rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts[1:]
        for _, *module in imported_modules(path):
            later = COMPILER_ORDER.index(own[0]) + 1 if own[0] in COMPILER_ORDER else None
            may_be_chips = own[0] not in ("memory", "backends", "operators", "passes", "lowering")
            if (
                (later and module[0] not in COMPILER_ORDER[:later] and "imxrt" not in own)
                or (own[0] in NO_BACK_END and module[0] == "backends")
                or (own[0] != "backends" and "asm" in module)
                or (not may_be_chips and module[0] == "targets" and module[1] not in ("target", "pipeline"))
            ):
                wrong.add(("/".join(own), ".".join(module)))
    assert wrong == set()


def test_only_a_back_end_names_an_instruction():
    compiler = ROOT / "firmware_gen"
    folders = ("passes", "memory", "operators", "templates/operators")
    sources = [path for folder in folders for path in (compiler / folder).glob("*.*")]
    assert [path.name for path in sources if "__asm" in path.read_text(encoding="utf-8")] == []


def modules_after(*arguments):
    script = "import sys, edgesmith.cli.main as cli\n"
    script += "try: cli.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, check=True
    )
    return set(done.stderr.decode().splitlines()[-1].split())


def test_help_loads_no_stage():
    assert not {"numpy", "jinja2", "serial"} & modules_after("--help")


def test_the_version_is_named(edgesmith):
    assert re.fullmatch(r"edgesmith \d+\.\d+\.\d+\n", edgesmith("--version").stdout)


def test_the_demo_loads_no_extra():
    loaded = modules_after("demo")
    assert "unicorn" in loaded
    assert not EXTRAS & loaded
