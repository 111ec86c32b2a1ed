"""The sample is the rows with the smallest keys, however the rows were shared out."""

from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dspherelets.geometry.rows.sampling import Quota, Sample

ROWS, QUOTA = 20_000, Quota(least=500, most=1500)


def partial_samples(keys, edges):
    """Return the sample of each run of rows, whose one value is the row's position."""
    samples = []
    for task in np.split(np.arange(ROWS), edges):
        sample = Sample.empty(QUOTA.least, 1, np.dtype(float))
        for rows in np.array_split(task, 3):
            block = Sample(keys[rows], rows, rows[:, None].astype(float), rows / 2)
            sample = sample.absorb(block, QUOTA.bound(ROWS), in_place=True)
        samples.append(sample)
    return samples


@given(edges=st.sets(st.integers(1, ROWS - 1), max_size=6), usable=st.integers(1, ROWS))
def test_the_merged_sample_has_the_smallest_keys(edges, usable):
    keys = np.random.default_rng(0).uniform(size=ROWS)
    keys[usable:] = np.inf
    parts = partial_samples(keys, sorted(edges))
    before = [part.keys.copy() for part in parts]
    merged = reduce(lambda a, b: a.absorb(b, QUOTA.bound(ROWS), in_place=False), parts)

    size = min(max(500, 1500 * usable // ROWS), usable)
    sample = merged.first(QUOTA.size(usable, ROWS))
    assert_array_equal(sample.positions, np.sort(np.argsort(keys)[:size]))
    assert_array_equal(sample.values[:, 0], sample.positions)
    assert_array_equal(sample.weights, sample.positions / 2)
    for part, its_keys in zip(parts, before, strict=True):
        assert_array_equal(part.keys, its_keys)


def test_a_task_holds_no_more_than_its_share_or_the_least():
    keys = np.random.default_rng(0).uniform(size=ROWS)
    small, large = partial_samples(keys, [ROWS // 4])
    assert len(small.keys) == QUOTA.least
    assert QUOTA.least < len(large.keys) < QUOTA.most
