"""Intrinsic features: the properties of a superpixel that do not depend on any class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from sksegment.core import Image, Superpixels, Voxels, check_axes_and_channels
from sksegment.core._rows import restore_rows
from sksegment.core._tags import ImageInputMixin


class SuperpixelFeatureExtractor(ImageInputMixin, TransformerMixin, BaseEstimator):
    """Compute the intrinsic superpixel features of Bernard, Verleysen and Lee.

    They are the mean of each channel, the centre of mass, the size of the bounding box, and
    whether the superpixel touches the image's border: 6 numbers in 2D and 8 in 3D for one channel.

    Parameters
    ----------
    voxel_features : transformer, optional
        A transformer of `Voxels`, such as `VoxelFeatureExtractor`. Its output at each superpixel's
        centre is appended.

    Attributes
    ----------
    voxel_features_ : transformer or None
        The fitted clone of `voxel_features`.
    ndim_, n_channels_ : int
        The training images' numbers of spatial axes and of channels.

    See Also
    --------
    IncrementalExtrinsicClassifier : Adds each superpixel's relations to the classes.

    References
    ----------
    G. Bernard, M. Verleysen and J. A. Lee, *Segmentation with Incremental Classifiers*, Image
    Analysis and Processing (ICIAP), 2013, section 5.

    Examples
    --------
    >>> from sksegment import Image, Superpixels
    >>> X = Superpixels([Image([[1, 3, 8], [1, 3, 8]])], [[[0, 0, 1], [0, 0, 1]]])
    >>> SuperpixelFeatureExtractor().fit_transform(X).tolist()
    [[2.0, 0.0, -0.5, 2.0, 2.0, 1.0], [8.0, 0.0, 1.0, 2.0, 1.0, 1.0]]
    """

    def __init__(self, voxel_features: BaseEstimator | None = None):
        self.voxel_features = voxel_features

    def fit(self, X: Superpixels, y: ArrayLike | None = None) -> Self:
        """Record the images' dimensions, and fit `voxel_features`.

        Parameters
        ----------
        X : Superpixels
            The training rows.
        y : array-like of shape (n_rows,), optional
            Passed to `voxel_features`.

        Returns
        -------
        self
            The fitted extractor.

        Raises
        ------
        TypeError
            If `X` is not `Superpixels`.
        """
        X = restore_rows(X)
        self.ndim_ = _get_first_image(X).ndim
        self.n_channels_ = _get_first_image(X).n_channels
        self.voxel_features_ = None
        if self.voxel_features is not None:
            self.voxel_features_ = clone(self.voxel_features).fit(_make_center_voxels(X), y)
        return self

    def transform(self, X: Superpixels) -> np.ndarray:
        """Compute the features.

        Parameters
        ----------
        X : Superpixels
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Float32 features; lengths are in millimetres.

        Raises
        ------
        TypeError
            If `X` is not `Superpixels`.
        ValueError
            If its images differ from the training images in dimensions or channels.
        """
        check_is_fitted(self)
        X = restore_rows(X)
        check_axes_and_channels(_get_first_image(X), self.ndim_, self.n_channels_)
        columns = [X.means, X.centers, X.extents, X.touches_border]
        if self.voxel_features_ is not None:
            columns.append(self.voxel_features_.transform(_make_center_voxels(X)))
        return np.column_stack([column.astype(np.float32, copy=False) for column in columns])

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : None
            Not used.

        Returns
        -------
        ndarray of str
            The names.
        """
        check_is_fitted(self)
        names = [f"mean_{channel}" for channel in range(self.n_channels_)]
        names += [f"{kind}_{axis}" for kind in ("center", "extent") for axis in "xyz"[: self.ndim_]]
        names.append("touches_border")
        if self.voxel_features_ is not None:
            names.extend(self.voxel_features_.get_feature_names_out())
        return np.array(names, dtype=object)


def check_superpixels(X: object) -> Superpixels:
    """Return `X`, or raise TypeError if it is not `Superpixels`."""
    if not isinstance(X, Superpixels):
        raise TypeError(
            f"X must be Superpixels; got {type(X).__name__}. Use "
            "Segmenter(estimator, WatershedSampler())."
        )
    return X


def _get_first_image(X: Superpixels) -> Image:
    return check_superpixels(X).images[0]


def _make_center_voxels(X: Superpixels) -> Voxels:
    """Make the table of the voxels at the rows' centres of mass."""
    indices = []
    for image_table in X.whole_images():
        (image,) = image_table.images
        nearest = np.rint(image_table.centers / image.spacing + np.subtract(image.shape, 1) / 2)
        indices.append(np.ravel_multi_index(tuple(nearest.astype(int).T), image.shape))
    return Voxels(X.images, indices)[X.positions_in_whole()]
