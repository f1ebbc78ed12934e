"""Run joblib's tasks on a Dask cluster."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import joblib
from joblib.parallel import ParallelBackendBase, SequentialBackend
from threadpoolctl import threadpool_limits

from ..core import n_threads, require

_CONNECT_SECONDS = 5
_WAIT_FOR_WORKER_SECONDS = 30


def _import_distributed() -> Any:
    return require("distributed", "Running on a cluster")


def _limit_threads(limit: int) -> None:
    # For our own threads, and the libraries that load later.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(limit)
    threadpool_limits(limit)
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_threads(limit)


def _get_host(address: str) -> str:
    return address.rpartition(":")[0]


def _run_task(task: Callable[[], Any], tasks_by_host: dict[str, int]) -> Any:
    """Run a task on its fraction of the machine's cores, however the worker was started."""
    address = _import_distributed().get_worker().address
    # The limits persist, so they are skipped for a worker inside the user's process.
    if not address.startswith("inproc:"):
        cores_per_task = joblib.cpu_count() // tasks_by_host.get(_get_host(address), 1)
        _limit_threads(max(1, min(n_threads(), cores_per_task)))
    return task()


class ClusterBackend(ParallelBackendBase):
    """A joblib back end that survives the loss of workers.

    joblib's Dask back end hangs once Dask abandons a task, and scatters large arguments to one
    worker, with which they are lost. Here every task carries its arguments.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, client: Any, *, returns_errors: bool = False) -> None:
        super().__init__()
        self.client, self.returns_errors = client, returns_errors
        self._pending: set[Any] = set()
        self._tasks_by_host: dict[str, int] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        tasks_by_host: Counter[str] = Counter()
        for address, n_tasks in self.client.nthreads().items():
            tasks_by_host[_get_host(address)] += n_tasks
        self._tasks_by_host = dict(tasks_by_host)
        return max(2, tasks_by_host.total())  # With 1, joblib would run the tasks in this process.

    def get_nested_backend(self) -> tuple[Any, None]:
        return SequentialBackend(nesting_level=1), None

    def submit(self, func: Any, callback: Any = None) -> Any:
        future = self.client.submit(_run_task, func, self._tasks_by_host, pure=False)
        self._pending.add(future)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        self._pending.discard(out)
        try:
            return out.result()
        except CancelledError as error:
            raise ConnectionError(
                f"The Dask scheduler was lost or cancelled the work ({error}); start it again."
            ) from error
        except _import_distributed().KilledWorker as error:
            killed = ChildProcessError(
                f"{error.allowed_failures + 1} Dask workers died on one task, most likely for "
                "lack of memory; give each worker more, or fewer threads."
            )
            if self.returns_errors:
                return [killed]
            raise killed from error

    def abort_everything(self, ensure_ready: bool = True) -> None:
        pending, self._pending = self._pending, set()
        if self.client.status == "running":
            self.client.cancel(list(pending))


@contextmanager
def set_cluster_backend(client: Any, *, returns_errors: bool = False) -> Iterator[None]:
    """Make a client's cluster joblib's back end."""
    backend = ClusterBackend(client, returns_errors=returns_errors)
    with joblib.parallel_config(backend=backend, n_jobs=-1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It advises scattering.
        yield


def get_active_client() -> Any:
    """Return the Dask client behind joblib's back end, or None."""
    return getattr(joblib.parallel.get_active_backend()[0], "client", None)


@contextmanager
def use_cluster(address: str) -> Iterator[None]:
    """Connect to a Dask scheduler, and send joblib's work there for a ``with`` block.

    That covers feature extraction, `tune_segmenter`, `compare_segmenters`, `predict_files` and
    scikit-learn's searches. The tasks of a worker that dies are run again on another.

    Parameters
    ----------
    address : str
        The scheduler's address, such as ``tcp://127.0.0.1:8786``.

    Raises
    ------
    ValueError
        If `address` has no port.
    ConnectionError
        If no scheduler answers within 5 seconds, or it has no worker within 30.
    """
    distributed = _import_distributed()
    if not isinstance(address, str) or not address.rpartition(":")[2].isdecimal():
        raise ValueError(
            f"The scheduler's address must be HOST:PORT or tcp://HOST:PORT; got {address!r}."
        )
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}; check the address, or start one with "
            "`dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_SECONDS)
        except TimeoutError as error:
            raise ConnectionError(
                f"The Dask scheduler at {address} has no workers; start some with "
                f"`dask worker {address}`."
            ) from error
        with set_cluster_backend(client):
            yield
