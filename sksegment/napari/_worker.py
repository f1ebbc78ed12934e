"""Run slow calls outside the GUI thread."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, Qt, Signal

from sksegment.core import Cancelled, watch_progress

#: Each progress report redraws the window, which is slow without a GPU.
_PROGRESS_INTERVAL_SECONDS = 0.5


class Worker(QObject):
    """A thread that runs jobs in order, and passes their results to the GUI thread."""

    progressed = Signal(str, int, int)
    failed = Signal(Exception)
    _returned = Signal(object)

    def __init__(self, parent: QObject, *, cancel_on_exit: bool = True) -> None:
        super().__init__(parent)
        self._pool = ThreadPoolExecutor(1)
        self._cancel_events: set[Event] = set()
        self._returned.connect(self._dispatch_result, Qt.ConnectionType.QueuedConnection)
        # Otherwise the interpreter waits at exit for the queued jobs to finish.
        if cancel_on_exit and (application := QCoreApplication.instance()):
            self.destroyed.connect(partial(_set_events, self._cancel_events))
            application.aboutToQuit.connect(self.cancel_jobs)

    @property
    def is_busy(self) -> bool:
        """Whether any job is pending."""
        return bool(self._cancel_events)

    def submit_job(
        self, function: Callable[[], Any], on_result: Callable[[Any], None] | None = None
    ) -> None:
        """Queue `function`; pass its result to `on_result` unless the job is cancelled."""
        cancel_event = Event()
        self._cancel_events.add(cancel_event)
        self._pool.submit(self._run, function, on_result, cancel_event)

    def wait_for_jobs(self) -> None:
        """Block until the queued jobs have run."""
        self._pool.submit(lambda: None).result()

    def cancel_jobs(self) -> None:
        """Stop the running job at its next progress step, and discard all pending results."""
        _set_events(self._cancel_events)

    def _run(self, function: Callable[[], Any], on_result: Any, cancel_event: Event) -> None:
        next_report_time = 0.0

        def report_progress(description: str, done: int, total: int) -> None:
            nonlocal next_report_time
            if time.monotonic() >= next_report_time and not cancel_event.is_set():
                next_report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
                self.progressed.emit(description, done, total)

        if cancel_event.is_set():
            return
        try:
            with watch_progress(report_progress, cancel_event):
                result = function()
        except Cancelled:
            return
        except Exception as error:
            on_result = self.failed.emit
            result = error
        self._returned.emit((on_result, result, cancel_event))

    def _dispatch_result(self, message: tuple[Any, Any, Event]) -> None:
        on_result, result, cancel_event = message
        self._cancel_events.discard(cancel_event)
        if on_result is not None and not cancel_event.is_set():
            on_result(result)


def _set_events(events: set[Event]) -> None:
    while events:
        events.pop().set()
