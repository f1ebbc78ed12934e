"""The networks of Prasoon (2014), chapters 5 to 7."""

import math
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sksegment.core import Table, Voxels, check_choice, check_count, check_positive

from ._base import BaseCNN
from ._layout import PatchNetworkLayout
from ._neighborhoods import crop_neighborhoods, find_edge_length
from ._parameters import add_shared_docstring
from ._prefixed import accept_prefixed_parameters

#: The parameters of Prasoon (2014), for any of the networks: ``TriplanarCNN(**THESIS_SETTINGS)``.
THESIS_SETTINGS = MappingProxyType(
    {
        "patch_size": 28,
        "max_poolings": 1,
        "kernel_size": 5,
        "width": 28,
        "hidden_layer_sizes": (),
        "activation": "sigmoid",
        "whitening": "patch",
        "optimizer": "lbfgs",
        "softmax_decay": 0.01,
        "batch_size": 2000,
        "augment": False,
    }
)
_PRASOON_BETAS = {2: 1 / 16, 3: 1 / 4}


@add_shared_docstring
@accept_prefixed_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class PatchCNN(BaseCNN):
    """A convolutional network that classifies a voxel from one patch around it.

    Parameters
    ----------
    plane : {"auto", "volume", 0, 1, 2}, default="auto"
        For 3D images, the axis normal to the plane. "auto" is the last of the most coarsely spaced
        axes, which selects the acquired slices. "volume" uses 3D patches.
    %(shared)s

    See Also
    --------
    TriplanarCNN : Three planes through the voxel.
    SCCNN : A loss that also uses the neighbours' labels.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapter 5.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Voxels
    >>> image = np.random.default_rng(0).normal(size=(24, 24))
    >>> image[6:16, 6:16] += 5
    >>> X, y = Voxels.from_image(image), image.ravel() > 2.5
    >>> PatchCNN(max_epochs=4, random_state=0).fit(X, y).score(X, y) > 0.9
    True
    """

    plane: int | str = "auto"

    def _get_plane(self, X: Voxels | np.ndarray, *_: object) -> int | str:
        check_choice(self.plane, "plane", ("auto", "volume", 0, 1, 2))
        return self.plane


@add_shared_docstring
class TriplanarCNN(BaseCNN):
    """Three networks, one for each plane through a voxel, that are joined before the softmax.

    A 2D image has one plane, so there it is a `PatchCNN`.

    Parameters
    ----------
    %(shared)s

    See Also
    --------
    PatchCNN : One plane, or 3D patches.
    SCCNN : A loss that also uses the neighbours' labels.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapter 6.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Voxels
    >>> X = Voxels.from_image(np.random.default_rng(0).normal(size=(8, 8, 8)))
    >>> network = TriplanarCNN(patch_size=16, max_epochs=1).fit(X, np.arange(512) % 2)
    >>> network.layer_shapes_
    [(8, 14, 14), (8, 7, 7), (16, 5, 5), (32, 3, 3)]
    """

    def _get_plane(self, X: Voxels | np.ndarray, *_: object) -> int | str:
        has_one_plane = isinstance(X, np.ndarray) and X.ndim == 5 and X.shape[1] == 1
        return "auto" if has_one_plane else "all"


@add_shared_docstring
@accept_prefixed_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class SCCNN(BaseCNN):
    """The spatially contextualised network, whose loss also uses the neighbours' labels.

    It has one plane for 2D images and three for 3D ones. The loss is (cross-entropy + beta x
    divergence) / (1 + beta), with the divergence between the prediction and the class fractions in
    the voxel's neighbourhood. Another `criterion` replaces the cross-entropy. Prediction needs no
    labels.

    Parameters
    ----------
    beta : float or "auto", default="auto"
        The weight of the context term; 0 disables it. "auto" is the best value in Prasoon (2014):
        1/16 in 2D and 1/4 in 3D.
    neighborhood_size : int, default=3
        The edge length of the neighbourhood, which is odd and includes the voxel itself.
    divergence : {"kl", "hellinger", "bhattacharyya"}, default="kl"
        The divergence in the context term.
    ndim : {2, 3}, optional
        The images' number of spatial axes. It is needed only for patches without an axis of
        planes, such as flattened ones, if `fit` gets no ``neighbor_labels``.
    %(shared)s

    See Also
    --------
    TriplanarCNN : The same network, without the context term.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, chapter 7.
    """

    __metadata_request__fit = {"neighbor_labels": True}  # noqa: RUF012
    __metadata_request__partial_fit = {"neighbor_labels": True}  # noqa: RUF012

    beta: float | str = "auto"
    neighborhood_size: int = 3
    divergence: str = "kl"
    ndim: int | None = None

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        neighbor_labels: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : Voxels or array-like of shape (n_rows, n_planes, n_channels, size, size)
            Voxels, or their patches as `PatchExtractor` returns them.
        y : array-like of shape (n_rows,)
            The labels.
        groups : array-like of shape (n_rows,), optional
            Each row's image or patient, for early stopping. `Voxels` supply their images.
        neighbor_labels : array-like of shape (n_rows, n ** ndim), optional
            The labels around each row in C order, for an odd n of at least `neighborhood_size`.
            Values that are not in `y`, such as -1, are unknown. `Segmenter` supplies them.
        sample_weight : array-like of shape (n_rows,), optional
            The rows' relative weights in the loss.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            As for `PatchCNN.fit`, or if `beta` is not 0 and `neighbor_labels` is missing or has the
            wrong shape.
        """
        return self._fit(
            X, y, groups=groups, sample_weight=sample_weight, neighbor_labels=neighbor_labels
        )

    def partial_fit(
        self,
        X: Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        neighbor_labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for `max_epochs` more epochs, as `PatchCNN.partial_fit` does.

        Parameters
        ----------
        X : Voxels or array-like
            The rows, as for `fit`.
        y : array-like of shape (n_rows,)
            The labels.
        classes : array-like, optional
            All the labels, if `y` lacks some in the first call.
        groups : array-like of shape (n_rows,), optional
            As for `fit`.
        neighbor_labels : array-like of shape (n_rows, n ** ndim), optional
            As for `fit`.
        sample_weight : array-like of shape (n_rows,), optional
            As for `fit`.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            As for `fit` with ``warm_start=True``.
        """
        metadata = {"groups": groups, "sample_weight": sample_weight}
        return self._fit(X, y, classes, True, neighbor_labels=neighbor_labels, **metadata)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_positive(self.beta, "beta", or_zero=True, also=["auto"])
        check_choice(self.divergence, "divergence", ("kl", "hellinger", "bhattacharyya"))
        check_choice(self.ndim, "ndim", (None, 2, 3))
        check_count(self.neighborhood_size, "neighborhood_size")
        if self.neighborhood_size % 2 == 0:
            raise ValueError(f"neighborhood_size must be odd; got {self.neighborhood_size}.")

    def _get_plane(
        self, X: Voxels | np.ndarray, patch_size: int | None, neighbor_labels: ArrayLike | None
    ) -> int | str:
        if isinstance(X, Voxels):
            return "all"
        if X.ndim == 5:
            return "all" if X.shape[1] == 3 else "auto"
        size = patch_size or X.shape[-1]
        if math.prod(X.shape[1:]) % (3 * size**2):
            return "auto"
        ndims = [self.ndim] if self.ndim else [2, 3]
        if self.ndim is None and (neighbors := np.asarray(neighbor_labels)).ndim == 2:
            ndims = [ndim for ndim in ndims if find_edge_length(neighbors.shape[1], ndim)]
        if len(ndims) != 1:
            raise ValueError(
                f"X of shape {X.shape} may hold the three planes of 3D images or the channels of "
                "2D ones. Set ndim=3 or ndim=2, pass neighbor_labels, or use "
                "PatchExtractor(flatten=False)."
            )
        return "all" if ndims == [3] else "auto"

    def _get_context_term(self, layout: PatchNetworkLayout) -> tuple[float, str]:
        beta = _PRASOON_BETAS[_get_ndim(layout)] if isinstance(self.beta, str) else self.beta
        return beta, self.divergence

    def _get_neighbors(
        self, neighbor_labels: ArrayLike | None, n_rows: int, layout: PatchNetworkLayout
    ) -> np.ndarray:
        size = self.neighborhood_size
        return crop_neighborhoods(neighbor_labels, n_rows, size, _get_ndim(layout))


def _get_ndim(layout: PatchNetworkLayout) -> int:
    return 3 if len(layout.planes) == 3 else 2
