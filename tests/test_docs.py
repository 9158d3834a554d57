"""The manual names only what exists."""

import re
from pathlib import Path

import edgesmith
import pytest
import typer
from edgesmith.cli import reference
from edgesmith.cli.main import TOPICS, app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
API = (ROOT / "docs" / "python-api.md").read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_resolve(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_help_and_the_api_page_list_every_command():
    commands = set(typer.main.get_command(app).commands)
    assert {name for names in TOPICS.values() for name in names} == commands
    assert set(re.findall(r"^\| `(\w+)", API, re.MULTILINE)) == commands


def test_the_page_of_commands_is_up_to_date():
    assert (ROOT / "docs" / "commands.md").read_text(encoding="utf-8") == reference.page(), reference.__doc__


def test_every_name_on_the_api_page_imports():
    cells = re.findall(r"^\| `\w+` (\|.*)", API, re.MULTILINE)
    names = set(re.findall(r"`(\w+)`", "".join(cells))) - {"with"}
    assert len(names) > 50 and names <= set(edgesmith.__all__)


def test_the_api_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", API, re.DOTALL):
        exec(example, {})
    assert re.fullmatch(r"\d+ bytes of RAM, an estimated [\d.]+ ms\nclass [0-3]\n", capsys.readouterr().out)
