"""Sites of the benchmark on which something else passes for an absent element."""

from argparse import Namespace
from pathlib import Path

import pytest


@pytest.fixture
def tally_of(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from progress import FINAL, trial

    def run(building, seed, mode, folder=None):
        options = Namespace(folder=folder, step=0.5, model="none", exact=True, errors=True)
        return trial(FINAL[building], seed, mode, options, tmp_path)

    return run


def test_the_ends_of_walls_do_not_make_the_column_between_them(tally_of):
    tally = tally_of("other frames", 4003, "withheld")
    assert tally["absent"] > 20
    assert tally["absent as built"] == 0


def test_the_inside_of_a_first_shutter_is_not_a_displaced_wall(tally_of, real_data):
    tally = tally_of("apartments", 5005, "withheld", real_data / "bim")
    assert tally["absent"] > 20
    assert tally["absent as built"] == 0
