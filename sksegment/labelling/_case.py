"""A scan that is being labelled."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sksegment.core import Image, TimeSeries
from sksegment.io import read_labels
from sksegment.io._frame_axis import get_frame, to_single_image
from sksegment.io._images import as_scan
from sksegment.io._labels._frames import find_labelled_frames

from ._directory import LabelFolder, get_buffer_directory, get_done_path, get_file_fingerprint
from ._labels import CaseLabels


class LabellingCase:
    """A scan with its labels. Every edit is saved to disk before its method returns.

    Parameters
    ----------
    name : str
        The case's name.
    source : object
        Its scan, as returned by `find_cases`.
    folder : LabelFolder
        The label directory.
    scan : Image or TimeSeries, optional
        The content of `source`, if it has been read.

    Attributes
    ----------
    name : str
        The case's name.
    image : Image
        The scan or, of a time series, one frame: initially the first that has labels.
    series : TimeSeries or None
        All the frames, if the scan is a time series.
    labels : CaseLabels
        Its current labels.
    """

    def __init__(
        self, name: str, source: Any, folder: LabelFolder, scan: Image | TimeSeries | None = None
    ) -> None:
        self.name = name
        self._directory = folder
        self._file = folder.file(name, source)
        scan = as_scan(source) if scan is None else scan
        frame = 0
        if isinstance(scan, TimeSeries) and self._file.exists():
            masks = read_labels(self._file, scan)
            if isinstance(masks, TimeSeries):
                frame = find_labelled_frames(masks)[0]
            else:  # A single mask makes the frames channels, as it does in training.
                scan = to_single_image(scan)
        self.series = scan if isinstance(scan, TimeSeries) else None
        self._read_frame(get_frame(scan, frame))

    def with_frame(self, frame: int) -> Self:
        """Return the case at another frame of its time series.

        Parameters
        ----------
        frame : int
            The frame's index.

        Returns
        -------
        LabellingCase
            That frame, with its labels.

        Raises
        ------
        ValueError
            If the scan has no such frame.
        """
        frame_count = len(self.series) if self.series else 1
        if frame not in range(frame_count):
            raise ValueError(f"frame must be from 0 to {frame_count - 1}; got {frame!r}.")
        case = copy.copy(self)
        case._read_frame(get_frame(self.series or self.image, frame))
        return case

    def paint(self, where: Any, value: ArrayLike) -> None:
        """Paint voxels, overwriting their labels.

        Parameters
        ----------
        where : index
            The voxels, as any NumPy index of the scan's grid.
        value : int or array-like of int
            A structure's value, 0 for the background, or ``LabelFolder.unknown`` to erase.

        Raises
        ------
        ValueError
            If `value` is not defined in the label directory.
        FileExistsError
            If another window or program has changed the case's label file.
        """
        self._directory.check_values(np.atleast_1d(value), "The painted region")
        painted = self.labels.painted.copy()
        painted[where] = value
        self._save_labels(replace(self.labels, painted=painted))

    def accept(self, mask: np.ndarray, where: Any = ...) -> None:
        """Accept a prediction for the unlabelled voxels, and mark them as model-labelled.

        Parameters
        ----------
        mask : ndarray of int
            The predicted values of the whole scan.
        where : index, optional
            The region to accept, such as a slice. The default is the whole scan.

        Raises
        ------
        ValueError
            If `mask` has a value that is not defined in the label directory.
        FileExistsError
            If another window or program has changed the case's label file.
        """
        self._directory.check_values(np.atleast_1d(mask[where]), "The prediction")
        accepted = self.labels.accepted.copy()
        is_unknown = self.labels.values[where] == self.labels.unknown
        accepted[where] = np.where(is_unknown, mask[where], accepted[where])
        is_prompted = self.labels.is_model_labelled & self.labels.is_prompted
        self._save_labels(replace(self.labels, accepted=accepted, is_prompted=is_prompted))

    def withdraw(self, where: Any = ...) -> None:
        """Revert accepted voxels to unlabelled. Painted voxels are unchanged.

        Parameters
        ----------
        where : index, optional
            The region to revert. The default is the whole scan.

        Raises
        ------
        FileExistsError
            If another window or program has changed the case's label file.
        """
        accepted = self.labels.accepted.copy()
        accepted[where] = self.labels.unknown
        self._save_labels(replace(self.labels, accepted=accepted))

    def _read_frame(self, image: Image) -> None:
        self.image = image
        self._buffer_path = (
            get_buffer_directory(self._directory, self.name) / f"{image.frame or 0}.npz"
        )
        self._fingerprints = self._get_fingerprints()
        self.labels = self._directory.read(self._file, image, self.series)

    def _save_labels(self, labels: CaseLabels) -> None:
        with self._guard_edit():
            self._directory.write(self._file, self.image, labels, self.labels, self.series)
        self.labels = labels

    @contextmanager
    def _guard_edit(self) -> Iterator[None]:
        """Check for concurrent changes before the case's files are written; reopen a done case."""
        if self._get_fingerprints() != self._fingerprints:
            raise FileExistsError(
                f"{self._file} was changed by another window or program, and is not overwritten; "
                "reopen the case."
            )
        get_done_path(self._directory, self.name).unlink(missing_ok=True)
        try:
            yield
        finally:
            self._fingerprints = self._get_fingerprints()

    def _get_fingerprints(self) -> list[tuple[int, ...]]:
        return [get_file_fingerprint(file) for file in (self._file, self._buffer_path)]
