"""Programs that some tests use as an outside check, and that a user's computer need not have."""

import os
import re
import shutil

import pytest


def skip_without(what):
    """`.ci/run` installs everything, so there a missing thing is a failure."""
    if os.environ.get("EDGESMITH_FULL_TESTS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"needs {what}")


def skipped_for_a_library(report):
    """Turns a failure into a skip, if it is only that Open3D lacks one of its system libraries."""
    if not report.failed or os.environ.get("EDGESMITH_FULL_TESTS"):
        return report
    try:
        import open3d  # noqa: F401
    except ImportError as error:
        library = re.search(r"(\S+): cannot open shared object file", str(error))
        if library and library[1] in report.longreprtext:
            report.outcome, report.longrepr = "skipped", (str(report.fspath), 0, f"needs {library[1]}")
    return report


def need_program(name):
    if not shutil.which(name):
        skip_without(name)
