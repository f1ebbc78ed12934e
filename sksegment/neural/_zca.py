"""ZCA whitening."""

import math
from numbers import Real
from typing import Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

#: The whitening matrix for more values than this takes minutes and gigabytes.
MAX_VALUES = 8192


def check_whitenable(n_values: int) -> None:
    """Raise ValueError if a patch's covariance is too large to decompose."""
    if n_values > MAX_VALUES:
        raise ValueError(
            f"ZCA supports at most {MAX_VALUES} values per patch; got {n_values}. Use smaller "
            "patches, or a network's whitening='filter'."
        )


class ZCAWhitener(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """ZCA whitening: decorrelate values while keeping them closest to the originals.

    It takes a table, or patches of any shape, and returns the same shape. In the output of
    `PatchExtractor`, which has five axes or more, each plane is whitened separately.

    Parameters
    ----------
    epsilon : float, default=0.1
        The regularisation added to each eigenvalue of the covariance, as a fraction of their mean.
        It prevents amplifying directions that contain only noise.

    Attributes
    ----------
    mean_ : ndarray of shape (n_planes, n_values)
        The mean patch.
    whitening_ : ndarray of shape (n_planes, n_values, n_values)
        The symmetric matrices that whiten centred patches.
    patch_shape_ : tuple of int
        The shape of one row.
    n_features_in_ : int
        The length of the input's second axis.

    See Also
    --------
    PatchExtractor : Extracts the patches.
    sklearn.decomposition.PCA : Whitens without rotating back to the original axes.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, section 6.3.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 2)) @ [[2, 1], [0, 1]]
    >>> white = ZCAWhitener(epsilon=0).fit_transform(X)
    >>> np.allclose(white.T @ white / 500, np.eye(2))
    True
    """

    def __init__(self, epsilon: float = 0.1) -> None:
        self.epsilon = epsilon

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            A table or patches.
        y : None
            Not used.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        ValueError
            If `epsilon` is negative, or a patch has more than 8,192 values.
        """
        check_scalar(self.epsilon, "epsilon", Real, min_val=0)
        values = validate_data(self, X, allow_nd=True, dtype=[np.float64, np.float32])
        planes = _group_by_plane(values)
        check_whitenable(planes.shape[2])
        self.patch_shape_ = values.shape[1:]
        self.mean_ = planes.mean(axis=1, dtype=np.float64)
        matrices = []
        for plane, mean in zip(planes, self.mean_, strict=True):
            centered = (plane[start : start + 4096] - mean for start in range(0, len(plane), 4096))
            variances, axes = scipy.linalg.eigh(sum(c.T @ c for c in centered) / len(plane))
            variances = variances + self.epsilon * variances.mean()
            # Directions without variance are dropped, as a pseudo-inverse does.
            has_variance = variances > 1e-12 * variances.max()
            matrices.append(
                axes[:, has_variance] / np.sqrt(variances[has_variance]) @ axes[:, has_variance].T
            )
        self.whitening_ = np.stack(matrices)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Whiten rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Rows of the shape seen in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, ...)
            The whitened rows.

        Raises
        ------
        ValueError
            If the rows' shape differs from `patch_shape_`.
        """
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, allow_nd=True, dtype=[np.float64, np.float32])
        if values.shape[1:] != tuple(self.patch_shape_):
            raise ValueError(f"Rows must have shape {self.patch_shape_}; got {values.shape[1:]}.")
        centered = _group_by_plane(values) - self.mean_[:, None].astype(values.dtype)
        whitened = centered @ self.whitening_.astype(values.dtype)
        return whitened.swapaxes(0, 1).reshape(values.shape)

    # scikit-learn converts the output to a data frame only if this method exists.
    @available_if(lambda self: len(getattr(self, "patch_shape_", ())) <= 1)
    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of a table's columns. Patches have none.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input's columns.

        Returns
        -------
        ndarray of str
            The same names.
        """
        return super().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _group_by_plane(values: np.ndarray) -> np.ndarray:
    n_planes = values.shape[1] if values.ndim >= 5 else 1
    n_values = math.prod(values.shape[1:]) // n_planes
    return values.reshape(len(values), n_planes, n_values).swapaxes(0, 1)
