import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment.incremental import neighbor_overlap


@given(st.integers(0, 999), st.integers(2, 60), st.integers(1, 12))
def test_neighbor_overlap_matches_brute_force(seed, n_rows, k):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, 3)), rng.integers(0, 4, n_rows)
    expected = []
    for column in X.T:
        gaps = np.abs(column[:, None] - column) + np.diag(np.full(n_rows, np.inf))
        neighbors = y[np.argsort(gaps, axis=1)[:, : min(k, n_rows - 1)]]
        expected.append([np.mean(neighbors[y == label] == label) for label in np.unique(y)])
    np.testing.assert_allclose(neighbor_overlap(X, y, k), expected)


def test_neighbor_overlap_ties_independent_of_row_order():
    y = np.repeat([0, 1], [3000, 1000])
    scores = neighbor_overlap(np.column_stack([np.zeros(4000), y]), y, 200, random_state=0)
    assert scores[0] == pytest.approx([0.75, 0.25], abs=0.1)
    assert scores[1].tolist() == [1, 1]
