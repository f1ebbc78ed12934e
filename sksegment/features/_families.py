"""The built-in feature families. The axes x, y and z are the array's first, second and third."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from sksegment.core import Image, center_of_mass, compiled

from ._eigen import compute_symmetric_eigen, compute_symmetric_eigenvalues
from ._filters import compute_gaussian_derivatives
from ._jet import Jet, Order, list_orders_of_degree

_AXES = "xyz"
_Names = Sequence[str]
_centroids: WeakKeyDictionary[Image, dict[int, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True)
class FeatureFamily:
    """A named set of voxel features: the plugin type of the group ``sksegment.features``.

    Parameters
    ----------
    columns : callable
        Takes the number of spatial axes. Returns a mapping from each column's name to the
        derivative orders that it reads from the `Jet`.
    compute : callable
        Takes a `Jet` and the names of the requested columns. Returns one array for each.
    per_scale : bool, default=True
        Whether the columns repeat at each scale.
    per_channel : bool, default=True
        Whether the columns repeat for each channel.

    Examples
    --------
    >>> def get_orders(ndim):
    ...     return [tuple(2 * (a == b) for b in range(ndim)) for a in range(ndim)]
    >>> laplacian = FeatureFamily(
    ...     columns=lambda ndim: {"laplacian": get_orders(ndim)},
    ...     compute=lambda jet, names: [sum(jet[order] for order in get_orders(jet.image.ndim))],
    ... )
    """

    columns: Callable[[int], Mapping[str, Sequence[Order]]]
    compute: Callable[[Jet, _Names], Iterable[np.ndarray]]
    per_scale: bool = True
    per_channel: bool = True


def _get_intensity(jet: Jet, names: _Names) -> list[np.ndarray]:
    return [np.take(*jet.around([0] * jet.image.ndim))]


def _make_position_family(prefix: str, get_step: Callable[[Jet, int], float]) -> FeatureFamily:
    def compute_positions(jet: Jet, names: _Names) -> Iterable[np.ndarray]:
        for axis in (_AXES.index(name[-1]) for name in names):
            yield (jet.coordinates[axis] - (jet.image.shape[axis] - 1) / 2) * get_step(jet, axis)

    return FeatureFamily(
        lambda ndim: {f"{prefix}_{axis}": () for axis in _AXES[:ndim]},
        compute_positions,
        per_scale=False,
        per_channel=False,
    )


def _compute_centroid_offset(jet: Jet, names: _Names) -> Iterable[np.ndarray]:
    # Every tile needs the whole image's centroid, so it is cached.
    centroids = _centroids.setdefault(jet.image, {})
    if jet.channel not in centroids:
        mass = np.square(np.maximum(jet.image.channels[jet.channel], 0), dtype=np.float32)
        centroids[jet.channel] = center_of_mass(mass)
    for axis in (_AXES.index(name[-1]) for name in names):
        yield (jet.coordinates[axis] - centroids[jet.channel][axis]) * jet.image.spacing[axis]


def _get_derivative_columns(ndim: int) -> dict[str, list[Order]]:
    orders = [order for degree in (1, 2, 3) for order in list_orders_of_degree(degree, ndim)]
    return {"d" + "".join(map(str.__mul__, _AXES, order)): [order] for order in orders}


def _get_derivatives(jet: Jet, names: _Names) -> list[np.ndarray]:
    return [jet[tuple(map(name.count, _AXES[: jet.image.ndim]))] for name in names]


def _compute_gradient_magnitude(jet: Jet) -> np.ndarray:
    return _compute_norm(tuple(jet[order] for order in list_orders_of_degree(1, jet.image.ndim)))


@compiled
def _compute_norm(components: tuple[np.ndarray, ...]) -> np.ndarray:
    x, y, z = components[0], components[1], components[-1]
    lengths = np.empty_like(x)
    for i in range(len(lengths)):
        square = x[i] * x[i] + y[i] * y[i]
        lengths[i] = math.sqrt(square + z[i] * z[i] if len(components) == 3 else square)
    return lengths


def _compute_third_order_gradient(jet: Jet, names: _Names) -> list[np.ndarray]:
    ndim = jet.image.ndim
    magnitude = jet.shared(_compute_gradient_magnitude)
    divisor = np.where(magnitude > 0, magnitude, np.float32(np.inf))
    direction = [jet[order] / divisor for order in list_orders_of_degree(1, ndim)]
    total = np.zeros_like(magnitude)
    for order in list_orders_of_degree(3, ndim):
        term = jet[order] * (6 // math.prod(map(math.factorial, order)))
        for axis in np.repeat(range(ndim), order):
            term *= direction[axis]
        total += term
    return [total]


def _get_hessian(jet: Jet) -> list[np.ndarray]:
    return [jet[order] for order in list_orders_of_degree(2, jet.image.ndim)]


def _compute_gradient_products(jet: Jet, values: np.ndarray) -> list[np.ndarray]:
    orders = list_orders_of_degree(1, values.ndim)
    all_indices = np.arange(values.size)
    gradient = compute_gaussian_derivatives(
        values, all_indices, jet.scale / 2, jet.image.spacing, orders
    )
    pairs = itertools.combinations_with_replacement(gradient, 2)
    return [(first * second).reshape(values.shape) for first, second in pairs]


def _compute_structure_tensor(jet: Jet) -> list[np.ndarray]:
    margin = jet.reach(jet.scale / 2) + jet.reach(jet.scale)
    products, indices = jet.filtered(_compute_gradient_products, margin)
    smoothing_orders = list_orders_of_degree(0, jet.image.ndim)
    spacing = jet.image.spacing
    return [
        compute_gaussian_derivatives(p, indices, jet.scale, spacing, smoothing_orders)[0]
        for p in products
    ]


def _make_eigen_families(
    tensor: str,
    compute_entries: Callable[[Jet], list[np.ndarray]],
    get_orders: Callable[[int], Sequence[Order]],
) -> tuple[FeatureFamily, FeatureFamily]:
    def get_eigenvalue_columns(ndim: int) -> dict[str, Sequence[Order]]:
        return {f"{tensor}_eigenvalue_{k + 1}": get_orders(ndim) for k in range(ndim)}

    def get_eigenvector_columns(ndim: int) -> dict[str, Sequence[Order]]:
        components = itertools.product(range(ndim), _AXES[:ndim])
        return {f"{tensor}_eigenvector_{k + 1}_{axis}": get_orders(ndim) for k, axis in components}

    def compute_eigen(jet: Jet) -> np.ndarray:
        return compute_symmetric_eigen(jet.shared(compute_entries))

    def compute_eigenvalues(jet: Jet, names: _Names) -> list[np.ndarray]:
        is_2d = jet.image.ndim == 2
        rows = (
            compute_symmetric_eigenvalues(jet.shared(compute_entries))
            if is_2d
            else jet.shared(compute_eigen)
        )
        return [rows[int(name[-1]) - 1] for name in names]

    def compute_eigenvectors(jet: Jet, names: _Names) -> list[np.ndarray]:
        columns = list(get_eigenvector_columns(jet.image.ndim))
        return [jet.shared(compute_eigen)[jet.image.ndim + columns.index(name)] for name in names]

    return FeatureFamily(get_eigenvalue_columns, compute_eigenvalues), FeatureFamily(
        get_eigenvector_columns, compute_eigenvectors
    )


intensity = FeatureFamily(lambda ndim: {"intensity": ()}, _get_intensity, per_scale=False)
position = _make_position_family("position", lambda jet, axis: jet.image.spacing[axis])
relative_position = _make_position_family(
    "relative_position", lambda jet, a: 1 / jet.image.shape[a]
)
centroid_offset = FeatureFamily(
    lambda ndim: {f"centroid_offset_{axis}": () for axis in _AXES[:ndim]},
    _compute_centroid_offset,
    per_scale=False,
)
smoothed = FeatureFamily(
    lambda ndim: {"smoothed": list_orders_of_degree(0, ndim)},
    lambda jet, names: [jet[(0,) * jet.image.ndim]],
)
gradient = FeatureFamily(
    lambda ndim: {f"gradient_{_AXES[o.index(1)]}": [o] for o in list_orders_of_degree(1, ndim)},
    _get_derivatives,
)
gradient_magnitude = FeatureFamily(
    lambda ndim: {"gradient_magnitude": list_orders_of_degree(1, ndim)},
    lambda jet, names: [jet.shared(_compute_gradient_magnitude)],
)
derivatives = FeatureFamily(_get_derivative_columns, _get_derivatives)
hessian_eigenvalues, hessian_eigenvectors = _make_eigen_families(
    "hessian", _get_hessian, lambda ndim: list_orders_of_degree(2, ndim)
)
structure_eigenvalues, structure_eigenvectors = _make_eigen_families(
    "structure", _compute_structure_tensor, lambda ndim: []
)
third_order_gradient = FeatureFamily(
    lambda ndim: {
        "third_order_gradient": list_orders_of_degree(1, ndim) + list_orders_of_degree(3, ndim)
    },
    _compute_third_order_gradient,
)
