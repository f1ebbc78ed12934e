"""Report the progress of ``fit`` to the callbacks of scikit-learn's ``set_callbacks``."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial, wraps
from threading import Lock
from typing import Any, cast

from sklearn.callback import CallbackContext, with_callbacks

from ._progress import TrainingSteps, report_progress

#: A longer loop is reported in chunks, because each task makes scikit-learn's ProgressBar slower.
_MAX_TASKS = 100
_SUBCONTEXT_LOCK = Lock()


def report_fit_tasks[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate the ``fit`` of a `CallbackSupportMixin`, so that each `progress` loop is a task.

    The loops of nested estimators are included. A loop's steps, or its epochs, are its subtasks.
    """

    @with_callbacks
    def fit_with_callbacks(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        data = {name: kwargs.get(name) for name in "Xy"} | dict(zip("Xy", args, strict=False))
        root = estimator._init_callback_context(max_subtasks=None)
        root.call_on_fit_task_begin(estimator=estimator, **data)
        with report_progress(partial(_iter_tasks, estimator, root, data)):
            fit(estimator, *args, **kwargs)
        root.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **data)
        return estimator

    @wraps(fit)
    def dispatch_fit(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        # A subclass's fit may call that of its base class.
        is_root = hasattr(estimator, "_skl_callbacks") and not hasattr(
            estimator, "_callback_fit_ctx"
        )
        return (fit_with_callbacks if is_root else fit)(estimator, *args, **kwargs)

    return cast(Method, dispatch_fit)


def _iter_tasks(
    estimator: Any,
    root: CallbackContext,
    data: dict[str, Any],
    items: Collection[Any],
    description: str,
) -> Iterator[Any]:
    """Iterate over `items` as a subtask of `root`."""
    steps = items if isinstance(items, TrainingSteps) else None
    chunk_size = steps.epoch_length if steps else max(math.ceil(len(items) / _MAX_TASKS), 1)
    get_attributes = steps.get_attributes if steps and steps.estimator is estimator else None
    with _SUBCONTEXT_LOCK:
        loop = root.subcontext(description, max_subtasks=math.ceil(len(items) / chunk_size))
    loop.call_on_fit_task_begin(estimator=estimator, **data)
    task = None
    for index, item in enumerate(items):
        if index % chunk_size == 0 and not (steps and steps.is_stopped):
            task = loop.subcontext("epoch" if steps else "step")
            task.call_on_fit_task_begin(estimator=estimator, **data)
        yield item
        if task is not None and ((index + 1) % chunk_size == 0 or index + 1 == len(items)):
            should_stop = task.call_on_fit_task_end(
                estimator=estimator, reconstruction_attributes=get_attributes, **data
            )
            task = None
            if should_stop and steps:
                steps.is_stopped = True
    loop.call_on_fit_task_end(estimator=estimator, **data)
