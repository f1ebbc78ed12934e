"""Run the parts of one kernel on several threads. No result depends on their number."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

import torch

#: The threads that a kernel may use; 0 is torch's own count. Training sets it apart from torch's,
#: because torch's sums depend on its count.
kernel_thread_count: ContextVar[int] = ContextVar("kernel_thread_count", default=0)


def get_kernel_thread_count() -> int:
    """Return the number of threads that a kernel may use, including the caller's."""
    return kernel_thread_count.get() or torch.get_num_threads()


def run_parts(function: Callable[[int], object], part_count: int) -> None:
    """Call `function` with each part's index."""
    thread_count = min(get_kernel_thread_count(), part_count)

    def run_thread_parts(first_index: int) -> None:
        for index in range(first_index, part_count, thread_count):
            function(index)

    pool = _get_pool(os.getpid())
    futures = [pool.submit(run_thread_parts, index) for index in range(1, thread_count)]
    run_thread_parts(0)
    for future in futures:
        future.result()


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a kernel, so each process keeps its own."""
    return ThreadPoolExecutor(os.process_cpu_count())
