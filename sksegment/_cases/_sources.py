"""A data set that has not been read, built from any of the accepted input forms."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from sksegment import io
from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation, TimeSeries, progress
from sksegment.core._image import format_frame_name
from sksegment.core._time_series import get_frames
from sksegment.io._labels._provenance import select_scorable_cases
from sksegment.io._loading import load_samples

from ._loaded import LoadedCases
from ._memmap import MemmapStore
from ._options import LabelOptions, SpecifiedGeometry

UnlabelledPolicy = Literal["refuse", "skip", "keep"] | None


@dataclass(frozen=True, eq=False)
class CaseSources:
    """The sources of images and labels, paired but not read. Each list has one item per case."""

    #: How the caller refers to a case: its name, its key in a dict, or its index in a sequence.
    keys: list[Hashable]
    #: Distinct names for tables and output files.
    names: list[str]
    images: list[Any]
    #: None for a case without labels.
    labels: list[Any]
    #: Each case's patient, or None if the patients are unknown.
    groups: list[Hashable] | None = None
    geometry: SpecifiedGeometry = SpecifiedGeometry()  # noqa: RUF009 - a tuple is immutable
    #: How the files were paired, if both inputs were paths.
    layout: io.Layout | None = None
    #: The files and directories that no output may overwrite, including those of dropped cases.
    input_paths: Sequence[Any] = ()

    @classmethod
    def from_inputs(
        cls,
        images: Any,
        labels: Any = None,
        groups: Iterable[Hashable] | None = None,
        *,
        series: str | int | None = None,
        spacing: float | Sequence[float] | None = None,
        orientation: str | None = None,
        frames: bool | None = None,
        unlabelled: UnlabelledPolicy = None,
        find_images: Callable[..., Mapping[str, Any]] = io.find_cases,
        warn_unused: bool = True,
    ) -> Self:
        """Pair images with labels and groups, without reading any voxels.

        Parameters
        ----------
        images : path-like, Layout, dict, sequence, Image or CaseSources
            A path is a file, a directory, a pattern or a table. A dict maps names to sources.
        labels : path-like, sequence or Image, optional
            A path is paired by name, and a sequence by order; None in it marks an unlabelled case.
            The default is the labels of a Layout or CaseSources.
        groups : sequence, optional
            Each case's patient. The default is the layout's.
        series : str or int, optional
            The DICOM series to select for each patient, if `images` is a path.
        spacing, orientation : optional
            The geometry of images that have none, as in `Image.with_geometry`.
        frames : bool, optional
            Whether the files' outermost axis is time, as in `read_image`.
        unlabelled : {"refuse", "skip", "keep"}, optional
            How to treat an image that has no file in a `labels` path, as in `io.find_layout`.
        find_images : callable, default=io.find_cases
            Lists the cases of an `images` path if `labels` is not a path.
        warn_unused : bool, default=True
            Whether to warn about the files that the layout leaves out.
        """
        if series is not None and not io.is_path(images):
            raise ValueError(
                f"series={series!r} selects within a directory, but images is not a path; pass a "
                "directory, or omit series."
            )
        tables = [path for path in (images, labels) if io.is_path(path) and Path(path).is_file()]
        if io.is_path(images) and io.is_path(labels):
            images = io.find_layout(images, labels, series=series, unlabelled=unlabelled)
            labels = None

        if isinstance(images, cls):
            sources = images
        elif isinstance(images, io.Layout):
            for note in images.notes if warn_unused else ():
                warnings.warn(note, stacklevel=3)
            sources = cls._from_layout(images)
        elif io.is_path(images):
            sources = cls._from_mapping(find_images(images, series=series))
            labels = labels if labels is None else _sort_by_image_path(labels, sources.images)
        elif isinstance(images, Mapping):
            sources = cls._from_mapping(images)
        else:
            sources = cls._from_sequence(io.list_sources(images))

        if labels is not None:
            sources = sources._pair_labels(labels, unlabelled)
        if groups is not None:
            sources = sources.with_groups(groups)
        if spacing is not None or orientation is not None or frames is not None:
            sources = replace(sources, geometry=SpecifiedGeometry(spacing, orientation, frames))
        paths = _iter_paths([*sources.input_paths, *sources.images, *sources.labels, *tables])
        return replace(sources, input_paths=list(paths))

    @classmethod
    def _from_layout(cls, layout: io.Layout) -> Self:
        sources = cls._from_mapping({case.name: case.image for case in layout.cases})
        labels = [case.labels for case in layout.cases]
        groups: list[Hashable] | None = [*layout.patients] if layout.patients else None
        return replace(sources, labels=labels, groups=groups, layout=layout)

    @classmethod
    def _from_mapping(cls, images: Mapping[Any, Any]) -> Self:
        return cls([*images], [*map(str, images)], [*images.values()], [None] * len(images))

    @classmethod
    def _from_sequence(cls, images: list[Any]) -> Self:
        indices = range(len(images))
        names = infer_case_names(images) or [*map(str, indices)]
        return cls([*indices], names, images, [None] * len(images))

    def _pair_labels(self, labels: Any, unlabelled: UnlabelledPolicy) -> Self:
        """Pair a path with named cases by name, and anything else by order."""
        if not (io.is_path(labels) and len(self) > 1 and self.keys == self.names):
            pairs = io.pair_sources(self.images, labels)
            return replace(self, labels=[source for _, source in pairs])
        files = io.find_cases(labels, labels=True)
        unmatched = set(files) - set(self.names)
        if unlabelled not in ("skip", "keep"):
            unmatched |= set(self.names) - set(files)
        if unmatched:
            raise ValueError(
                f"The cases of {labels} must have the same names as the images; unmatched: "
                f"{format_truncated_list(sorted(unmatched))}."
            )
        sources = replace(self, labels=[files.get(name) for name in self.names])
        return sources.select_labelled() if unlabelled == "skip" else sources

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labelled_indices(self) -> list[int]:
        """The indices of the cases that have labels."""
        return [index for index, source in enumerate(self.labels) if source is not None]

    def with_groups(self, groups: Iterable[Hashable]) -> Self:
        """Return the cases with these patients."""
        is_sequence = isinstance(groups, Iterable) and not isinstance(groups, str | Mapping)
        items = list(groups) if is_sequence and getattr(groups, "ndim", 1) == 1 else None
        if items is None or len(items) != len(self):
            actual = f"a {type(groups).__name__}" if items is None else len(items)
            raise ValueError(
                f"groups must be a sequence with one patient for each of the {len(self)} cases, "
                f"as read_groups returns it; got {actual}."
            )
        return replace(self, groups=items)

    def select_cases(self, indices: Sequence[int]) -> Self:
        """Return the cases at `indices`."""
        return replace(
            self,
            keys=[self.keys[index] for index in indices],
            names=[self.names[index] for index in indices],
            images=[self.images[index] for index in indices],
            labels=[self.labels[index] for index in indices],
            groups=self.groups and [self.groups[index] for index in indices],
        )

    def select_labelled(self) -> Self:
        """Return the cases that have labels, or raise ValueError if there are none."""
        if not (indices := self.labelled_indices):
            raise ValueError("At least one scan must have labels; got only None.")
        return self.select_cases(indices)

    def select_scorable(self) -> Self:
        """Return the cases whose labels include no accepted prediction; warn about the others."""
        return self.select_cases(select_scorable_cases(self.labels))

    def add_unlabelled(self, images: Sequence[Any]) -> Self:
        """Return these cases, followed by one case without labels or patient for each image."""
        indices = range(len(self), len(self) + len(images))
        return replace(
            self,
            keys=[*self.keys, *indices],
            names=[*self.names, *map(str, indices)],
            images=[*self.images, *images],
            labels=[*self.labels, *[None] * len(images)],
            groups=self.groups and [*self.groups, *[None] * len(images)],
            input_paths=[*self.input_paths, *_iter_paths(images)],
        )

    def get_image_source(self, index: int) -> Any:
        """Return a case's image source, narrowed to the DICOM series that its labels refer to."""
        return io.with_series(self.images[index], self.labels[index])

    def read_scan(self, index: int, channel_axis: int | None) -> Image | TimeSeries:
        """Read one case's image or time series, with the specified geometry."""
        return self.geometry.read_scan(self.get_image_source(index), channel_axis)

    def load_cases(
        self,
        options: LabelOptions,
        store: MemmapStore,
        *,
        label_names: Mapping[int, str] | None = None,
        extend: bool = False,
    ) -> LoadedCases:
        """Read every case once, moving each array to `store` before the next case is read.

        Each labelled frame of a time series is a sample, as is each frame of one without labels.
        `label_names` and `extend` fix the structures' values, as in `io.load_cases`.
        """
        io.check_label_options(options.label_threshold, options.ignore_label)
        if not self.labelled_indices:
            images, indices = self._store_images(options, store, "Reading")
            return self._to_loaded_cases(images, [], indices)

        labelled = self.select_labelled()
        images, labels, indices = load_samples(
            [
                (partial(labelled.read_scan, index, options.channel_axis), source)
                for index, source in enumerate(labelled.labels)
            ],
            label_names=label_names,
            extend=extend,
            store=store.ensure_stored,
            frames=self.geometry.frames,
            **options.to_io_arguments(),
        )
        unlabelled = self.select_cases([i for i, item in enumerate(self.labels) if item is None])
        unlabelled_images, _ = unlabelled._store_images(options, store, "Reading unlabelled scans")
        cases = labelled._to_loaded_cases(images, labels, indices)
        return replace(cases, unlabelled_images=unlabelled_images)

    def _to_loaded_cases(
        self, images: list[Image], labels: list[Segmentation], case_indices: list[int]
    ) -> LoadedCases:
        samples = zip(case_indices, images, strict=True)
        names = [format_frame_name(self.names[index], image.frame) for index, image in samples]
        groups = self.groups and [self.groups[index] for index in case_indices]
        return LoadedCases(names, images, labels, groups, case_indices=case_indices)

    def _store_images(
        self, options: LabelOptions, store: MemmapStore, description: str
    ) -> tuple[list[Image], list[int]]:
        """Store every image and frame, and return them with their cases' indices."""
        images, case_indices = [], []
        for index in progress(range(len(self)), description) if self.images else ():
            for frame in get_frames(self.read_scan(index, options.channel_axis)):
                images.append(store.store_image(frame))
                case_indices.append(index)
        return images, case_indices


def is_file_source(source: Any) -> bool:
    """Return whether `source` is a path, or a list or dict with a path for each channel."""
    items = list(source.values()) if isinstance(source, Mapping) else source
    return io.is_path(items[0] if isinstance(items, list | tuple) and items else items)


def infer_case_names(images: Sequence[Any]) -> list[str] | None:
    """Name cases after their files, or else their directories; None if neither is distinct."""
    files: list[Any] = [
        image.name if isinstance(image, Image | TimeSeries) else image for image in images
    ]
    if all(map(is_file_source, files)):
        for names in (map(io.case_name, files), (io.first_path(f).parent.name for f in files)):
            if len(distinct_names := list(dict.fromkeys(names))) == len(files):
                return distinct_names
    return None


def _iter_paths(sources: Iterable[Any]) -> Iterator[Any]:
    """Yield the paths in `sources`, including the file that an Image was read from."""
    for source in sources:
        if io.is_path(path := source.name if isinstance(source, Image | TimeSeries) else source):
            yield path
        elif is_file_source(source):
            yield from _iter_paths(source.values() if isinstance(source, Mapping) else source)


def _sort_by_image_path(labels: Any, images: Sequence[Any]) -> list[Any]:
    """Order a sequence of masks like a directory's images. Predicted masks carry those paths."""
    masks = io.list_sources(labels)
    if len(images) == 1:
        return masks
    masks_by_path = {mask.name: mask for mask in masks if isinstance(mask, Image | TimeSeries)}
    paths = [str(io.first_path(image)) for image in images]
    if len(masks) != len(paths) or masks_by_path.keys() != set(paths):
        raise ValueError(
            "A directory cannot be paired with a sequence, because a listing has no reliable "
            "order; pass two directories or two sequences."
        )
    return [masks_by_path[path] for path in paths]
