"""The guide's commands as written, with a far smaller network in place of the shipped one."""

import re
import shlex
import shutil
from pathlib import Path

from edgesmith.cli.main import app
from edgesmith.host_tools.virtual.server import serve_board
from edgesmith.models.rcnx.description import describe
from support.class_folders import TINY, write_class_folders
from typer.testing import CliRunner

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "own-pictures.md"


def test_the_guide_ends_with_the_board_naming_the_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(Path("surfaces/train"), count=100)
    write_class_folders(Path("surfaces/test"), count=4)
    shutil.copy("surfaces/test/green/0.png", "path.jpg")
    Path("tiny.json").write_bytes(describe(TINY))
    commands = re.findall(r"^\$ edgesmith (.+)$", GUIDE.read_text(encoding="utf-8"), re.MULTILINE)

    printed = {}
    with serve_board(None) as (port, _):
        for command in commands:
            words = shlex.split(
                command.replace("rcnx-chip --from zoo:rcnx", "tiny.json").replace("PORT", port)
            )
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed[words[0]] = result.output

    assert list(printed) == ["train", "convert", "profile", "build", "flash", "monitor"]
    assert re.search(r"int8 accuracy.*100\.00%", printed["convert"])
    assert printed["monitor"].count("Detected: green") == 3
