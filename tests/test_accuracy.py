import numpy as np
import pytest
from edgesmith.common.accuracy import Accuracy
from scipy.stats import binomtest


@pytest.mark.parametrize(("right", "samples"), [(22, 24), (0, 5), (600, 600), (8_720, 10_000)])
def test_the_interval_is_wilsons(right, samples):
    theirs = binomtest(right, samples).proportion_ci(method="wilson")
    assert Accuracy.of(right, samples).interval == pytest.approx(tuple(theirs), abs=1e-6)


def test_the_text_says_what_the_figure_rests_on():
    assert Accuracy.of(22, 24).describe("pictures") == "91.67% of 24 pictures (95% interval 74.2% to 97.7%)"


def test_windows_that_fail_together_widen_the_interval_until_it_holds():
    rng, windows = np.random.default_rng(0), np.full(20, 50)
    trials = rng.binomial(50, rng.beta(2.4, 0.6, (400, 20)))  # 80% are right on average

    def coverage(accuracies):
        return np.mean([accuracy.interval[0] <= 0.8 <= accuracy.interval[1] for accuracy in accuracies])

    assert coverage(Accuracy.of(right.sum(), 1000) for right in trials) < 0.5
    assert coverage(Accuracy.of_groups(right, windows) for right in trials) > 0.9
    assert Accuracy.of_groups(windows, windows).interval == Accuracy.of(20, 20).interval
