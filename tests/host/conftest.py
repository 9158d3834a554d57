import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def tool():
    """Run a system program in a folder, or skip the test if it is not installed."""

    def run(folder, program, *arguments):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
        done = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, timeout=300)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    return run
