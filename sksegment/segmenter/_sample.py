"""Sample voxels as rows, for use with scikit-learn directly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from sksegment._cases import CaseSources, LabelOptions, MemmapStore
from sksegment.core import seeded_clone
from sksegment.preprocessing import ImagePreprocessor
from sksegment.sampling import VoxelSampler

from ._layers import find_classes
from ._preparation import prepare_cases
from ._row_estimator import extract_neighbor_labels


def sample_voxels(
    images: Any,
    labels: Any = None,
    sampler: Any = None,
    *,
    preprocessor: Any = None,
    ignore_label: int | None = None,
    label_threshold: float | None = None,
    structures: Any = None,
    channel_axis: int | None = None,
    label_names: Mapping[int, str] | None = None,
    missing_labels: str = "auto",
    neighborhood_size: int | None = None,
    random_state: Any = None,
) -> tuple[Any, ...]:
    """Prepare images and sample training rows from them, exactly as `Segmenter` does.

    Parameters
    ----------
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`.
    labels : path-like or sequence, optional
        Their labels, as in `Segmenter.fit`. Unlabelled scans are skipped.
    sampler : sampler, optional
        The default is ``VoxelSampler()``.
    preprocessor : ImagePreprocessor, optional
        The default is ``ImagePreprocessor()``.
    ignore_label : int, optional
        The label value that marks unknown voxels.
    label_threshold : float, optional
        Read labels as 1 from this value up, and as 0 below it.
    structures : sequence of str, optional
        The structures to read, from files that name them.
    channel_axis : int, optional
        The axis that holds channels, in images given as bare arrays.
    label_names : mapping of int to str, optional
        Names for the values of label maps that have none.
    missing_labels : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a case's labels, as in `Segmenter`.
    neighborhood_size : int, optional
        Also return the labels in a cube this wide around each row, which `SCCNN` trains on.
    random_state : int, RandomState or None, default=None
        Seeds the sampler, unless it has a seed of its own.

    Returns
    -------
    X : Voxels
        The rows.
    y : ndarray of shape (n_rows,)
        Their label values.
    groups : ndarray of shape (n_rows,)
        Each row's image, as its index among the labelled scans.
    neighbor_labels : ndarray of shape (n_rows, neighborhood_size ** ndim)
        Only if `neighborhood_size` is given; -1 where unknown.

    Raises
    ------
    ValueError
        If the inputs cannot be paired or read, or if structures overlap or are not annotated in
        every case.

    Examples
    --------
    >>> import numpy as np
    >>> X, y, groups = sample_voxels([np.eye(6)] * 2, [np.eye(6, dtype=int)] * 2)
    >>> X, int(y.sum())
    (Voxels(72 rows of 2 images), 12)
    """
    options = LabelOptions(
        label_threshold, ignore_label, structures, label_names, missing_labels, channel_axis
    )
    with MemmapStore() as store:
        sources = CaseSources.from_inputs(images, labels).select_labelled()
        cases = sources.load_cases(options, store)
        cases = cases.reorder_channels(cases.channel_names, store)
        if any(mask.overlapping or mask.unannotated for mask in cases.labels):
            raise ValueError(
                "A row has one label, but these structures overlap or are not annotated in every "
                "case. Select some with structures, or use Segmenter, which learns them all."
            )
        classes = find_classes(cases.labels)
        fitted = clone(preprocessor or ImagePreprocessor())
        fitted.fit(cases.images, cases.labels, cases.ignore_label)
        groups = np.arange(len(cases.images))
        prepared, layered_masks = prepare_cases(cases, groups, fitted, [classes], store=None)
    masks = [layers[0] for layers in layered_masks]
    sampler = seeded_clone(sampler or VoxelSampler(), check_random_state(random_state))
    sample = sampler.fit(prepared, masks).sample(prepared, masks, classes)
    table = sample.rows, sample.y, sample.rows.groups
    if neighborhood_size is None:
        return table
    return *table, extract_neighbor_labels(sample.rows, masks, neighborhood_size)
