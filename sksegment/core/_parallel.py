"""Run loops that release the GIL on threads, without oversubscribing the cores."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from numbers import Integral
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController


class SharedSetting[Value]:
    """A process-wide setting that is restored once no thread overrides it.

    Threads may finish in any order. If each restored the value that it had read, the last one could
    restore another thread's override.

    Parameters
    ----------
    read : callable
        Returns the setting.
    write : callable
        Sets the setting to its argument.
    """

    def __init__(self, read: Callable[[], Value], write: Callable[[Value], None]) -> None:
        self._read = read
        self._write = write
        self._lock = threading.Lock()
        self._overrides: dict[object, Value] = {}

    @contextmanager
    def hold(self, value: Value) -> Iterator[None]:
        """Override the setting within a ``with`` block. The latest active override applies."""
        token = object()
        with self._lock:
            if not self._overrides:
                self._original = self._read()
            self._write(value)
            self._overrides[token] = value
        try:
            yield
        finally:
            with self._lock:
                del self._overrides[token]
                self._write(next(reversed(self._overrides.values()), self._original))


_thread_state = threading.local()
_get_cpu_count = cache(joblib.cpu_count)
_thread_limit: ContextVar[int | None] = ContextVar("limit", default=None)


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - the controller detects only the libraries loaded so far

    return ThreadpoolController().select(user_api="blas")


def _read_blas_threads() -> list[int]:
    return [library.num_threads for library in _get_blas_controller().lib_controllers]


def _write_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_get_blas_controller().lib_controllers, counts, strict=True):
        library.set_num_threads(count)


_BLAS_THREADS = SharedSetting(_read_blas_threads, _write_blas_threads)


def _limit_blas(limit: int) -> AbstractContextManager[None]:
    if getattr(_thread_state, "is_worker", False):
        return nullcontext()
    return _BLAS_THREADS.hold([min(count, limit) for count in _read_blas_threads()])


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit `n_threads` and the BLAS thread count within a ``with`` block.

    Parameters
    ----------
    n_jobs : int or None
        The maximum number of threads. None sets no further limit; -1 is every core, -2 all but one,
        and so on.

    Raises
    ------
    ValueError
        If `n_jobs` is neither None nor a non-zero integer.
    """
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
    requested = int(n_jobs) if n_jobs > 0 else max(1, _get_cpu_count() + 1 + int(n_jobs))
    limit = min(requested, n_threads())
    token = _thread_limit.set(limit)
    try:
        with _limit_blas(limit):
            yield
    finally:
        _thread_limit.reset(token)


def single_threaded_blas() -> AbstractContextManager[object]:
    """Limit BLAS to one thread within a ``with`` block of small matrix products.

    BLAS threads spin while they wait for each other, so one busy core slows them severalfold.

    Returns
    -------
    context manager
        Restores the limit on exit.
    """
    return _limit_blas(1)


def _get_dask_worker() -> Any:
    try:
        return sys.modules["distributed"].get_worker()
    except KeyError, ValueError:
        return None


def _is_in_joblib_task() -> bool:
    return bool(joblib.parallel.get_active_backend()[0].nesting_level)


def n_threads() -> int:
    """Return the number of threads that the caller may use.

    This is every core, or ``OMP_NUM_THREADS``, which joblib sets in its worker processes. It is 1
    inside `map_threads` and on joblib's threads. In a Dask task it is 1, or ``OMP_NUM_THREADS``
    up to the cores available to each of the worker's tasks. `limit_threads` lowers it.

    Returns
    -------
    int
        At least 1.
    """
    if getattr(_thread_state, "is_worker", False):
        return 1
    if (active_limit := _thread_limit.get()) is not None:
        return active_limit
    text = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(text) if text.isdigit() else None
    if worker := _get_dask_worker():
        return max(1, min(_get_cpu_count() // worker.state.nthreads, limit or 1))
    if threading.current_thread() is not threading.main_thread() and _is_in_joblib_task():
        return 1
    return _get_cpu_count() if limit is None else max(1, min(_get_cpu_count(), limit))


def n_workers() -> int:
    """Return the number of workers that ``joblib.parallel_config`` provides to the caller.

    Returns
    -------
    int
        1 by default, and wherever the caller is itself one of several parallel tasks.
    """
    if getattr(_thread_state, "is_worker", False) or _get_dask_worker() or _is_in_joblib_task():
        return 1
    return joblib.effective_n_jobs(None)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply a function to items on `n_threads` threads, each with single-threaded BLAS.

    Parameters
    ----------
    function : callable
        Takes one item. It should spend its time outside the GIL.
    items : iterable
        The tasks.

    Returns
    -------
    list
        The results, in the items' order.
    """
    tasks = list(items)
    worker_count = min(n_threads(), len(tasks))
    if worker_count <= 1:
        return [function(task) for task in tasks]
    # joblib's threading backend polls for results every 10 ms, which is a small scan's run time.
    pool = ThreadPoolExecutor(
        worker_count, initializer=setattr, initargs=(_thread_state, "is_worker", True)
    )
    context = copy_context()
    with single_threaded_blas(), pool:
        return list(pool.map(lambda task: context.copy().run(function, task), tasks))
