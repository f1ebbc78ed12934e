"""Sequential floating forward selection (SFFS), for any score of a set of feature groups."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from sksegment.core import map_threads

Subset = frozenset[int]


def run_floating_search(
    score: Callable[[Subset], float], sizes: Sequence[int], max_size: int, tol: float | None
) -> tuple[Subset, float]:
    """Return the selected groups, whose sizes sum to at most `max_size`, and their score."""
    score = cache(score)

    def select_best(subsets: list[Subset]) -> Subset:
        return subsets[int(np.argmax(map_threads(score, subsets)))]

    best: dict[int, Subset] = {}  # By number of groups.
    current: Subset = frozenset()
    while True:
        remaining_size = max_size - sum(sizes[group] for group in current)
        candidates = [
            g for g, size in enumerate(sizes) if size <= remaining_size and g not in current
        ]
        if not candidates:
            return current, score(current)
        expanded = select_best([current | {group} for group in candidates])
        if current and tol is not None and score(expanded) - score(current) <= tol:
            return current, score(current)
        current = best[len(expanded)] = max(best.get(len(expanded), expanded), expanded, key=score)
        while len(current) > 2:
            reduced = select_best([current - {group} for group in sorted(current)])
            if not score(reduced) > score(best[len(reduced)]):
                break
            current = best[len(reduced)] = reduced
