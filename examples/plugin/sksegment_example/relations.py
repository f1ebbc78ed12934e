"""An extrinsic feature: the distance from a superpixel to a class in the adjacency graph."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from sksegment import Superpixels

_MAX_HOPS = 20


def hops(superpixels: Superpixels, members: np.ndarray) -> np.ndarray:
    """Return the number of edges on each superpixel's shortest path to the class, at most 20.

    Unlike a distance in millimetres, it does not grow with the patient's size.
    """
    if not members.any():
        return np.full(len(superpixels), _MAX_HOPS)
    sources = np.flatnonzero(members)
    distances = dijkstra(superpixels.adjacency, indices=sources, unweighted=True, min_only=True)
    return np.minimum(distances, _MAX_HOPS)
