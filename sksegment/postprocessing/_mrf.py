"""A Potts random field over neighbouring voxels, solved by mean-field updates."""

from functools import partial
from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_scalar

from sksegment.core import Image, compiled, map_threads

from ._base import ProbabilityPostProcessor

#: A voxel is updated again only when a neighbour's probability has moved by more than this.
_TOLERANCE = 1e-3
#: Classifiers that vote give exact zeros, which no number of neighbours could overturn.
_MIN_PROBABILITY = 1e-6
_TASK_VOXELS = 2**18


class MarkovRandomField(ProbabilityPostProcessor):
    """Smooth probabilities by making neighbouring voxels agree, except across edges.

    The energy of a labelling is the sum of each voxel's negative log probability, and a weight for
    each pair of face neighbours that differ. The result is the mean-field estimate of each voxel's
    marginal. It works for any method, and for any number of classes.

    Parameters
    ----------
    strength : float, default=1.0
        The weight of a pair along the most finely spaced axis. Along the others it falls in
        proportion to the spacing. At 0 nothing changes.
    edge_sensitivity : float, default=1.0
        A pair's weight is multiplied by ``exp(-edge_sensitivity * d / (2 * mean(d)))``, where ``d``
        is its squared difference in intensity, and the mean is over the image's pairs along that
        axis. At 0 the image is ignored.
    max_iter : int, default=20
        The maximum number of sweeps.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image
    >>> probabilities = np.tile(np.float32([0.8, 0.2]), (5, 5, 1))
    >>> probabilities[2, 2] = 0.3, 0.7
    >>> smooth = MarkovRandomField().refine(probabilities, Image(np.zeros((5, 5))))
    >>> int(smooth[2, 2].argmax())
    0
    """

    def __init__(
        self, strength: float = 1.0, *, edge_sensitivity: float = 1.0, max_iter: int = 20
    ) -> None:
        self.strength = strength
        self.edge_sensitivity = edge_sensitivity
        self.max_iter = max_iter

    def refine(self, probabilities: np.ndarray, image: Image) -> np.ndarray:
        """Smooth an image's class probabilities.

        Parameters
        ----------
        probabilities : ndarray of shape (*image.shape, n_classes)
            The classifier's probabilities.
        image : Image
            The prepared image.

        Returns
        -------
        ndarray of shape (*image.shape, n_classes)
            Float32 probabilities.

        Raises
        ------
        ValueError
            If a parameter is invalid, the shapes differ, or a value is NaN or infinite.
        """
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        for name in ("strength", "edge_sensitivity"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a number of at least 0; got {value!r}.")
        if probabilities.shape[:-1] != image.shape:
            raise ValueError(
                f"probabilities must have the image's shape {image.shape} and an axis of classes; "
                f"got {probabilities.shape}."
            )
        if not (np.isfinite(probabilities).all() and np.isfinite(image.array).all()):
            raise ValueError(f"{image.title} and its probabilities must hold no NaN or infinity.")
        shape = (1, *image.shape)[-3:]
        prior = np.ascontiguousarray(probabilities, dtype=np.float32).reshape(*shape, -1)
        marginals = prior.copy()
        if self.strength > 0:
            weights, stale = (
                self._compute_pair_weights(image).reshape(-1, *shape),
                np.ones(shape, bool),
            )
            n_lines, step = shape[0] * shape[1], -(-_TASK_VOXELS // shape[2])
            tasks = [(start, min(start + step, n_lines)) for start in range(0, n_lines, step)]
            for _ in range(self.max_iter):
                # Red-black ordering: voxels of one parity share no pair, so any order works.
                for parity in (0, 1):
                    map_threads(
                        partial(_update_marginals, prior, weights, marginals, stale, parity), tasks
                    )
                if not stale.any():
                    break
        return marginals.reshape(probabilities.shape)

    def _compute_pair_weights(self, image: Image) -> np.ndarray:
        """Return the weight between each voxel and the next, along each of three axes."""
        weights = np.zeros((3, *image.shape), dtype=np.float32)
        channels = image.channels.astype(np.float32, copy=False)
        for axis, step in enumerate(image.spacing):
            pairs = weights[axis - image.ndim][(*[slice(None)] * axis, slice(-1))]
            for channel in channels:
                pairs += np.diff(channel, axis=axis) ** 2
            if pairs.any():
                pairs *= np.float32(-self.edge_sensitivity / (2 * pairs.mean(dtype=float)))
            np.exp(pairs, out=pairs)
            pairs *= self.strength * min(image.spacing) / step
        return weights


@compiled
def _update_marginals(
    prior: np.ndarray,
    weights: np.ndarray,
    marginals: np.ndarray,
    stale: np.ndarray,
    parity: int,
    lines: tuple[int, int],
) -> None:
    nx, ny, nz, n_classes = prior.shape
    support = np.empty(n_classes, dtype=np.float32)
    for line in range(lines[0], lines[1]):
        x, y = divmod(line, ny)
        # At an edge the neighbour is the voxel itself, and the last pair along an axis weighs 0.
        x0, x1, y0, y1 = max(x - 1, 0), min(x + 1, nx - 1), max(y - 1, 0), min(y + 1, ny - 1)
        for z in range((x + y + parity) % 2, nz, 2):
            if not stale[x, y, z]:
                continue
            z0, z1 = max(z - 1, 0), min(z + 1, nz - 1)
            max_support = np.float32(0)
            for c in range(n_classes):
                support[c] = (
                    weights[0, x - 1, y, z] * marginals[x0, y, z, c]
                    + weights[0, x, y, z] * marginals[x1, y, z, c]
                    + weights[1, x, y - 1, z] * marginals[x, y0, z, c]
                    + weights[1, x, y, z] * marginals[x, y1, z, c]
                    + weights[2, x, y, z - 1] * marginals[x, y, z0, c]
                    + weights[2, x, y, z] * marginals[x, y, z1, c]
                )
                max_support = max(max_support, support[c])
            total = change = 0.0
            for c in range(n_classes):
                support[c] = max(prior[x, y, z, c], _MIN_PROBABILITY) * np.exp(
                    support[c] - max_support
                )
                total += support[c]
            for c in range(n_classes):
                change = max(change, abs(support[c] / total - marginals[x, y, z, c]))
                marginals[x, y, z, c] = support[c] / total
            if change > _TOLERANCE:
                stale[x0, y, z] = stale[x1, y, z] = stale[x, y0, z] = stale[x, y1, z] = True
                stale[x, y, z0] = stale[x, y, z1] = True
            stale[x, y, z] = False
