import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sksegment import Image, Segmentation, TimeSeries


def test_time_series_pickle_round_trip():
    arrays = np.random.default_rng(0).random((3, 4, 5))
    series = TimeSeries((Image(array, (2, 3), name="a") for array in arrays), [0, 0.1, 0.3])
    restored = pickle.loads(pickle.dumps(series))
    assert_array_equal(restored.to_array(), arrays)
    last = restored[-1]
    assert (last.frame, last.time, last.spacing, last.title) == (2, 0.3, (2, 3), "a (frame 2)")


def test_time_series_keeps_overlapping_structures():
    body, cord = [[1, 1, 1, 0]], [[0, 1, 0, 0]]
    labels = Segmentation.from_masks(Image(body), {1: body, 2: cord}, {1: "Body"})
    frame = TimeSeries([labels, labels])[1]
    assert (frame.sizes(), frame.label_names) == ({1: 3, 2: 1}, {1: "Body"})


def test_time_series_memory_is_bounded():
    tracemalloc.start()
    series = TimeSeries(Image(np.full((512, 256), value + 1.0)) for value in range(40))
    totals = [frame.array[0, 0] for frame in series]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert totals == list(range(1, 41))
    assert peak_bytes < 12 * 2**20


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        ([], None, "one or more"),
        ([Image(np.eye(2)), Image(np.eye(3))], None, "same shape"),
        ([np.eye(2)], None, "must be Images"),
        ([Image(np.eye(2))], [0, 1], "times must be 1"),
    ],
)
def test_time_series_invalid_arguments(frames, times, message):
    with pytest.raises(ValueError, match=message):
        TimeSeries(frames, times)
