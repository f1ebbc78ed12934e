import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sksegment.core import tiles


@given(st.lists(st.integers(1, 12), min_size=2, max_size=3), st.integers(1, 500))
def test_tiles_cover_each_voxel_once(shape, limit):
    visits = np.zeros(shape, dtype=int)
    for block in tiles([slice(0, size) for size in shape], limit):
        assert 0 < visits[block].size <= limit
        visits[block] += 1
    assert (visits == 1).all()
