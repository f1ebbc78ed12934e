"""Extrinsic features: how each superpixel of an image relates to one class.

A plugin in the group ``sksegment.extrinsic_features`` is a function like those here. It takes all
of one image's superpixels and a boolean array that marks the class's members, of which there may
be none. It returns finite numbers of shape ``(n_rows,)`` or ``(n_rows, n_columns)``.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from sksegment import plugins
from sksegment.core import Superpixels

ExtrinsicFunction = Callable[[Superpixels, np.ndarray], np.ndarray]
#: Pairs of a name for messages and a function.
ExtrinsicFunctions = Sequence[tuple[str, ExtrinsicFunction]]


def compute_offset(table: Superpixels, members: np.ndarray) -> np.ndarray:
    """Return the signed distance from the class's centre of mass along each axis, in mm."""
    centers = table.centers
    if not members.any():
        return np.full_like(centers, _get_image_diagonal(table))
    return centers - np.average(centers[members], axis=0, weights=table.sizes[members])


def compute_centroid_distance(table: Superpixels, members: np.ndarray) -> np.ndarray:
    """Return the distance from the class's centre of mass in mm, which rotation preserves."""
    return np.linalg.norm(compute_offset(table, members), axis=1)


def compute_adjacency(table: Superpixels, members: np.ndarray) -> np.ndarray:
    """Return whether each superpixel touches a member of the class other than itself."""
    return table.adjacency @ members


def compute_distance(table: Superpixels, members: np.ndarray) -> np.ndarray:
    """Return the distance from each superpixel's centre to the nearest member's, in mm."""
    if not members.any():
        return np.full(len(table), _get_image_diagonal(table))
    centers = table.centers
    return KDTree(centers[members]).query(centers)[0]


def _get_image_diagonal(table: Superpixels) -> float:
    """Return the image's diagonal in mm, which is used as the distance to an absent class."""
    (image,) = table.images
    return float(np.linalg.norm(np.multiply(image.shape, image.spacing)))


def load_extrinsic_features(features: Sequence[str | ExtrinsicFunction]) -> ExtrinsicFunctions:
    """Look up the extrinsic features that are given by name, and drop repeated ones."""
    if isinstance(features, str) or callable(features) or not len(features):
        raise ValueError(
            "extrinsic_features must be a list of one or more functions or names from "
            f"{plugins.names('extrinsic_features')}; got {features!r}."
        )
    return [
        (getattr(feature, "__name__", repr(feature)), feature)
        if callable(feature)
        else (feature, plugins.load("extrinsic_features", feature))
        for feature in dict.fromkeys(features)
    ]


def compute_extrinsic_features(
    extrinsic_functions: ExtrinsicFunctions, table: Superpixels, members: np.ndarray
) -> np.ndarray:
    """Compute the extrinsic features of one image's superpixels, for one class."""
    columns = []
    for name, function in extrinsic_functions:
        values = np.asarray(function(table, members), dtype=float)
        if values.ndim > 2 or values.shape[:1] != (len(table),) or not np.isfinite(values).all():
            raise ValueError(
                f"The extrinsic feature {name!r} must return {len(table)} rows of finite numbers, "
                f"even for a class with no member; got an array of shape {values.shape} with "
                f"{np.count_nonzero(~np.isfinite(values))} non-finite values."
            )
        columns.append(values)
    return np.column_stack(columns).astype(np.float32)


def join_features(blocks: Sequence[np.ndarray], extrinsic_weight: float | None) -> np.ndarray:
    """Concatenate standardised intrinsic features and the extrinsic blocks that follow them.

    The extrinsic columns are scaled down until their total variance is at most
    ``extrinsic_weight**2`` times the intrinsic columns'. Otherwise each class adds more columns of
    position, until a distance ignores intensity.
    """
    features = np.hstack(blocks)
    intrinsic_count = blocks[0].shape[1]
    extrinsic_count = features.shape[1] - intrinsic_count
    if extrinsic_weight is not None and extrinsic_count:
        scale = extrinsic_weight * math.sqrt(intrinsic_count / extrinsic_count)
        features[:, intrinsic_count:] *= min(scale, 1)
    return features
