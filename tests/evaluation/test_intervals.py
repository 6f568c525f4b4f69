import numpy as np
import pytest
from scipy import stats

from fastgrpo.evaluation.comparison import paired_difference
from fastgrpo.evaluation.intervals import share_interval


@pytest.mark.parametrize("right", [0, 3, 20])
def test_one_sample_a_question_gives_wilsons_interval(right):
    expected = stats.binomtest(right, 20).proportion_ci(method="wilson")
    assert share_interval([[n < right] for n in range(20)]) == pytest.approx(list(expected), abs=1e-6)


def test_several_samples_a_question_still_cover_the_truth():
    rng = np.random.default_rng(0)
    trials = (rng.random((40, 8)) < rng.beta(0.3, 0.7, (40, 1)) for _ in range(400))
    covered = [low <= 0.3 <= high for low, high in (share_interval(trial.tolist()) for trial in trials)]
    assert 0.92 < np.mean(covered) < 0.98


def test_the_paired_difference_is_students():
    scores = np.random.default_rng(0).integers(0, 2, (2, 30)).tolist()
    a, b = ([{"row": n, "score": s, "length": 10 * s} for n, s in enumerate(side)] for side in scores)
    expected = list(stats.ttest_rel(*scores).confidence_interval())
    gap = paired_difference(a, b[::-1])
    assert gap["accuracy_interval"] == pytest.approx(expected) and gap["length"] == pytest.approx(10 * gap["accuracy"])
