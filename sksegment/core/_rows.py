"""The base class of the lazy row tables."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from sksegment._utils.callers import iter_caller_variables

#: A row as an array element: the table that it belongs to, and its index there.
_REFERENCE = np.dtype([("table", object), ("row", np.int64)])


class Rows(ABC):
    """A lazy table of voxels or regions of images, which scikit-learn can index like any ``X``."""

    #: After a resampling step: the length of its input, and each row's index in that input.
    _origin: tuple[int, np.ndarray] | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _select_rows(self, rows: np.ndarray) -> Self:
        """Select rows by index, and drop the images that no selected row refers to."""

    @property
    @abstractmethod
    def groups(self) -> np.ndarray:
        """Each row's image, as an integer identifier that indexing preserves."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and one column: the reference to a location in an image."""
        return len(self), 1

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, tuple):
            key, *columns = key
            if not all(
                c is Ellipsis or (isinstance(c, slice) and c == slice(None)) for c in columns
            ):
                raise IndexError(f"{type(self).__name__} has no columns; put an extractor first.")
        return self._select_rows(np.atleast_1d(np.arange(len(self))[key]))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        # imbalanced-learn's random samplers only index their input, but convert it first, with the
        # same call as any estimator. `restore_rows` converts their output back.
        if list(iter_caller_variables("imblearn.utils._validation", "_check_X")):
            references = np.empty(self.shape, _REFERENCE)
            references["table"].fill(self)
            references["row"][:, 0] = np.arange(len(self))
            return references
        # Converting would let a classifier train on coordinates silently.
        raise TypeError(
            f"{type(self).__name__} refers to images and holds no numbers: put an extractor first, "
            "as in make_pipeline(VoxelFeatureExtractor(), classifier)."
        )


#: The type of ``X`` for an estimator of rows.
type Table = Rows | ArrayLike


def select_resampled_rows[T: Rows](rows: T, indices: np.ndarray) -> T:
    """Select the output of a resampling step, and record its origin for `resample_metadata`."""
    selected = rows[indices]
    n_input_rows, input_rows = rows._origin or (len(rows), np.arange(len(rows)))
    selected._origin = n_input_rows, input_rows[indices]
    return selected


def restore_rows(X: Any) -> Any:
    """Convert the output of imbalanced-learn's random samplers to a table; return others as is."""
    if not (isinstance(X, np.ndarray) and X.dtype == _REFERENCE and X.size):
        return X
    tables = X["table"].ravel()
    if (tables != tables[:1]).any():
        raise ValueError("X must hold resampled rows of one table; got rows of several.")
    return select_resampled_rows(tables[0], X["row"].ravel())


def resample_metadata(X: Any, values: Any) -> Any:
    """If `X` was resampled and `values` has one item per input row, resample it likewise."""
    if isinstance(X, Rows) and X._origin and np.ndim(values) and len(values) == X._origin[0]:
        return _safe_indexing(values, X._origin[1])
    return values
