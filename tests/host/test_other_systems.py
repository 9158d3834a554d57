"""What Windows and macOS need, as far as it can be tested on any system."""

import os
import re
import sys
from pathlib import Path

import pytest
from edgesmith.cli import main as cli
from edgesmith.common.files import staged, write_file
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.firmware_gen.toolchain import Workspace
from edgesmith.host_tools import host_build
from edgesmith.tasks.task import Task

ROOT = Path(__file__).parents[2]
UNIX_MODULES = "fcntl|grp|pty|pwd|resource|termios|tty"


@pytest.mark.parametrize("target", ["x86_64-windows-gnu", "aarch64-macos"])
def test_the_host_build_compiles_without_warnings(target, tmp_path, monkeypatch):
    """Linking would first build that system's C library."""
    graph, workspace = load_graph("zoo:demo"), Workspace(tmp_path, ("-target", target))
    run = workspace.run

    def compile_each(arguments):
        flags = [flag for flag in arguments if flag.startswith(("-D", "-f"))]
        for source in (name for name in arguments if name.endswith(".c")):
            run([*flags, "-Wall", "-Werror", "-c", source, "-o", f"{source}.o"])

    monkeypatch.setattr(workspace, "run", compile_each)
    host_build._build(graph, Task.of(graph), compile_graph(graph).files, workspace)
    assert (tmp_path / "host_main.c.o").stat().st_size


def test_no_module_of_the_base_install_needs_unix_to_be_imported():
    for folder in ("api", "cli", "common", "convert", "firmware_gen", "host_tools", "tasks"):
        for path in (ROOT / folder).rglob("*.py"):
            text = path.read_text(encoding="utf-8")
            assert not re.search(rf"^(import|from) ({UNIX_MODULES})\b", text, re.MULTILINE), path


@pytest.mark.skipif(sys.platform == "win32", reason="modes stand in for its access lists")
def test_a_draft_lies_in_an_ordinary_folder(tmp_path):
    """On Windows a file keeps the access list of the folder that it was made in."""
    (tmp_path / "ordinary").mkdir()
    with staged(tmp_path / "out.txt") as draft:
        draft.touch()
        assert draft.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_an_output_that_another_program_holds_is_named(tmp_path, monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "Access is denied", str(source), None, str(target))

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(cli, "app", lambda: write_file(tmp_path / "table.csv", "new"))
    monkeypatch.setattr(cli.gc, "freeze", lambda: None)
    with pytest.raises(SystemExit, match=r"table\.csv: Access is denied\.\n.*other program"):
        cli.main()
    assert not list(tmp_path.iterdir())
