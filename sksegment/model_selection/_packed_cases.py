"""Read the labels once and compress them, so that every fold uses the same label values."""

import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from .._cases import CaseSources, LabelOptions, MemmapStore, SpecifiedGeometry, is_file_source
from .._utils.text import format_truncated_list
from ..core import Image, Segmentation, StructureInfo, TimeSeries, arrange_layers, count_values
from ..io._frame_axis import get_frame, match_mask_frame
from ._jobs import absolute, check_visible


@dataclass(frozen=True)
class PackedLabels:
    """A `Segmentation`, compressed and without its grid."""

    layers: bytes
    n_layers: int
    dtype: str
    structures: dict[int, StructureInfo]
    unannotated: frozenset[int]
    ignore_label: int | None

    @classmethod
    def from_segmentation(cls, mask: Segmentation) -> Self:
        layers = mask.to_layers(arrange_layers([mask])) if mask.overlapping else [mask]
        arrays = np.stack([layer.array for layer in layers])
        return cls(
            zlib.compress(arrays.tobytes(), level=1),
            len(arrays),
            arrays.dtype.str,
            mask.structures,
            mask.unannotated,
            mask.ignore_label,
        )

    def to_segmentation(self, scan: Image) -> Segmentation:
        values = np.frombuffer(bytearray(zlib.decompress(self.layers)), self.dtype)
        return Segmentation.from_layers(
            scan,
            list(values.reshape(self.n_layers, *scan.shape)),
            self.structures,
            unannotated=self.unannotated,
            ignore_label=self.ignore_label,
        )


@dataclass(frozen=True)
class PackedCase:
    """A scan's source and its compressed labels, small enough to send with every job."""

    name: str
    source: Any
    geometry: SpecifiedGeometry
    #: The labels of each labelled frame, or of the whole scan under None.
    labels: dict[int | None, PackedLabels]
    #: The label values that have voxels.
    values: frozenset[int]
    #: The index of the first case of this patient, or the first copy of this scan.
    group: int

    def read_scan(self, channel_axis: int | None) -> Image | TimeSeries:
        if is_file_source(self.source):
            check_visible(self.source)
        scan = self.geometry.read_scan(self.source, channel_axis)
        return match_mask_frame(scan, next(iter(self.labels)))

    def iter_samples(self, channel_axis: int | None) -> Iterator[tuple[Image, Segmentation]]:
        """Yield the scan, or each of its labelled frames, with its labels."""
        scan = self.read_scan(channel_axis)
        for frame, labels in self.labels.items():
            image = get_frame(scan, frame)
            yield image, labels.to_segmentation(image)


def drop_unlabelled(sources: CaseSources) -> CaseSources:
    """Return the labelled cases, with a warning if there are others."""
    labelled = sources.select_labelled()
    if names := [sources.names[i] for i, labels in enumerate(sources.labels) if labels is None]:
        message = f"Cross-validation skips the unlabelled cases {format_truncated_list(names)}."
        warnings.warn(message, stacklevel=3)
    return labelled


def pack_cases(sources: CaseSources, options: LabelOptions) -> list[PackedCase]:
    """Read every case as ``fit`` would, so that a bad file raises before any fold starts."""
    cases = []
    with MemmapStore() as store:
        loaded = sources.load_cases(options, store)
        case_indices, groups = loaded.get_case_indices(), loaded.compute_group_indices()
        for index, samples in groupby(range(len(groups)), key=case_indices.__getitem__):
            sample_indices = list(samples)
            source, masks = (
                sources.get_image_source(index),
                [loaded.labels[i] for i in sample_indices],
            )
            values = {
                value for mask in masks for value in (*count_values(mask.array), *mask.boxes())
            }
            cases.append(
                PackedCase(
                    sources.names[index],
                    absolute(source) if is_file_source(source) else source,
                    sources.geometry,
                    {mask.frame: PackedLabels.from_segmentation(mask) for mask in masks},
                    frozenset(values - {loaded.ignore_label}),
                    case_indices[groups[sample_indices[0]]],
                )
            )
    if not list_structure_values(cases):
        raise ValueError("Labels need a background and at least one structure; found one value.")
    return cases


def list_structure_values(cases: Iterable[PackedCase]) -> list[int]:
    """List the label values except the smallest, which is the background."""
    return sorted({value for case in cases for value in case.values})[1:]


def collect_label_names(cases: Iterable[PackedCase]) -> dict[int, str]:
    """Return every structure's name by value, empty if it has none."""
    masks = (labels for case in cases for labels in case.labels.values())
    return {value: info.name for mask in masks for value, info in mask.structures.items()}


def get_split_groups(patients: list[str] | None, cases: Sequence[PackedCase]) -> list[str] | None:
    """Return the name of the group that no split may separate: a patient, or a scan's copies."""
    if patients is None and len({case.group for case in cases}) == len(cases):
        return None
    names = patients or [case.name for case in cases]
    return [names[case.group] for case in cases]
