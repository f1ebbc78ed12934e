import numpy as np
import pytest

from sksegment.core import held_out_folds


def test_held_out_folds_by_group_or_contiguous():
    X = np.zeros((6, 1))
    assert sorted(test.tolist() for _, test in held_out_folds(X, [0, 1] * 3, 5)) == [
        [0, 2, 4],
        [1, 3, 5],
    ]
    assert [test.tolist() for _, test in held_out_folds(X, None, 2)] == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="resampling"):
        held_out_folds(X, [0, 1], 2)
