"""Distribute whole jobs, such as a fit or a prediction, over joblib's workers."""

import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

import joblib
from sklearn.utils.parallel import Parallel, delayed

from .. import io
from ..core import n_threads
from ._cluster import get_active_client, set_cluster_backend


def is_parallel(n_jobs: int | None) -> bool:
    """Return whether jobs run outside the calling thread.

    Parameters
    ----------
    n_jobs : int or None
        The number of workers, as joblib reads it.

    Returns
    -------
    bool
        Whether there are several workers, or a cluster.

    Raises
    ------
    ValueError
        If `n_jobs` is 0.
    """
    if n_jobs == 0:
        raise ValueError("n_jobs must be a positive number, or -1 for every core; got 0.")
    return get_active_client() is not None or joblib.effective_n_jobs(n_jobs) > 1


def _configure_workers(n_jobs: int | None) -> AbstractContextManager[Any]:
    """Configure joblib, so that ``n_jobs=None`` means these workers, and they share the cores."""
    if client := get_active_client():
        return set_cluster_backend(client, returns_errors=True)
    worker_count = n_threads() if n_jobs == -1 else joblib.effective_n_jobs(n_jobs)
    backend = joblib.parallel.get_active_backend()[0]
    if not backend.supports_inner_max_num_threads:
        return joblib.parallel_config(n_jobs=worker_count)
    # By default, joblib would pass OMP_NUM_THREADS to each worker undivided.
    threads_per_worker = backend.inner_max_num_threads or max(1, n_threads() // worker_count)
    return joblib.parallel_config(
        backend="loky", n_jobs=worker_count, inner_max_num_threads=threads_per_worker
    )


def absolute(source: Any) -> Any:
    """Make a scan's paths absolute, for a worker that has another working directory.

    Parameters
    ----------
    source : object
        A scan, in any form that `as_image` takes.

    Returns
    -------
    object
        The same with absolute paths.
    """
    if isinstance(source, io.DicomSeries):
        files = tuple(file.absolute() for file in source.files)
        return io.DicomSeries(absolute(source.folder), source.series, files)
    if isinstance(source, io.Slices):
        return io.Slices(tuple(file.absolute() for file in source.files))
    if isinstance(source, Mapping):
        return {name: absolute(channel) for name, channel in source.items()}
    if isinstance(source, list | tuple):
        return [absolute(channel) for channel in source]
    return Path(source).absolute() if io.is_path(source) else source


def check_visible(source: Any) -> None:
    """Check that a worker can access a scan that existed when the job was submitted.

    Parameters
    ----------
    source : path-like, or a list or dict of them
        The scan.

    Raises
    ------
    FileNotFoundError
        If its first file does not exist on this machine.
    """
    if not io.first_path(source).exists():
        raise FileNotFoundError(
            f"{io.first_path(source)} is not found. Every worker must see the scans at this path."
        )


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a call's result or its exception.

    Parameters
    ----------
    function : callable
        The function to call.
    *arguments
        Its arguments.

    Returns
    -------
    object
        Its return value or its exception.
    """
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _run_in_worker(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with warnings.catch_warnings(record=True) as caught:
        result = attempt(function, *arguments)
    return result, [(str(warning.message), warning.category) for warning in caught]


def map_jobs(
    function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Generator[Any]:
    """Yield each job's result or its exception, in order, and reissue the workers' warnings here.

    Close the iterator to cancel the jobs that remain.

    Parameters
    ----------
    function : callable
        The function that each job calls.
    jobs : iterable of tuple
        Each job's arguments.
    n_jobs : int or None
        The number of workers, as joblib reads it.

    Yields
    ------
    object
        Each job's return value or exception.
    """
    if not is_parallel(n_jobs):
        yield from (attempt(function, *job) for job in jobs)
        return
    tasks = (delayed(_run_in_worker)(function, job) for job in jobs)
    with _configure_workers(n_jobs), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ tasks ")  # joblib counts what is cancelled.
        with closing(Parallel(return_as="generator", batch_size=1)(tasks)) as outcomes:
            for outcome in outcomes:
                result, messages = (outcome, []) if isinstance(outcome, Exception) else outcome
                for message, category in messages:
                    warnings.warn(message, category, stacklevel=2)
                yield result
