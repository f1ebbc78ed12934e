"""Assign classes to one image's regions, keeping every required class."""

import numpy as np


def assign_classes(scores: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Assign each region its top-scoring class, and each required class at least one region.

    A required class that is no region's argmax is assigned the region where it scores highest,
    unless that is the last region of another required class.

    Parameters
    ----------
    scores : ndarray of shape (n_regions, n_classes)
        The class scores of one image's regions.
    required : ndarray of bool of shape (n_classes,)
        The classes that must appear, if there are enough regions.

    Returns
    -------
    ndarray of shape (n_regions,)
        Each region's column of `scores`.

    Examples
    --------
    >>> assign_classes(np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([True, True])).tolist()
    [0, 1]
    """
    assignments = scores.argmax(axis=1)
    for column in np.setdiff1d(np.flatnonzero(required), assignments):
        reassignable = np.flatnonzero(
            ~required[assignments] | (np.bincount(assignments)[assignments] > 1)
        )
        if len(reassignable):
            assignments[reassignable[scores[reassignable, column].argmax()]] = column
    return assignments
