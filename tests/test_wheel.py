"""An installed copy has every template, C source, shader, board file, sample and shipped model."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_folders_and_no_other(tmp_path):
    folders = [path.parent.name for path in ROOT.glob("*/__init__.py")]
    for folder in folders:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    backend = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["build-system"]
    script = f"import {backend['build-backend']} as backend; backend.build_wheel('dist')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr

    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {Path(name).suffix for name in files} >= {".j2", ".c", ".frag", ".toml", ".png", ".tflite"}
    # As a user's type checker sees the installed package.
    shutil.unpack_archive(next(tmp_path.glob("dist/*.whl")), tmp_path / "user", "zip")
    script = 'import edgesmith\nreveal_type(edgesmith.compile_model("m.tflite", "out").ram_bytes)\n'
    (tmp_path / "user" / "use.py").write_text(script, encoding="utf-8")
    (tmp_path / "user" / "pyrightconfig.json").write_text("{}", encoding="utf-8")
    command = [sys.executable, "-m", "pyright", "use.py"]
    checked = subprocess.run(command, cwd=tmp_path / "user", capture_output=True, encoding="utf-8")
    assert checked.returncode == 0 and 'is "int"' in checked.stdout, checked.stdout
    assert held == {f"edgesmith/{name.removeprefix('api/')}" for name in files}
