"""Compute columns in passes, one for each scale and channel, so that they share derivatives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ._jet import Jet, Order
from ._slabs import Slab

_Compute = Callable[[Jet, Sequence[str]], Iterable[np.ndarray]]


class FeatureColumn(NamedTuple):
    """One output column: `name` is its name within its family, and `label` its feature name."""

    label: str
    family: str
    compute: _Compute
    name: str
    channel: int
    scale: float
    orders: Sequence[Order]
    group: tuple[str, int, float, int]


class FilterPass(NamedTuple):
    """The derivative orders to compute, and each family's function, names and column indices."""

    channel: int
    scale: float
    orders: list[Order]
    families: list[tuple[_Compute, list[str], list[int]]]


def plan_passes(columns: Sequence[FeatureColumn]) -> list[FilterPass]:
    """Group columns by channel and scale, then by family."""
    grouped_indices: dict[tuple[int, float], dict[str, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for index, column in enumerate(columns):
        grouped_indices[column.channel, column.scale][column.family].append(index)
    passes = []
    for (channel, scale), by_family in grouped_indices.items():
        orders = {o for indices in by_family.values() for p in indices for o in columns[p].orders}
        families = [
            (columns[indices[0]].compute, [columns[index].name for index in indices], indices)
            for indices in by_family.values()
        ]
        passes.append(FilterPass(channel, scale, sorted(orders), families))
    return passes


def run_passes(
    passes: Sequence[FilterPass], slab: Slab, out: np.ndarray, rows: np.ndarray | slice
) -> None:
    """Write a slab's features to ``out[:, rows]``."""
    for channel, scale, orders, families in passes:
        jet = Jet(slab, channel, scale, orders)
        for batch in jet.batches():
            if isinstance(rows, slice):
                target: np.ndarray | slice = slice(
                    rows.start + batch.start, rows.start + batch.stop
                )
            else:
                target = rows[batch]
            for compute, names, column_indices in families:
                for index, values in zip(column_indices, compute(jet, names), strict=True):
                    out[index, target] = values
