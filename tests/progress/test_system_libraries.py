import os

import pytest

LOADER_ERROR = "libusb-1.0.so.0: cannot open shared object file: No such file or directory"


@pytest.mark.parametrize("command", ["progress --example site", "scenes -o sites.h5 --slices 1 --workers 2"])
def test_an_absent_system_library_is_named_with_its_package(edgesmith, tmp_path, command):
    (tmp_path / "open3d.py").write_text(f"raise ImportError({LOADER_ERROR!r})", encoding="utf-8")
    bare = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = edgesmith(*command.split(), status=1, cwd=tmp_path, env=bare)
    assert "apt-get install libusb-1.0-0" in " ".join(done.stderr.split())
