"""Patch extraction as a transformer."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sksegment.core import Voxels, check_axes_and_channels, check_count
from sksegment.core._rows import restore_rows
from sksegment.core._tags import ImageInputMixin

from ._extraction import as_volume, extract_windows, select_planes, to_coordinates

_CHUNK_ROWS = 1024


class PatchExtractor(ImageInputMixin, TransformerMixin, BaseEstimator):
    """Extract the patches around voxels.

    The voxel is at index ``patch_size // 2`` of its patch, and images are reflect-padded.
    The networks extract the same patches themselves, without holding them all in memory.

    Parameters
    ----------
    patch_size : int, default=28
        The edge length of a patch in voxels.
    plane : {"all", "auto", "volume", 0, 1, 2}, default="all"
        For 3D images, "all" selects the xy, yz and xz planes. An integer selects the plane normal
        to that axis, and "auto" the one normal to the last of the most coarsely spaced axes.
        "volume" selects 3D patches. A 2D image has one plane.
    flatten : bool, default=False
        Whether to return a 2D array, for estimators that require one.

    Attributes
    ----------
    planes_ : tuple of tuple of int
        For each plane, the image axes that it spans.
    ndim_ : int
        The images' number of spatial axes.
    n_channels_ : int
        Their number of channels.

    See Also
    --------
    ZCAWhitener : Decorrelates the patches.
    TriplanarCNN : Classifies them.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Voxels
    >>> voxels = Voxels.from_image(np.zeros((4, 5, 6)))
    >>> PatchExtractor(9).fit_transform(voxels).shape
    (120, 3, 1, 9, 9)
    """

    def __init__(self, patch_size: int = 28, *, plane: int | str = "all", flatten: bool = False):
        self.patch_size = patch_size
        self.plane = plane
        self.flatten = flatten

    def fit(self, X: Voxels, y: object = None) -> Self:
        """Select the planes.

        Parameters
        ----------
        X : Voxels
            The rows.
        y : None
            Not used.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        ValueError
            If `X` is not `Voxels`, or a parameter is invalid for its images.
        """
        check_count(self.patch_size, "patch_size")
        image = _check_voxels(X).images[0]
        self.planes_ = select_planes(self.plane, image)
        self.ndim_ = image.ndim
        self.n_channels_ = image.n_channels
        return self

    def transform(self, X: Voxels) -> np.ndarray:
        """Extract each row's patches.

        Parameters
        ----------
        X : Voxels
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_planes, n_channels, patch_size, patch_size)
            Float32 patches; 3D ones have one more axis. With `flatten`, there are two axes.

        Raises
        ------
        ValueError
            If `X` is not `Voxels`, differs from the training images in dimensions or channels, or
            is not finite.
        """
        check_is_fitted(self)
        X = _check_voxels(X)
        check_axes_and_channels(X.images[0], self.ndim_, self.n_channels_)
        shape = (self.n_channels_, *[self.patch_size] * len(self.planes_[0]))
        patches = np.empty((len(X), len(self.planes_), *shape), dtype=np.float32)
        for image, rows, indices in X.by_image():
            volume = as_volume(image)
            for start in range(0, len(rows), _CHUNK_ROWS):
                chunk = slice(start, start + _CHUNK_ROWS)
                for plane, axes in enumerate(self.planes_):
                    windows = extract_windows(
                        volume, to_coordinates(volume, indices[chunk]), axes, self.patch_size
                    )
                    patches[rows[chunk], plane] = np.moveaxis(windows, -1, 1).reshape(-1, *shape)
        return patches.reshape(len(X), np.prod(patches.shape[1:])) if self.flatten else patches

    # scikit-learn converts the output to a data frame only if this method exists.
    @available_if(lambda self: self.flatten)
    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the columns of flattened patches by plane, channel and index in the patch.

        Parameters
        ----------
        input_features : None
            Not used.

        Returns
        -------
        ndarray of str
            Names such as ``"plane0_channel0_3_14"``.
        """
        check_is_fitted(self)
        shape = (len(self.planes_), self.n_channels_, *[self.patch_size] * len(self.planes_[0]))
        names = [
            "_".join([f"plane{plane}", f"channel{channel}", *map(str, index)])
            for plane, channel, *index in np.ndindex(shape)
        ]
        return np.array(names, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of flattened patches. Others have too many axes, and stay arrays.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            The container. None leaves it unchanged.

        Returns
        -------
        self
            The transformer.
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self


def _check_voxels(X: object) -> Voxels:
    X = restore_rows(X)
    if not isinstance(X, Voxels):
        raise ValueError(
            f"PatchExtractor takes Voxels; got {type(X).__name__}. Make them with sample_voxels "
            "or Voxels.from_image."
        )
    return X
