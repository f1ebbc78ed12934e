"""The label type: a mask for each structure."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._image import Image
from ._label_values import Box, count_values, find_bounding_boxes, remap_label_values
from ._overlap_partition import OverlapPartition, build_overlap_partition
from ._structure_info import Description, StructureInfo, as_info

Descriptions = Mapping[int, Description] | None


class Segmentation(Image):
    """The labels of one scan: a mask for each structure, which may overlap.

    Without overlaps it is a label map, and stores nothing more. With them it takes one more array,
    however many structures there are.

    Parameters
    ----------
    grid : Image
        The scan, or any image on the same grid.
    array : array-like of shape ``grid.shape``
        A label map. For overlapping structures see `from_masks` and `from_layers`.
    structures : mapping of int to StructureInfo or str, optional
        The structures' descriptions, or just their names, by value.
    unannotated : collection of int, optional
        The structures that were not annotated in this case, and so are unknown rather than absent.
    ignore_label : int, optional
        The label value of unannotated voxels.

    Attributes
    ----------
    array : ndarray
        The label map. Where structures overlap it shows the smaller one, and is read-only.
    label_names : dict of int to str
        The structures' names by value.

    Raises
    ------
    ValueError
        If `array` is not one integer per voxel of `grid`.

    Examples
    --------
    >>> body, cord = [[1, 1, 1, 0]], [[0, 1, 0, 0]]
    >>> labels = Segmentation.from_masks(Image(body), {1: body, 2: cord}, {1: "Body", 2: "Cord"})
    >>> labels.array.tolist(), labels.mask(1).tolist()
    ([[1, 2, 1, 0]], [[True, True, True, False]])
    >>> labels.sizes(), labels.overlaps()
    ({1: 3, 2: 1}, {(1, 2): 1, (2, 1): 1})
    """

    def __init__(
        self,
        grid: Image,
        array: ArrayLike,
        structures: Descriptions = None,
        *,
        unannotated: Collection[int] = (),
        ignore_label: int | None = None,
    ) -> None:
        vars(self).update(vars(grid.with_array(array)))
        if self.array.dtype.kind == "f" or self.array.ndim > self.ndim:
            raise ValueError(
                f"{self.title} must hold one integer label for each voxel; got "
                f"{self.array.dtype} of shape {self.array.shape}. Read it with as_labels."
            )
        self.unannotated = frozenset(map(int, unannotated))
        self.ignore_label = ignore_label
        self._partition: OverlapPartition | None = None
        self._precedence: list[int] = []
        self._set_descriptions(structures or {})

    def _set_descriptions(self, structures: Mapping[int, Description]) -> None:
        self._descriptions = {
            int(value): as_info(description) for value, description in structures.items()
        }
        self.label_names = {
            value: info.name for value, info in self._descriptions.items() if info.name
        }

    @classmethod
    def of(cls, mask: Image) -> Segmentation:
        """Return a label map as a Segmentation, without copying it.

        Parameters
        ----------
        mask : Image
            An integer label map. A Segmentation is returned unchanged.

        Returns
        -------
        Segmentation
            The same voxels and names.
        """
        return mask if isinstance(mask, Segmentation) else cls(mask, mask.array, mask.label_names)

    @classmethod
    def from_masks(
        cls,
        grid: Image,
        masks: Mapping[int, ArrayLike] | Iterable[tuple[int, ArrayLike]],
        structures: Descriptions = None,
        **options: Any,
    ) -> Segmentation:
        """Create a Segmentation from one binary mask per structure.

        Parameters
        ----------
        grid : Image
            The scan.
        masks : mapping of int to array-like, or iterable of such pairs
            Each structure's voxels, as non-zero values on the grid. Masks with the same value are
            merged. With a generator, only one mask is in memory at a time.
        structures : mapping of int to StructureInfo or str, optional
            The descriptions by value.
        **options
            `unannotated` and `ignore_label`; and `precedence`, a list of values of which `array`
            shows the last where they overlap.

        Returns
        -------
        Segmentation
            The complete structures, including their overlaps.

        Raises
        ------
        ValueError
            If a structure's value is 0, or a mask's shape differs from the grid's.
        """
        mask_values: list[int] = []

        def iter_crops() -> Iterator[tuple[int, Box, np.ndarray]]:
            for value, mask in masks.items() if isinstance(masks, Mapping) else masks:
                if value == 0:
                    raise ValueError(
                        "Label value 0 is the background; masks needs non-zero values."
                    )
                mask_values.append(int(value))
                inside = grid.with_array(mask).array.astype(bool, copy=False)
                for box in find_bounding_boxes(inside).values():
                    yield int(value), box, inside[box]

        partition = build_overlap_partition(grid.shape, iter_crops())
        descriptions = {**dict.fromkeys(mask_values, ""), **(structures or {})}
        return cls._from_partition(grid, partition, descriptions, **options)

    @classmethod
    def from_layers(
        cls,
        grid: Image,
        layers: Sequence[ArrayLike | Image],
        structures: Descriptions = None,
        **options: Any,
    ) -> Segmentation:
        """Create a Segmentation from label maps whose structures may overlap.

        Parameters
        ----------
        grid : Image
            The scan.
        layers : sequence of array-like or Image
            Label maps on the grid, with 0 for the background.
        structures : mapping of int to StructureInfo or str, optional
            The descriptions by value.
        **options
            As in `from_masks`.

        Returns
        -------
        Segmentation
            The complete structures, including their overlaps.

        Raises
        ------
        ValueError
            If a layer is not one integer per voxel of `grid`.
        """
        arrays = [
            cls(grid, layer.array if isinstance(layer, Image) else layer).array for layer in layers
        ]
        if len(arrays) == 1:
            options.pop("precedence", None)
            return cls(grid, arrays[0], structures, **options)
        crops = (
            (value, box, array[box] == value)
            for array in arrays
            for value, box in find_bounding_boxes(array).items()
        )
        return cls._from_partition(
            grid, build_overlap_partition(grid.shape, crops), structures, **options
        )

    @classmethod
    def _from_partition(
        cls,
        grid: Image,
        partition: OverlapPartition,
        structures: Descriptions,
        precedence: Sequence[int] = (),
        **options: Any,
    ) -> Segmentation:
        ignored = frozenset({options.get("ignore_label")})
        if any(ignored < labels for labels in partition.region_labels):
            partition = OverlapPartition(
                partition.array, [labels & ignored or labels for labels in partition.region_labels]
            )
        sizes = partition.structure_sizes
        by_size = sorted(sizes, key=lambda value: (-sizes[value], value))
        ranks = {value: rank for rank, value in enumerate([*by_size, *precedence])}
        array = partition.to_label_map(
            lambda labels: max(labels, key=lambda v: ranks.get(v, -1), default=0)
        )
        result = cls(grid, array, structures, **options)
        if any(len(labels) > 1 for labels in partition.sizes):
            result._partition = partition
            result._precedence = list(precedence)
            array.flags.writeable = False
        return result

    @property
    def overlapping(self) -> bool:
        """Whether any voxel belongs to several structures, so that `array` is incomplete."""
        return self._partition is not None

    @property
    def values(self) -> list[int]:
        """The structures' values: those described or present, except 0 and `ignore_label`."""
        return list(self.sizes())

    @property
    def structures(self) -> dict[int, StructureInfo]:
        """The description of each of `values`."""
        described = self.described
        return {value: described.get(value, StructureInfo()) for value in self.values}

    @property
    def described(self) -> dict[int, StructureInfo]:
        """The explicit descriptions. Unlike `structures`, this reads no voxels."""
        infos = {value: StructureInfo() for value in self.label_names} | self._descriptions
        return {v: dataclasses.replace(infos[v], name=self.label_names.get(v, "")) for v in infos}

    def sizes(self) -> dict[int, int]:
        """Count each structure's voxels.

        Returns
        -------
        dict of int to int
            The counts, for each of `values`.
        """
        counts = (
            count_values(self.array) if self._partition is None else self._partition.structure_sizes
        )
        values = {*counts, *self._descriptions, *self.label_names, *self.unannotated}
        return {v: counts.get(v, 0) for v in sorted(values) if v not in (0, self.ignore_label)}

    def overlaps(self) -> dict[tuple[int, int], int]:
        """Count the voxels in the intersection of each pair of structures.

        Returns
        -------
        dict of (int, int) to int
            The count for each pair of values that overlap, in both orders.
        """
        counts: Counter[tuple[int, int]] = Counter()
        for labels, size in self._partition.sizes.items() if self._partition else ():
            for first, second in itertools.permutations(labels, 2):
                counts[first, second] += size
        return dict(sorted(counts.items()))

    def boxes(self) -> dict[int, Box]:
        """Compute each structure's bounding box, in one pass.

        Returns
        -------
        dict of int to tuple of slice
            The boxes of the values that have voxels.
        """
        return (
            find_bounding_boxes(self.array)
            if self._partition is None
            else dict(self._partition.boxes)
        )

    def mask(self, value: int, box: Box | None = None) -> np.ndarray:
        """Return one structure's binary mask, including voxels that others overlap.

        Parameters
        ----------
        value : int
            The structure's label value.
        box : tuple of slice, optional
            The region to return. The default is the whole grid.

        Returns
        -------
        ndarray of bool
            Whether each voxel belongs to it.
        """
        if self._partition is None or value in (0, self.ignore_label):
            return self.array[box or ()] == value
        if box is not None:
            return self._partition.get_mask(value, box)
        full_mask = np.zeros_like(self.array, dtype=bool)
        if cropped := self.crop(value):
            full_mask[cropped[0]] = cropped[1]
        return full_mask

    def crop(self, value: int) -> tuple[Box, np.ndarray] | None:
        """Return one structure's binary mask, cropped to its bounding box.

        Parameters
        ----------
        value : int
            The structure's label value.

        Returns
        -------
        (tuple of slice, ndarray of bool) or None
            The box and its mask, or None if it has no voxels.
        """
        box = self.boxes().get(value)
        return None if box is None else (box, self.mask(value, box))

    def to_layers(self, layers: Sequence[Collection[int]]) -> list[Segmentation]:
        """Split the structures among label maps.

        Parameters
        ----------
        layers : sequence of collection of int
            The values for each label map, as `arrange_layers` returns them.

        Returns
        -------
        list of Segmentation
            The label maps. Each has the ignored voxels too.

        Raises
        ------
        ValueError
            If two structures of one layer overlap.
        """
        results = []
        for layer in layers:
            for first, second in self.overlaps():
                if first in layer and second in layer:
                    raise ValueError(
                        f"{self.title}: the structures {first} and {second} overlap, so they "
                        "cannot share a layer; use arrange_layers."
                    )
            results.append(self.renumber({v: 0 for v in self.values if v not in layer}))
        return results

    def replace(self, **changes: Any) -> Segmentation:
        """Return a copy with other metadata. The arrays are not copied.

        Parameters
        ----------
        **changes
            New `structures`, `unannotated` or `ignore_label`.

        Returns
        -------
        Segmentation
            The copy.
        """
        metadata = self._get_metadata() | changes
        if self._partition is not None and metadata["ignore_label"] != self.ignore_label:
            return self._from_partition(
                self, self._partition, precedence=self._precedence, **metadata
            )
        result = Segmentation(self, self.array, **metadata)
        result._partition = self._partition
        result._precedence = self._precedence
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if self.overlapping:
            raise ValueError(
                f"{self.title} has structures that overlap, so no label map represents it. Use "
                "mask(value), or array, which shows the smaller structure."
            )
        return super().__array__(dtype, copy)

    def _get_metadata(self) -> dict[str, Any]:
        return {
            "structures": self.described,
            "unannotated": self.unannotated,
            "ignore_label": self.ignore_label,
        }

    def renumber(self, values: Mapping[int, int]) -> Segmentation:
        """Remap label values, which can also merge or drop structures.

        Parameters
        ----------
        values : mapping of int to int
            New values by old ones. 0 drops a structure, and one that is not listed stays.

        Returns
        -------
        Segmentation
            The renumbered labels.
        """
        if all(old == new for old, new in values.items()):
            return self

        def remap_values(old: Iterable[int]) -> list[int]:
            return [new for value in old if (new := values.get(value, value))]

        structures: dict[int, StructureInfo] = {}
        for old, info in self.described.items():
            if (new := values.get(old, old)) or old == 0:
                structures[new] = structures.get(new, info).filled_from(info)
        unannotated = set(remap_values(self.unannotated))
        if unannotated:
            unannotated -= set(remap_values(set(self.values) - self.unannotated))
        ignored = self.ignore_label
        options: dict[str, Any] = {
            "unannotated": unannotated,
            "ignore_label": None if ignored is None else values.get(ignored, ignored),
        }
        if self._partition is None:
            return Segmentation(self, remap_label_values(self.array, values), structures, **options)
        region_labels = [
            frozenset(remap_values(old or [0])) for old in self._partition.region_labels
        ]
        partition = OverlapPartition(self._partition.array, region_labels)
        return self._from_partition(
            self, partition, structures, remap_values(self._precedence), **options
        )

    def regrid(self, grid: Image, move: Callable[[np.ndarray], np.ndarray]) -> Segmentation:
        """Transfer the structures to another grid.

        Parameters
        ----------
        grid : Image
            The new grid.
        move : callable
            Maps any integer array from this grid to the new one without mixing values, as
            cropping, flipping, padding with 0 and nearest-neighbour resampling do.

        Returns
        -------
        Segmentation
            The same structures on `grid`.
        """
        if self._partition is None:
            return Segmentation(grid, move(self.array), **self._get_metadata())
        partition = OverlapPartition(move(self._partition.array), self._partition.region_labels)
        return self._from_partition(
            grid, partition, precedence=self._precedence, **self._get_metadata()
        )
