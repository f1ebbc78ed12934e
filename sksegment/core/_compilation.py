"""Compile numba kernels, and the boundary rule that they share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba, to run outside the GIL.

    The machine code is cached in ``NUMBA_CACHE_DIR``, beside the source or in the user's cache
    directory. If none is writable, as in a container, each process compiles it again.

    Parameters
    ----------
    function : callable, optional
        The function. Omit it to pass options: ``@compiled(fastmath=True)``.
    **options : dict
        Further options of ``numba.njit``.

    Returns
    -------
    callable
        The compiled function or, without `function`, a decorator.

    Examples
    --------
    >>> @compiled(fastmath=True)
    ... def square(value):
    ...     return value * value
    >>> square(3)
    9
    """
    if function is None:
        return partial(compiled, **options)
    try:
        return njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # numba found no writable cache directory.
        return njit(nogil=True, **options)(function)


@compiled(inline="always")
def mirror(index: int, size: int) -> int:
    """Apply reflect padding to an index, as scipy.ndimage's ``mode="reflect"`` does."""
    while index < 0 or index >= size:
        index = -1 - index if index < 0 else 2 * size - 1 - index
    return index
