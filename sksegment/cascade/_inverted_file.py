"""The inverted-file (IVF) index: rows partitioned into k-means cells, and the search of those."""

import numpy as np

from sksegment.core import compiled, map_threads

from ._pairwise import split_rows, to_lifted, to_right_operand

_TRAINING_ROWS_PER_CELL = 48
_KMEANS_ITERATIONS = 8
#: The shape of a block of distances.
_BLOCK_QUERIES = 192
_BLOCK_ROWS = 4096
_LANES = 32  # The elements in one iteration of a vectorised loop.


def find_centroids(points: np.ndarray, n_cells: int, rng: np.random.RandomState) -> np.ndarray:
    """Run k-means on a sample of lifted rows, and return the centroids as a right operand."""
    sample = points[rng.permutation(len(points))[: n_cells * _TRAINING_ROWS_PER_CELL]]
    centroids = to_right_operand(sample[:n_cells].copy())
    for _ in range(_KMEANS_ITERATIONS):
        cells = assign_cells(sample, centroids)
        order = np.argsort(cells)
        _, starts, sizes = np.unique(cells[order], return_index=True, return_counts=True)
        means = np.add.reduceat(sample[order, :-2], starts) / sizes[:, None]
        # The rows are already lifted, which has scaled them by sqrt(2).
        centroids = to_right_operand(to_lifted(means, np.zeros_like(sample[0, :-2]), scale=0.5))
    return centroids


def assign_cells(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Find each lifted row's nearest centroid."""
    blocks = split_rows(len(points), 4 * _BLOCK_QUERIES)
    return np.concatenate(map_threads(lambda b: (points[b] @ centroids.T).argmax(axis=1), blocks))


@compiled
def find_nearest_cells(queries: np.ndarray, centroids: np.ndarray, n_probes: int) -> np.ndarray:
    """Return each query's `n_probes` nearest cells, with the nearest one first."""
    probes = np.empty((len(queries), n_probes), dtype=np.int32)
    keys = np.empty(3 * n_probes + _LANES, dtype=np.int64)
    flags = np.zeros(len(centroids) // 8 * 8 + 8, dtype=np.uint8)
    for start in range(0, len(queries), _BLOCK_QUERIES):
        block = queries[start : start + _BLOCK_QUERIES] @ centroids.T
        for q in range(len(block)):
            count, _ = _add_candidates(block[q], 0, keys, 0, np.float32(0), n_probes, flags)
            _partition_keys(keys, count, n_probes)
            _partition_keys(keys, n_probes, 1)
            for i in range(n_probes):
                probes[start + q, i] = keys[i] & 0xFFFFFFFF
    return probes


@compiled
def find_nearest_rows(
    queries: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    query_indices: np.ndarray,
    query_offsets: np.ndarray,
    k: int,
) -> np.ndarray:
    """Return the indices of each query's k nearest rows, padded with -1 if there are fewer.

    Probe i compares ``rows[starts[i]:stops[i]]`` with the queries that are listed in
    ``query_indices[query_offsets[i]:query_offsets[i + 1]]``.
    """
    keys = np.empty((len(queries), 3 * k + _LANES), dtype=np.int64)
    counts = np.zeros(len(queries), dtype=np.int64)
    min_scores = np.zeros(len(queries), dtype=np.float32)
    flags = np.zeros(_BLOCK_ROWS, dtype=np.uint8)
    for probe in range(len(starts)):
        cell = rows[starts[probe] : stops[probe]]
        probe_queries = query_indices[query_offsets[probe] : query_offsets[probe + 1]]
        for start in range(0, len(probe_queries), _BLOCK_QUERIES):
            batch = probe_queries[start : start + _BLOCK_QUERIES]
            batch_queries = queries[batch]
            for offset in range(0, len(cell), _BLOCK_ROWS):
                block = batch_queries @ cell[offset : offset + _BLOCK_ROWS].T
                for b, q in enumerate(batch):
                    counts[q], min_scores[q] = _add_candidates(
                        block[b],
                        starts[probe] + offset,
                        keys[q],
                        counts[q],
                        min_scores[q],
                        k,
                        flags,
                    )
    neighbors = np.full((len(queries), k), -1, dtype=np.int64)
    for q in range(len(queries)):
        _partition_keys(keys[q], counts[q], k)
        for i in range(min(k, counts[q])):
            neighbors[q, i] = keys[q, i] & 0xFFFFFFFF
    return neighbors


@compiled(fastmath=True)
def _estimate_min_score(scores: np.ndarray, keys: np.ndarray, k: int) -> np.float32:
    """Return a lower bound of the kth highest score: the kth highest of the per-lane maxima."""
    lane_count = len(keys) // _LANES * _LANES
    if len(scores) < 3 * lane_count:
        return np.float32(-3e38)
    lane_maxima = scores[:lane_count].copy()
    for start in range(lane_count, len(scores) - lane_count + 1, lane_count):
        chunk = scores[start : start + lane_count]
        for i in range(lane_count):
            lane_maxima[i] = chunk[i] if chunk[i] > lane_maxima[i] else lane_maxima[i]
    for i in range(lane_count):
        keys[i] = _pack_key(np.float32(lane_maxima[i]), i)
    _partition_keys(keys, lane_count, k)
    return _unpack_score(keys[k - 1])


@compiled(inline="always")
def _pack_key(score: np.float32, index: int) -> np.int64:
    """Pack a distance above a row index, so that ties do not depend on the search order."""
    return (np.int64(max(int(np.float32(-score).view(np.int32)), 0)) << 32) | index


@compiled(inline="always")
def _unpack_score(key: np.int64) -> np.float32:
    return -np.int32(key >> 32).view(np.float32)


@compiled
def _add_candidates(
    scores: np.ndarray,
    first_index: int,
    keys: np.ndarray,
    count: int,
    min_score: np.float32,
    k: int,
    flags: np.ndarray,
) -> tuple[int, np.float32]:
    """Append the scores (negated squared distances) of at least `min_score` to a query's keys.

    When `keys` is full, the best k are retained and `min_score` rises to the lowest of them.
    """
    if count == 0:
        min_score = _estimate_min_score(scores, keys, k)
    for i in range(len(scores)):
        flags[i] = np.float32(scores[i]) >= min_score
    words = flags.view(np.uint64)  # Few scores are flagged, so they are checked 8 at a time.
    for word in range((len(scores) + 7) // 8):
        if words[word]:
            for i in range(8 * word, min(8 * word + 8, len(scores))):
                score = np.float32(scores[np.uint64(i)])
                keys[np.uint64(count)] = _pack_key(score, first_index + i)
                count += bool(score >= min_score)
            if count + 8 > len(keys):
                _partition_keys(keys, count, k)
                count = k
                min_score = _unpack_score(keys[k - 1])
    return count, min_score


@compiled
def _partition_keys(keys: np.ndarray, count: int, k: int) -> None:
    """Quickselect: move the k smallest of ``keys[:count]`` to the front, their maximum last."""
    low = 0
    high = count - 1
    while low < high and k <= count:
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high]
        split = low
        for i in range(low, high):  # Always swapping avoids a branch that cannot be predicted.
            key = keys[np.uint64(i)]
            keys[np.uint64(i)] = keys[np.uint64(split)]
            keys[np.uint64(split)] = key
            split += key < pivot
        keys[high] = keys[split]
        keys[split] = pivot
        if split >= k - 1:
            high = split - 1
        if split <= k - 1:
            low = split + 1
