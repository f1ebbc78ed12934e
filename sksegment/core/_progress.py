"""Progress reporting and cancellation for long loops, which are otherwise silent."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event
from typing import Any

_Reporter = Callable[[Collection[Any], str], Iterable[Any]]
#: The only channel of progress: `watch_progress` and ``set_callbacks`` both add a reporter.
_reporters: ContextVar[tuple[_Reporter, ...]] = ContextVar("reporters", default=())


@dataclass
class TrainingSteps(Collection[int]):
    """The items of a training loop, which has epochs and which a reporter may stop."""

    step_count: int
    epoch_length: int
    #: The estimator that is trained, and its fitted attributes as if training ended now.
    estimator: Any = None
    get_attributes: Callable[[], dict[str, Any]] | None = None
    #: Set by a reporter, to stop after the current epoch, or by the loop once it has ended.
    is_stopped: bool = False

    def __len__(self) -> int:
        return self.step_count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.step_count))

    def __contains__(self, step: object) -> bool:
        return step in range(self.step_count)


class Cancelled(BaseException):
    """Raised by a long loop once the `cancel` event of `watch_progress` is set.

    Like KeyboardInterrupt it does not derive from Exception, so a search does not treat it as a
    failed fit.
    """


def progress[Item](items: Collection[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, reporting progress if a reporter or a callback is active.

    Parameters
    ----------
    items : collection
        The steps of the loop.
    description : str
        The label of the loop in progress reports.

    Returns
    -------
    iterable
        The same items.
    """
    iterables = [reporter(items, description) for reporter in _reporters.get()]
    return (copies[0] for copies in zip(*iterables, strict=True)) if iterables else items


@contextmanager
def watch_progress(
    callback: Callable[[str, int, int], object] | None = None, cancel: Event | None = None
) -> Iterator[None]:
    """Monitor, and optionally cancel, training and prediction inside a ``with`` block.

    It applies to the thread that enters the block. A cancelled ``fit`` leaves the segmenter
    unchanged.

    Parameters
    ----------
    callback : callable, optional
        Called before each step of a loop, and at its end, with the loop's description, the number
        of steps done and their total. Loops may nest, and may run on worker threads.
    cancel : threading.Event, optional
        Once it is set, the next step raises `Cancelled`.

    Raises
    ------
    Cancelled
        From a loop inside the block, once `cancel` is set.

    Examples
    --------
    >>> with watch_progress(print):
    ...     letters = list(progress("ab", "Reading"))
    Reading 0 2
    Reading 1 2
    Reading 2 2
    """

    def on_step(description: str, n_completed: int, total: int) -> None:
        if callback is not None:
            callback(description, n_completed, total)
        if cancel is not None and cancel.is_set():
            raise Cancelled(f"{description} was cancelled.")

    def iter_items(items: Collection[Any], description: str) -> Iterator[Any]:
        for n_completed, item in enumerate(items):
            on_step(description, n_completed, len(items))
            yield item
        on_step(description, len(items), len(items))

    with report_progress(iter_items):
        yield


@contextmanager
def report_progress(reporter: _Reporter) -> Iterator[None]:
    """Wrap the long loops inside a ``with`` block in a progress reporter.

    Parameters
    ----------
    reporter : callable
        Takes the items and a description, and yields the items, as ``tqdm`` does.
    """
    with _reporters.set((*_reporters.get(), reporter)):
        yield
