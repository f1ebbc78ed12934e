"""Read a data set's masks one case at a time, with one value for each structure's name."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sksegment import io
from sksegment._cases import CaseSources, LabelOptions
from sksegment.core import Image, Segmentation, progress
from sksegment.io._labels._frames import LabelFrames
from sksegment.io._labels._gaps import check_missing, mark_missing
from sksegment.io._labels._inventory import LabelInventory, select_white_value
from sksegment.io._labels._mapping import LabelMapper
from sksegment.io._labels._scribbles import resolve_ignore_label, shift_scribble_labels
from sksegment.io._labels._sources import align_labels, apply_label_names
from sksegment.io._mask_pairs import _MAX_CACHED_VOXELS, _find_label_scan
from sksegment.io._structures import get_grid


def find_mask_sources(masks: Any, images: Any = None, **options: Any) -> CaseSources:
    """Pair masks with their scans, if any; `options` are those of `CaseSources.from_inputs`."""
    if isinstance(masks, CaseSources | io.Layout):
        return CaseSources.from_inputs(masks, **options).select_labelled()
    if images is not None:
        return CaseSources.from_inputs(
            images, masks, unlabelled="skip", **options
        ).select_labelled()
    if options.pop("series", None) is not None:
        raise ValueError("series selects among the scans, so it needs images (--images).")
    if io.is_path(masks):
        table = [masks] if Path(masks).is_file() else []
        sources = CaseSources.from_inputs(io.find_layout(masks, masks, masks=True), **options)
        sources = replace(sources, input_paths=[*sources.input_paths, *table])
        return replace(sources, images=[None] * len(sources))
    items = masks if isinstance(masks, Mapping) else io.list_sources(masks)
    if not items:
        raise ValueError("masks must hold at least one mask; got none.")
    if isinstance(items, list) and all(isinstance(case, io.CaseFiles) for case in items):
        scans, labels = [case.image for case in items], [case.labels for case in items]
        return CaseSources.from_inputs(scans, labels, **options).select_labelled()
    sources = CaseSources.from_inputs(items, **options)
    return replace(sources, images=[None] * len(sources), labels=sources.images)


def name_structures(values: Any, names: Mapping[int, str]) -> dict[int, str]:
    """Return each value's name in the table, which is the value itself if it has none."""
    return {int(value): names.get(value) or str(value) for value in sorted(values)}


class MaskReader:
    """Lists the structures of all the cases, and then yields each case's frames.

    `known` holds structures that have rows even if no case has them, as `name_structures` returns
    them. Named ones keep their values.

    Attributes
    ----------
    names : dict of int to str
        The structures of all the cases.
    frame_indices : list of list
        Each case's frames; ``[None]`` for a single mask.
    grids : list of Image
        Each case's grid.
    """

    def __init__(
        self,
        sources: CaseSources,
        options: LabelOptions,
        known: Mapping[int, str] | None = None,
    ) -> None:
        io.check_label_options(options.label_threshold, options.ignore_label)
        check_missing(options.missing_labels)
        self._sources, self._options = sources, options
        self._cached_cases: dict[int, LabelFrames] = {}
        self._inventories: list[list[LabelInventory]] = []
        self.frame_indices: list[list[int | None]] = []
        self.grids: list[Image] = []
        voxel_count = 0
        for index in progress(range(len(sources)), "Reading"):
            opened = self._open_case(index)
            self._inventories.append([])
            for scan, mask in opened:
                named = apply_label_names(mask, options.label_names, options.ignore_label)
                self._inventories[-1].append(LabelInventory.from_mask(named, options.ignore_label))
                grid = scan or sources.geometry._apply_geometry(get_grid(mask))
            self.grids.append(io.blank(grid))
            self.frame_indices.append([None] if opened.series is None else [*range(len(opened))])
            if (voxel_count := voxel_count + math.prod(grid.shape)) <= _MAX_CACHED_VOXELS:
                self._cached_cases[index] = opened

        inventories = [inventory for frames in self._inventories for inventory in frames]
        ignore_label = resolve_ignore_label(options.ignore_label, inventories)
        self._are_scribbles = ignore_label == 0 and any(1 in x.values for x in inventories)
        shift = int(self._are_scribbles)
        known = known or {}
        self._mapper = LabelMapper(
            inventories,
            options.structures,
            {value + shift: name for value, name in known.items() if name != str(value)},
            ignore_label=ignore_label,
            extend=True,
            white=select_white_value(inventories),
        )
        self._values = self._mapper.get_all_values(inventories) - {0, self._mapper.ignore_label}
        self._values |= {value + shift for value in known}
        selected = self._values if options.structures is None else set(self._mapper.names)
        names = {value - shift: name for value, name in self._mapper.names.items()}
        self.names = name_structures({value - shift for value in selected} - {0}, names)

    def _open_case(self, index: int) -> LabelFrames:
        sources, options = self._sources, self._options
        labels, scan = sources.labels[index], None
        if sources.images[index] is not None:
            scan = sources.read_scan(index, options.channel_axis)
        elif (adjacent_scan := _find_label_scan(labels)) is not None:
            scan = sources.geometry.read_scan(io.with_series(adjacent_scan, labels), None)
        return LabelFrames(labels, scan, options.label_threshold, sources.geometry.frames)

    def iter_frames(self, index: int) -> Iterator[tuple[Segmentation, Image | None]]:
        """Yield each frame's mask, on its scan's grid, and the scan if there is one."""
        opened, options = (
            self._cached_cases.pop(index, None) or self._open_case(index),
            self._options,
        )
        labelled_frames = opened.find_labelled_frames(options.ignore_label)
        for frame, (scan, stored) in enumerate(opened):
            named = apply_label_names(stored, options.label_names, options.ignore_label)
            mask: Any = self._mapper.map_labels(named, self._inventories[index][frame])
            mask = (
                align_labels(mask, scan) if scan else self._sources.geometry._apply_geometry(mask)
            )
            mask = mark_missing(mask, options.missing_labels, self._values)
            if self._are_scribbles:
                mask = shift_scribble_labels(mask, max(self._values))
            yield mask if frame in labelled_frames else mask.replace(unannotated=self.names), scan
