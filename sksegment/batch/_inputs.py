"""Resolve the model and the scans that a user passes."""

import os
from collections.abc import Mapping
from pathlib import Path

from .. import io
from ..segmenter import BaseSegmenter


def find_scans(
    images: str | os.PathLike[str] | Mapping[str, io.Source],
    segmenter: BaseSegmenter | None,
    *,
    series: str | int | None = None,
    apart: str | os.PathLike[str] | None = None,
) -> dict[str, io.Source]:
    """Find scans with the channels and the axes that a segmenter was trained on.

    Parameters
    ----------
    images : path-like or dict
        An input of `find_cases`, or its return value.
    segmenter : BaseSegmenter or None
        The fitted segmenter, if there is one.
    series : str or int, optional
        The DICOM series to select for each patient, as in `read_image`.
    apart : path-like, optional
        A directory inside `images` to exclude from the search, such as the output directory.

    Returns
    -------
    dict
        Each case's source by its name.

    Raises
    ------
    ValueError
        If a case name in a dict contains a path separator.
    """
    if isinstance(images, Mapping):
        if unsafe := [name for name in images if Path(name).name != name]:
            raise ValueError(
                f"The case name {unsafe[0]!r} is used as a file name; remove its path separators."
            )
        return dict(images)
    if segmenter is None:
        return io.find_cases(images, series=series, apart=apart)
    return io.find_cases(
        images,
        series=series,
        n_channels=segmenter.preprocessor_.n_channels_,
        channel_names=segmenter.channel_names_,
        ndim=len(segmenter.preprocessor_.spacing_),
        apart=apart,
    )
