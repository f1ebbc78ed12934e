import mmap
import threading

import numpy as np
import pytest

from sksegment._cases import MemmapStore, _memmap


def test_store_array_preserves_values_and_memory_order(monkeypatch):
    monkeypatch.setattr(_memmap, "_FILE_BYTES", mmap.PAGESIZE)
    monkeypatch.setattr(_memmap, "_RESIDENT_BYTES", 0)
    monkeypatch.setattr(_memmap, "_RELEASE_SECONDS", 0.001)
    values = np.random.default_rng(0).random((7, 11, 13))
    arrays = [values, values.T, values[::-1] > 0.5, values.swapaxes(0, 1).astype(">i2")]
    with MemmapStore() as store:
        stored = [store.store_array(array) for array in arrays]
        threading.Event().wait(0.01)
    for array, copy in zip(arrays, stored, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
    assert stored[1].flags.f_contiguous


def test_store_array_outer_axis_makes_its_slices_contiguous():
    values = np.random.default_rng(0).random((7, 11, 13))
    with MemmapStore() as store:
        stored = store.store_array(values, outer_axis=2)
    np.testing.assert_array_equal(stored, values)
    assert stored[:, :, 5].flags.c_contiguous


def test_ensure_stored_copies_only_once():
    array = np.eye(3)
    with MemmapStore() as store:
        stored = store.ensure_stored(array)
        assert not np.shares_memory(stored, array)
        assert np.shares_memory(store.ensure_stored(stored.T), stored)


def test_store_array_names_unwritable_directory(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(OSError, match=r"gone.*TMPDIR"), MemmapStore() as store:
        store.store_array(np.eye(2))
