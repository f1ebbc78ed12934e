"""Inspect the call stack, where a library gives an estimator no other way to get an argument."""

import sys
from collections.abc import Iterator, MutableMapping
from traceback import walk_stack


def iter_caller_variables(module_name: str, *function_names: str) -> Iterator[MutableMapping]:
    """Yield the local variables of the running calls of these functions, innermost first."""
    for frame, _ in walk_stack(sys._getframe()):
        is_in_module = frame.f_globals.get("__name__") == module_name
        if is_in_module and frame.f_code.co_name in function_names:
            yield frame.f_locals
