"""Group-wise splits, which never divide an image or a patient between training and test."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold

from ._rows import Rows, restore_rows

_Split = tuple[np.ndarray, np.ndarray]
_MAX_SHUFFLES = 50


class ImageKFold(GroupKFold):
    """Group k-fold cross-validation of rows, with each image as a group.

    Each row's image is read from the table; inside a segmenter, rows are grouped by patient.
    Explicit `groups` take precedence.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Whether to assign images to folds at random, instead of balancing the folds' row counts.
    random_state : int, RandomState or None, default=None
        The seed for `shuffle`.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image, Voxels
    >>> X = Voxels([Image(np.zeros((2, 2)))] * 2, [[0, 1], [0, 1, 2]])
    >>> [test.tolist() for _, test in ImageKFold(2).split(X)]
    [[2, 3, 4], [0, 1]]
    """

    def split(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> Iterator[_Split]:
        """Generate the training and test rows of each fold.

        Parameters
        ----------
        X : Voxels, Superpixels or array-like
            The rows. A plain array needs `groups`.
        y : array-like, optional
            Not used.
        groups : array-like of shape (n_rows,), optional
            Each row's group.

        Returns
        -------
        iterator of (ndarray, ndarray)
            The indices of the training rows and of the test rows.

        Raises
        ------
        ValueError
            If `X` is a plain array and `groups` is None.
        """
        if groups is None:
            if not isinstance(X := restore_rows(X), Rows):
                raise ValueError("ImageKFold needs groups unless X is Voxels or Superpixels.")
            groups = row_patients(X)
        return super().split(X, y, groups)


def held_out_folds(X: Any, groups: ArrayLike | None, n_splits: int) -> list[_Split]:
    """Split rows for inner cross-validation, holding out whole images if there are several.

    The rows of a single image, or rows whose images are unknown, are split into contiguous folds.
    Sampled rows are in C order, so those folds are slabs.

    Parameters
    ----------
    X : Voxels, Superpixels or array-like
        The rows.
    groups : array-like of shape (n_rows,) or None
        Each row's image. A lazy table supplies its own.
    n_splits : int
        The maximum number of folds.

    Returns
    -------
    list of (ndarray, ndarray)
        The indices of each fold's training rows and held-out rows.

    Raises
    ------
    ValueError
        If `groups` and `X` differ in length.
    """
    rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
    if groups is None:
        groups = row_patients(X) if isinstance(X, Rows) else np.zeros_like(rows)
    groups = np.asarray(groups)
    if len(groups) != len(rows):
        raise ValueError(
            f"groups has {len(groups)} values for {len(rows)} rows. A resampling step does not "
            "resample groups: move it after the step that needs them, or inside it."
        )
    n_groups = len(np.unique(groups))
    if n_groups == 1:
        return list(KFold(min(n_splits, len(rows))).split(rows))
    return list(GroupKFold(min(n_splits, n_groups)).split(rows, groups=groups))


def row_patients(rows: Rows) -> np.ndarray:
    """Return each row's group for inner cross-validation.

    Parameters
    ----------
    rows : Voxels or Superpixels
        The table.

    Returns
    -------
    ndarray of shape (n_rows,)
        Each row's group where a segmenter has marked its images with one, else its image.
    """
    # Indexing drops the images that have no rows, so the rest match the unique image identifiers.
    images = getattr(rows[:], "images", ())
    groups = [image.header.get("group") for image in images]
    if not groups or None in groups:
        return rows.groups
    return np.array(groups)[np.unique(rows.groups, return_inverse=True)[1]]


def hold_out_groups(
    present: np.ndarray,
    groups: ArrayLike,
    count: int,
    rng: np.random.RandomState,
    eligible: ArrayLike | None = None,
) -> list[int]:
    """Select whole groups of images for validation, keeping every class in the training set.

    Parameters
    ----------
    present : ndarray of bool, of shape (n_images, n_classes)
        The classes in each image; the first is the background.
    groups : array-like of shape (n_images,)
        Each image's group.
    count : int
        The maximum number of images to select. Only the first selected group may exceed it.
    rng : RandomState
        The random number generator.
    eligible : array-like of bool, optional
        The images that may be selected. The default is all.

    Returns
    -------
    list of int
        The images' indices. Empty if no group with foreground can be held out.

    Examples
    --------
    >>> import numpy as np
    >>> present = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 0]], dtype=bool)
    >>> hold_out_groups(present, ["a", "b", "b"], 2, np.random.RandomState(0))
    [1, 2]
    """
    group_indices = _get_group_indices(groups)
    is_eligible = np.ones(len(present), bool) if eligible is None else np.asarray(eligible)
    shuffled = [
        group_indices[i]
        for i in rng.permutation(len(group_indices))
        if is_eligible[group_indices[i]].all()
    ]
    training_counts = present.sum(axis=0)
    selected: list[int] = []
    # Groups without foreground come last, since their Dice is undefined.
    for group in sorted(shuffled, key=lambda group: not present[group, 1:].any()):
        group_counts = present[group].sum(axis=0)
        fits = (
            len(selected) + len(group) <= count
            if selected
            else count > 0 and group_counts[1:].any()
        )
        if fits and ((training_counts > group_counts) | (group_counts == 0)).all():
            training_counts = training_counts - group_counts
            selected += group.tolist()
    return sorted(selected)


def complete_folds(
    present: np.ndarray, groups: ArrayLike, n_splits: int, rng: np.random.RandomState
) -> list[_Split]:
    """Split images into group-wise folds whose training sets cover as many classes as possible.

    A class that only one group has is missing from one fold's training images.

    Parameters
    ----------
    present : ndarray of bool, of shape (n_images, n_classes)
        The classes in each image; the first is the background.
    groups : array-like of shape (n_images,)
        Each image's group.
    n_splits : int
        The maximum number of folds.
    rng : RandomState
        The random number generator.

    Returns
    -------
    list of (ndarray, ndarray)
        The indices of each fold's training and held-out images. Empty if some fold would have no
        background or no structure to train on.
    """
    group_classes = np.array([present[group].any(axis=0) for group in _get_group_indices(groups)])
    if len(group_classes) < 2:
        return []
    splitter = GroupKFold(min(n_splits, len(group_classes)), shuffle=True, random_state=rng)
    best_folds: list[_Split] = []
    min_missing = np.inf
    for _ in range(_MAX_SHUFFLES):
        folds = list(splitter.split(present, groups=groups))
        training_classes = np.array([present[train].any(axis=0) for train, _ in folds])
        n_missing = int(np.count_nonzero(~training_classes[:, group_classes.sum(axis=0) > 1]))
        if (
            n_missing < min_missing
            and training_classes[:, 0].all()
            and training_classes[:, 1:].any(axis=1).all()
        ):
            best_folds = folds
            min_missing = n_missing
        if min_missing == 0:
            break
    return best_folds


def _get_group_indices(groups: ArrayLike) -> list[np.ndarray]:
    names, codes = np.unique(groups, return_inverse=True)
    return [np.flatnonzero(codes == code) for code in range(len(names))]
