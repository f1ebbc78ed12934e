import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401 - loads its BLAS before the limits are set
from threadpoolctl import threadpool_info, threadpool_limits

from sksegment.core import _parallel, limit_threads, map_threads, n_threads, single_threaded_blas


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_parallel, "_get_cpu_count", lambda: 4)
    _parallel._get_blas_controller.cache_clear()
    with threadpool_limits(4, user_api="blas"):
        yield


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_n_threads_is_one_inside_map_threads_or_from_environment(monkeypatch):
    assert map_threads(lambda i: (i, n_threads()), range(3)) == [(0, 1), (1, 1), (2, 1)]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert n_threads() == 1


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 4), (2, 2), (9, 4), (-2, 3), (-9, 1)])
def test_limit_threads_caps_blas_and_nested_limits(n_jobs, expected):
    with limit_threads(n_jobs), limit_threads(-1):
        assert (n_threads(), get_blas_thread_counts()) == (expected, {expected})
    assert (n_threads(), get_blas_thread_counts()) == (4, {4})


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_limit_threads_rejects_invalid_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"), limit_threads(n_jobs):
        pass


def test_single_threaded_blas_restores_after_overlapping_threads():
    started = threading.Event()
    can_finish = threading.Event()

    def predict():
        with single_threaded_blas():
            started.set()
            can_finish.wait()

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(predict)
        started.wait()
        with single_threaded_blas():
            can_finish.set()
            first.result()
            assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {4}
