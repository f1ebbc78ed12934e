"""The local jet: the interface through which a feature family reads an image."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ._filters import compute_gaussian_derivatives
from ._kernels import get_kernel_radius
from ._slabs import Slab

Order = tuple[int, ...]
#: By ndim, which determines the number of derivatives.
_BATCH_ROWS = {2: 2**16, 3: 2**15}


@cache
def list_orders_of_degree(degree: int, ndim: int) -> tuple[Order, ...]:
    """List the partial derivatives of one degree, in the order xx, xy, xz, yy, yz, zz."""
    combinations = itertools.combinations_with_replacement(range(ndim), degree)
    return tuple(tuple(axes.count(axis) for axis in range(ndim)) for axes in combinations)


class Jet:
    """One channel of an image at one scale, around a batch of voxels.

    ``jet[order]`` is a Gaussian derivative at those voxels, per millimetre; for example
    ``jet[0, 0, 2]`` is the second derivative along the last axis. Only the orders that the
    families declare are available; they are computed together.

    Attributes
    ----------
    image : Image
        The whole image.
    channel : int
        The channel to read.
    scale : float
        The Gaussian's standard deviation in millimetres; 0 for a family without scales.
    """

    def __init__(self, slab: Slab, channel: int, scale: float, orders: Sequence[Order]) -> None:
        self.image = slab.image
        self.channel = channel
        self.scale = scale
        self._slab = slab
        self._orders = tuple(orders)
        self._spacing = slab.image.spacing
        self._rows = slice(None)
        self._slab_results: dict[Hashable, Any] = {}
        self._batch_results: dict[Hashable, Any] = {}

    def batches(self) -> Iterator[slice]:
        """Iterate over the slab in batches whose derivatives fit in the CPU cache."""
        size = _BATCH_ROWS[self.image.ndim]
        for start in range(0, len(self._slab.indices), size):
            self._rows = slice(start, min(start + size, len(self._slab.indices)))
            self._batch_results = {}
            yield self._rows

    @property
    def coordinates(self) -> np.ndarray:
        """The voxels' indices in the image, with shape ``(ndim, n_voxels)``."""
        return self._slab.coordinates[:, self._rows]

    def reach(self, scale: float) -> np.ndarray:
        """Return the kernel radius in voxels, along each axis, of a Gaussian of this scale."""
        return np.array([get_kernel_radius(scale, spacing) for spacing in self._spacing])

    def filtered[Result](
        self, function: Callable[[Jet, np.ndarray], Result], margin: Sequence[int] | np.ndarray
    ) -> tuple[Result, np.ndarray]:
        """Apply a custom filter to the voxels' neighbourhood, and cache the result across batches.

        Parameters
        ----------
        function : callable
            Takes this jet and a float32 box of the channel. Define it at module level.
        margin : sequence of int
            The filter's radius in voxels along each axis. The box is clipped to the image.

        Returns
        -------
        result : object
            The return value of `function`.
        indices : ndarray of shape (n_voxels,)
            The voxels' flat indices in the box.
        """
        key = (function, *margin)
        if key not in self._slab_results:
            values, indices = self._slab.read_window(self.channel, list(margin))
            self._slab_results[key] = function(self, values), indices
        result, indices = self._slab_results[key]
        return result, indices[self._rows]

    def shared[Result](self, function: Callable[[Jet], Result]) -> Result:
        """Return ``function(jet)``, cached for this batch and shared between families."""
        if function not in self._batch_results:
            self._batch_results[function] = function(self)
        return self._batch_results[function]

    def around(self, margin: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a float32 box with this margin around the voxels, and their flat indices in it."""
        return self.filtered(_get_unfiltered, margin)

    def _compute_derivatives(self) -> dict[Order, np.ndarray]:
        values, indices = self.around(
            [get_kernel_radius(self.scale, spacing) for spacing in self._spacing]
        )
        rows = compute_gaussian_derivatives(
            values, indices, self.scale, self._spacing, self._orders
        )
        return dict(zip(self._orders, rows, strict=True))

    def __getitem__(self, order: Order) -> np.ndarray:
        return self.shared(Jet._compute_derivatives)[order]


def _get_unfiltered(jet: Jet, values: np.ndarray) -> np.ndarray:
    return values
