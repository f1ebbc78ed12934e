"""A series of frames on one grid."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._frame_store import FrameStore
from ._image import Header, Image


class TimeSeries[Frame: Image]:
    """The frames of one scan, such as a cardiac cine, or their masks or probabilities.

    Indexing and iteration return each frame as a new Image or Segmentation, whose ``frame`` and
    ``time`` are set. The frames are stored in a temporary file, so memory holds only those in use.

    Parameters
    ----------
    frames : iterable of Image
        2D or 3D images with one shape. With a generator, only one is in memory at a time.
    times : array-like of shape (n_frames,), optional
        Each frame's time in seconds. The default is the frames' own ``time``.

    Attributes
    ----------
    times : ndarray of shape (n_frames,) or None
        Each frame's time in seconds, or None if the timing is unknown.

    Raises
    ------
    ValueError
        If there are no frames, their shapes differ, or `times` is not one number for each.

    Examples
    --------
    >>> cine = TimeSeries((Image(np.full((4, 5), value)) for value in (7, 9)), times=[0, 0.04])
    >>> len(cine), cine[1].frame, cine[1].time
    (2, 1, 0.04)
    >>> masks = TimeSeries(frame.with_array(frame.array > 8) for frame in cine)
    >>> masks.times.tolist(), masks.to_array().sum(axis=(1, 2)).tolist()
    ([0.0, 0.04], [0, 20])
    """

    def __init__(self, frames: Iterable[Frame], times: ArrayLike | None = None) -> None:
        self._store = FrameStore()
        self._transforms: tuple[Callable[[Any], Any], ...] = ()
        shapes, frame_times = set(), []
        for frame in frames:
            if not isinstance(frame, Image):
                raise ValueError(f"frames must be Images; got a {type(frame).__name__}.")
            shapes.add((frame.shape, frame.n_channels))
            frame_times.append(frame.time)
            self._store.append(frame)
        if len(shapes) != 1:
            raise ValueError(
                "frames must be one or more images with the same shape and channel count; got "
                f"{sorted(shapes)}."
            )
        if times is None and None not in frame_times:
            times = np.array(frame_times)
        self.times = None if times is None else np.array(times, dtype=float)
        if self.times is not None and (
            self.times.shape != (len(self),) or not np.isfinite(self.times).all()
        ):
            raise ValueError(f"times must be {len(self)} finite numbers; got {times!r}.")

    def __len__(self) -> int:
        return len(self._store)

    def __getitem__(self, index: int) -> Frame:
        index = range(len(self))[index]
        frame: Any = self._store.read_frame(index)
        frame.header[Header.FRAME] = index
        frame.header[Header.TIME] = None if self.times is None else float(self.times[index])
        for transform in self._transforms:
            frame = transform(frame)
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    @property
    def name(self) -> str | None:
        """The name of the frames, which is their file's path if they were read from one."""
        return self[0].name

    @property
    def title(self) -> str:
        """The display name, for the start of a message."""
        return self.name or "The time series"

    def map_frames[Result: Image](self, function: Callable[[Frame], Result]) -> TimeSeries[Result]:
        """Return a view that applies a function to a frame each time that it is accessed.

        Parameters
        ----------
        function : callable
            Takes a frame and returns an Image.

        Returns
        -------
        TimeSeries
            A series that shares this one's storage and times.
        """
        view: Any = copy.copy(self)
        view._transforms = (*self._transforms, function)
        return view

    def to_array(self) -> np.ndarray:
        """Load all the frames into one array.

        Returns
        -------
        ndarray of shape (n_frames, ...)
            The frames' arrays, stacked along a new first axis.
        """
        return np.stack([frame.array for frame in self])

    def __repr__(self) -> str:
        return f"TimeSeries({len(self)} frames of {self[0]!r})"


def get_frames[Frame: Image](image: Frame | TimeSeries[Frame]) -> TimeSeries[Frame] | list[Frame]:
    """Return a time series unchanged, and a single image as a list of one frame."""
    return image if isinstance(image, TimeSeries) else [image]
