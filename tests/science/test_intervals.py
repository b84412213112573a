import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from knowlab.core.basics.intervals import (
    FRACTION,
    GAP,
    mean_interval,
    proportion_interval,
    replicate_interval,
)


@pytest.mark.parametrize(("hits", "count"), [(0, 20), (20, 20), (1, 20), (90, 300), (0, 1)])
def test_hits_and_misses_get_the_exact_binomial_interval(hits, count):
    exact = stats.binomtest(hits, count).proportion_ci(method="exact")
    found = mean_interval((np.arange(count) < hits).astype(float))
    assert found == pytest.approx(tuple(exact), abs=0.06 * (exact.high - exact.low))


@pytest.mark.parametrize(("hits", "count"), [(0, 20), (20, 20), (7, 50)])
def test_a_proportions_interval_is_wilsons(hits, count):
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert proportion_interval(hits / count, count) == pytest.approx(tuple(expected))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=30), st.sampled_from([FRACTION, GAP]))
def test_an_interval_has_a_width_holds_the_mean_and_keeps_within_the_bounds(twelfths, bounds):
    least, most = bounds
    values = least + np.array(twelfths) / 12 * (most - least)
    intervals = [mean_interval(values, bounds)]
    if len(set(twelfths)) > 1:
        intervals.append(replicate_interval(list(values), bounds))
    for low, high in intervals:
        assert least <= low <= values.mean() <= high <= most and low < high


def test_a_rare_outcome_is_covered_as_often_as_promised():
    samples = np.random.default_rng(0).choice([-1, 0, 1], (200, 20), p=[0.02, 0.02, 0.96])
    intervals = [mean_interval(sample, GAP) for sample in samples]
    assert np.mean([low <= 0.94 <= high for low, high in intervals]) >= 0.95


def test_far_from_the_bounds_replicates_get_nearly_the_plain_t_interval():
    values = [0.48, 0.5, 0.51, 0.53]
    plain = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert replicate_interval(values, None) == pytest.approx(plain)
    assert replicate_interval(values, FRACTION) == pytest.approx(plain, abs=0.001)


def test_a_probe_that_gets_a_few_titles_right_is_not_certain_to_be_perfect():
    from types import SimpleNamespace

    from knowlab.core.science.attribution.probes.splits import labels_of, score

    def perfect(titles):
        sources = ["parametric", "contextual"] * (titles // 2)
        prompts = [SimpleNamespace(title=str(n), source=each) for n, each in enumerate(sources)]
        return score(prompts, [(np.arange(titles), labels_of(prompts))])

    few, many = perfect(10), perfect(1000)
    assert (few.macro_f1, few.high) == (1, 1) and 0.5 < few.low < 0.8 and 0.99 < many.low < 1
