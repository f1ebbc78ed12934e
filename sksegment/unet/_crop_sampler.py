"""Choose where the training crops lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._examples import Example


class CropLocation(NamedTuple):
    """A crop's image, and the voxel that it is to contain."""

    example: Example
    point: np.ndarray


class CropSampler:
    """Samples crop locations, with equal probability for every structure.

    It has no state, so a step's crops depend on that step's generator alone.
    """

    def __init__(self, examples: Sequence[Example], foreground_fraction: float) -> None:
        self.examples = examples

        def make_pools(point_sets: Sequence[Sequence[np.ndarray]]) -> list[list[CropLocation]]:
            """For each kind of point, list the examples that have some, with all those points."""
            kinds = zip(*point_sets, strict=True)
            pools = (map(CropLocation, examples, kind) for kind in kinds)
            return list(filter(None, ([pair for pair in p if len(pair.point)] for p in pools)))

        structures = make_pools([example.structures for example in examples])
        others = make_pools([(e.background, e.false_positives) for e in examples])
        weights = np.array(
            [foreground_fraction / len(structures) for _ in structures]
            + [(1 - foreground_fraction + 1e-9) / len(others) for _ in others]
        )
        self._pools = [*structures, *others]
        self._cumulative_probabilities = weights.cumsum() / weights.sum()

    def sample_locations(self, rng: np.random.Generator, count: int) -> list[CropLocation]:
        """Draw `count` locations."""
        pool_draws, example_draws, point_draws = rng.random((3, count))
        pool_indices = self._cumulative_probabilities[:-1].searchsorted(pool_draws)
        locations = []
        for index, example_draw, point_draw in zip(
            pool_indices, example_draws, point_draws, strict=True
        ):
            pool = self._pools[index]
            example, points = pool[int(example_draw * len(pool))]
            locations.append(CropLocation(example, points[int(point_draw * len(points))]))
        return locations
