import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.programs import need_program, skipped_for_a_library

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_for_a_library((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_for_a_library((yield))


@pytest.fixture(scope="session")
def real_data():
    """Real public files beside the checkout. Tests that use them are skipped without them."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the checkout")
    return folder


@pytest.fixture(scope="session")
def edgesmith():
    """Run the command as a user does, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "edgesmith.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def ctrl_c_works():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture(scope="session")
def tool():
    """Run a system program in a folder, or skip the test if it is not installed."""

    def run(folder, program, *arguments):
        need_program(str(program))
        done = subprocess.run([program, *map(str, arguments)], cwd=folder, capture_output=True, timeout=300)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    return run
