"""Programs that some tests use as an outside check, and that a user's computer need not have."""

import os
import shutil

import pytest


def skip_without(what):
    """`.ci/run` installs everything, so there a missing thing is a failure."""
    if os.environ.get("EDGESMITH_FULL_TESTS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"needs {what}")


def need_program(name):
    if not shutil.which(name):
        skip_without(name)
