"""Open3D is loaded only in the fixtures, so that a machine without its libraries can skip the tests."""

import numpy as np
import pytest


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    from edgesmith.site_scan.progress.example import write_example

    return write_example(tmp_path_factory.mktemp("site é"))


@pytest.fixture(scope="session")
def house(example):
    from edgesmith.site_scan.progress.design.reading import read_design

    return read_design([example.design], properties=True)


@pytest.fixture
def rng():
    return np.random.default_rng(1)
