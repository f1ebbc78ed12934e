"""The settings of the data augmentation."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

#: An axis whose spacing is this multiple of the finest lies across thick slices.
_THICK_SLICE_RATIO = 3
_MAX_VALUES = {"probability": 1, "channel_dropout": 1, "random_convolution": 1, "rotation": 180}


class Augmentation(BaseEstimator):
    """Data augmentation: random spatial and intensity transforms of training crops.

    Set a magnitude to 0 to disable that transform. Intensities are in units of the prepared
    images, whose standard deviation is about 1.

    Parameters
    ----------
    probability : float, default=0.8
        The fraction of crops that are augmented. Each is rotated, scaled and adjusted in contrast,
        and gets each of the other transforms at random.
    rotation : float, default=20
        The maximum rotation angle, in degrees.
    zoom : float, default=0.25
        The maximum logarithm of the scale factor. Each axis varies by a further third of that.
    elastic : float, default=0.03
        The standard deviation of an elastic deformation, as a fraction of the crop's size.
    contrast : float, default=0.2
        The standard deviation of the gain's logarithm, and of the offset.
    gamma : float, default=0.5
        The maximum logarithm of the gamma exponent.
    bias_field : float, default=0.2
        The standard deviation of the logarithm of a smooth multiplicative field.
    remap : float, default=0.12
        The standard deviation of a piecewise-linear intensity curve, as a fraction of the crop's
        range.
    noise : float, default=0.2
        The maximum standard deviation of Gaussian noise.
    blur : float, default=1
        The maximum standard deviation of a Gaussian blur, in voxels.
    channel_dropout : float, default=0.2
        The fraction of augmented crops in which one channel replaces some of the others, as when
        a sequence is missing or a photograph is greyscale.
    random_convolution : float, default=0
        The fraction of augmented crops that are blended with the output of a small random
        convolutional network [1]_.

    See Also
    --------
    sksegment.UNetSegmenter : Trains on crops that are augmented this way.

    References
    ----------
    .. [1] C. Ouyang et al., "Causality-inspired Single-source Domain Generalization for Medical
       Image Segmentation", IEEE Transactions on Medical Imaging, 2022.

    Examples
    --------
    >>> import numpy as np
    >>> matrix = Augmentation(zoom=0).draw_matrices(np.random.default_rng(0), 1, (1, 1, 1))[0]
    >>> np.allclose(matrix @ matrix.T, np.eye(3))
    True
    """

    def __init__(
        self,
        probability: float = 0.8,
        *,
        rotation: float = 20,
        zoom: float = 0.25,
        elastic: float = 0.03,
        contrast: float = 0.2,
        gamma: float = 0.5,
        bias_field: float = 0.2,
        remap: float = 0.12,
        noise: float = 0.2,
        blur: float = 1,
        channel_dropout: float = 0.2,
        random_convolution: float = 0,
    ) -> None:
        self.probability = probability
        self.rotation = rotation
        self.zoom = zoom
        self.elastic = elastic
        self.contrast = contrast
        self.gamma = gamma
        self.bias_field = bias_field
        self.remap = remap
        self.noise = noise
        self.blur = blur
        self.channel_dropout = channel_dropout
        self.random_convolution = random_convolution

    def check(self) -> None:
        """Validate the parameters.

        Raises
        ------
        ValueError
            If a parameter is out of its range.
        """
        for name, value in self.get_params().items():
            max_value = _MAX_VALUES.get(name, 10)
            check_scalar(value, f"augmentation's {name}", Real, min_val=0, max_val=max_value)

    def draw_matrices(self, rng: np.random.Generator, count: int, spacing: ArrayLike) -> np.ndarray:
        """Draw random rotations and scalings in physical space; none is a reflection.

        The axis across thick slices is not transformed, because interpolating between them makes
        images that no scanner produces.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        count : int
            The number of matrices.
        spacing : sequence of float
            The three axes' spacings; infinite for an axis that must not be transformed.

        Returns
        -------
        ndarray of shape (count, 3, 3)
            Maps from a crop's voxels to the image's.
        """
        is_free = find_free_axes(spacing)
        is_augmented = rng.random((count, 1)) < self.probability
        is_rotation_axis = is_free[[2, 0, 1]] & is_free[[1, 2, 0]]
        # Rotations about three axes add up, so each is smaller.
        max_angles = np.radians(self.rotation) * is_rotation_axis
        max_angles /= max(1, is_rotation_axis.sum()) ** 0.5
        rotations = Rotation.from_rotvec(rng.uniform(-1, 1, (count, 3)) * max_angles * is_augmented)
        log_scales = rng.uniform(-1, 1, (count, 1)) + rng.uniform(-1, 1, (count, 3)) / 3
        scales = np.exp(self.zoom * log_scales * is_free * is_augmented)
        steps = np.where(is_free, spacing, 1)
        return rotations.as_matrix() * scales[:, None] * steps / steps[:, None]

    def draw_displacement(
        self, rng: np.random.Generator, shape: Sequence[int], spacing: ArrayLike
    ) -> np.ndarray | None:
        """Draw an elastic deformation of one crop.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        shape : sequence of int
            The crop's size along three axes.
        spacing : sequence of float
            As for `draw_matrices`.

        Returns
        -------
        ndarray of shape (*shape, 3) or None
            The displacements in voxels, or None for a crop that is not deformed.
        """
        from ._fields import draw_displacements

        is_free = find_free_axes(spacing)
        fields = draw_displacements(rng, 1, shape, is_free, self.probability, self.elastic)
        return None if fields is None else np.broadcast_to(fields[0].numpy(), (*shape, 3))

    def change_look(
        self,
        rng: np.random.Generator,
        crop: np.ndarray,
        spacing: ArrayLike,
        strength: Sequence[float] | float = 1,
    ) -> None:
        """Augment one crop's intensities in place. Voxels of exactly 0 (padding) are unchanged.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        crop : ndarray of shape (x, y, z, n_channels)
            Float32 values.
        spacing : sequence of float
            As for `draw_matrices`.
        strength : float or sequence of float, default=1
            A factor on the magnitudes, or one for each channel.
        """
        import torch

        from ._intensity import augment_intensity

        crops = torch.tensor(np.ascontiguousarray(crop[None]))
        augment_intensity(crops, rng, self.get_params(), find_free_axes(spacing), strength)
        crop[...] = crops[0].numpy()


def find_free_axes(spacing: ArrayLike) -> np.ndarray:
    """Return whether each axis may be transformed; an infinite spacing never is."""
    return np.less(spacing, _THICK_SLICE_RATIO * np.asarray(spacing).min())
