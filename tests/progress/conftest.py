import numpy as np
import pytest
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.example import write_example


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    return write_example(tmp_path_factory.mktemp("site é"))


@pytest.fixture(scope="session")
def house(example):
    return read_design([example.design], properties=True)


@pytest.fixture
def rng():
    return np.random.default_rng(1)
