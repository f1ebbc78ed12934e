"""A data set whose images and labels have been read."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation, find_duplicates

from ._memmap import MemmapStore


@dataclass(frozen=True, eq=False)
class LoadedCases:
    """Images and their labels on the original grids, usually memory-mapped from a `MemmapStore`.

    `names`, `images`, `labels` and `groups` have one item per sample: a case, or one frame of it.
    If no case has labels, `labels` is empty; otherwise
    the scans without labels are not cases, and are in `unlabelled_images`.
    """

    names: list[str]
    images: list[Image]
    labels: list[Segmentation]
    #: Each case's patient, or None if every case is its own group.
    groups: Sequence[Hashable] | None = None
    unlabelled_images: Sequence[Image] = ()
    #: The index of each sample's case, or None if every sample is its own case.
    case_indices: Sequence[int] | None = None

    @property
    def ignore_label(self) -> int | None:
        """The value of unannotated voxels, which is the same in all cases."""
        return self.labels[0].ignore_label

    @property
    def channel_names(self) -> tuple[str, ...] | None:
        """The channel names of the first image that has any."""
        return next((image.channel_names for image in self.images if image.channel_names), None)

    def reorder_channels(self, names: Sequence[str] | None, store: MemmapStore) -> Self:
        """Return the cases with every image's channels in the order of `names`."""

        def reorder_image(image: Image) -> Image:
            reordered = reorder_channels(image, names)
            return image if reordered is image else store.store_image(reordered)

        return replace(
            self,
            images=list(map(reorder_image, self.images)),
            unlabelled_images=list(map(reorder_image, self.unlabelled_images)),
        )

    def get_case_indices(self) -> Sequence[int]:
        """Return the index of each sample's case, which the frames of a time series share."""
        return self.case_indices or range(len(self.images))

    def find_duplicate_samples(self) -> list[list[int]]:
        """Find the copies of a scan. The frames of one time series are not copies of each other."""
        indices = self.get_case_indices()
        duplicates = find_duplicates(self.images)
        return [copies for copies in duplicates if len({indices[i] for i in copies}) > 1]

    def compute_group_indices(self) -> np.ndarray:
        """Return the index of the first sample in each sample's group.

        Groups that contain copies of one scan are merged, with a warning.
        """
        first_indices: dict[Hashable, int] = {}
        groups = self.get_case_indices() if self.groups is None else self.groups
        indices = np.array([first_indices.setdefault(group, i) for i, group in enumerate(groups)])
        duplicates = self.find_duplicate_samples()
        for copies in duplicates:
            indices[np.isin(indices, indices[copies])] = indices[copies].min()
        if duplicates:
            descriptions = [
                " = ".join(self.images[i].name or f"scan {i}" for i in copies)
                for copies in duplicates
            ]
            warnings.warn(
                "Some scans are duplicates, and are kept together in every split: "
                f"{format_truncated_list(descriptions, separator='; ')}.",
                stacklevel=2,
            )
        return indices


def reorder_channels(image: Image, names: Sequence[str] | None) -> Image:
    """Return `image` with its channels in the order of `names`; unnamed channels stay in order."""
    if not names or not image.channel_names:
        return image
    actual = [name.casefold() for name in image.channel_names]
    expected = [name.casefold() for name in names]
    if actual == expected:
        return image
    if sorted(actual) != sorted(expected):
        raise ValueError(
            f"{image.title} has the channels {', '.join(image.channel_names)}, but the training "
            f"scans have {', '.join(names)}. Every scan must have the same channels."
        )
    reordered = image.with_array(image.array[..., [actual.index(name) for name in expected]])
    reordered.channel_names = tuple(names)
    return reordered
