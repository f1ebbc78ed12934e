"""The lazy table whose rows are superpixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ._compilation import compiled
from ._image import Image
from ._parallel import map_threads
from ._rows import Rows


class _ImageRegions(NamedTuple):
    """One image's regions, measured once and shared by every table that refers to them."""

    image: Image
    region_map: np.ndarray
    adjacency: sparse.csr_array
    sizes: np.ndarray
    centers: np.ndarray
    extents: np.ndarray
    touches_border: np.ndarray
    means: np.ndarray


class Superpixels(Rows):
    """A lazy table whose rows are regions of some images, with their geometry and neighbours.

    A subset of rows retains its images' other regions, which `whole_images` returns.

    Parameters
    ----------
    images : sequence of Image
        The images, all 2D or all 3D, with the same number of channels.
    region_maps : sequence of array-like of int
        For each image, every voxel's region, numbered from 0 without gaps. Rows are ordered by
        image, then by region index.

    Raises
    ------
    ValueError
        If the images differ in axes or channels, or `region_maps` does not hold one valid map per
        image.

    Examples
    --------
    >>> from sksegment import Image
    >>> image = Image([[1, 3, 8], [1, 3, 8]], spacing=2)
    >>> X = Superpixels([image], [[[0, 0, 1], [0, 0, 1]]])
    >>> X.means.tolist(), X.centers.tolist(), X.extents.tolist()
    ([[2.0], [8.0]], [[0.0, -1.0], [0.0, 2.0]], [[4.0, 4.0], [4.0, 2.0]])
    """

    def __init__(self, images: Sequence[Image], region_maps: Sequence[ArrayLike]) -> None:
        if len({(image.ndim, image.n_channels) for image in images}) != 1:
            raise ValueError("Superpixels needs images that agree in dimensions and channels.")
        if len(images) != len(region_maps):
            raise ValueError(f"Got {len(region_maps)} region maps for {len(images)} images.")
        partitions = map_threads(
            lambda i: _measure_regions(images[i], region_maps[i]), range(len(images))
        )
        counts = [len(partition.sizes) for partition in partitions]
        self._partitions = dict(enumerate(partitions))
        self._groups = np.repeat(np.arange(len(counts)), counts)
        self._regions = np.concatenate([np.arange(count) for count in counts])

    def __len__(self) -> int:
        return len(self._regions)

    @property
    def images(self) -> tuple[Image, ...]:
        """The images that the rows refer to."""
        return tuple(partition.image for partition in self._partitions.values())

    @property
    def region_maps(self) -> tuple[np.ndarray, ...]:
        """For each of `images`, every voxel's region."""
        return tuple(partition.region_map for partition in self._partitions.values())

    @property
    def groups(self) -> np.ndarray:
        """Each row's image, as an integer identifier that indexing preserves."""
        return self._groups

    @property
    def regions(self) -> np.ndarray:
        """Each row's index in its image's region map."""
        return self._regions

    @property
    def sizes(self) -> np.ndarray:
        """Each row's number of voxels."""
        return self._gather_field("sizes")

    @property
    def centers(self) -> np.ndarray:
        """Each row's centre of mass, in millimetres from its image's centre along each axis."""
        return self._gather_field("centers")

    @property
    def extents(self) -> np.ndarray:
        """The size of each row's bounding box, in millimetres."""
        return self._gather_field("extents")

    @property
    def touches_border(self) -> np.ndarray:
        """Whether each row touches its image's border."""
        return self._gather_field("touches_border")

    @property
    def means(self) -> np.ndarray:
        """Each row's mean intensity, with shape ``(n_rows, n_channels)``."""
        return self._gather_field("means")

    @property
    def adjacency(self) -> sparse.csr_array:
        """A symmetric boolean matrix of the pairs of rows that share a voxel's face."""
        blocks = [partition.adjacency for partition in self._partitions.values()]
        if len(blocks) == 1 and np.array_equal(self._regions, np.arange(blocks[0].shape[0])):
            return blocks[0]
        row_indices = self.positions_in_whole()
        return sparse.block_diag(blocks, format="csr")[row_indices][:, row_indices]

    def whole_images(self) -> list[Superpixels]:
        """Return one table for each of `images`, with all its regions, selected or not.

        Returns
        -------
        list of Superpixels
            The tables, whose rows are ordered by region index.
        """
        return [
            self._select_regions(
                np.full(len(partition.sizes), group), np.arange(len(partition.sizes))
            )
            for group, partition in self._partitions.items()
        ]

    def positions_in_whole(self) -> np.ndarray:
        """Return the index of each row in the concatenation of `whole_images`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The row indices.
        """
        starts = np.cumsum([0, *(len(partition.sizes) for partition in self._partitions.values())])
        return starts[np.searchsorted(list(self._partitions), self._groups)] + self._regions

    def _gather_field(self, field: str) -> np.ndarray:
        values = [getattr(partition, field) for partition in self._partitions.values()]
        return np.concatenate(values)[self.positions_in_whole()]

    def _select_rows(self, rows: np.ndarray) -> Superpixels:
        return self._select_regions(self._groups[rows], self._regions[rows])

    def _select_regions(self, groups: np.ndarray, regions: np.ndarray) -> Superpixels:
        # An empty table keeps one image, which defines its dimensions and channels.
        used_groups = np.flatnonzero(np.bincount(groups)).tolist() or list(self._partitions)[:1]
        selected = object.__new__(Superpixels)
        selected._partitions = {group: self._partitions[group] for group in used_groups}
        selected._groups = groups
        selected._regions = regions
        return selected

    def __repr__(self) -> str:
        return f"Superpixels({len(self)} rows of {len(self._partitions)} images)"


def _measure_regions(image: Image, region_map: ArrayLike) -> _ImageRegions:
    regions = np.asarray(region_map)
    if regions.shape != image.shape or regions.dtype.kind not in "iu":
        raise ValueError(
            f"A region map must hold integers in its image's shape {image.shape}; got "
            f"{regions.dtype} in the shape {regions.shape}."
        )
    n_regions = int(regions.max()) + 1
    numbering_error = ValueError(
        "Regions must be numbered from 0 without gaps: use "
        "np.unique(region_map, return_inverse=True)[1]."
    )
    if regions.min() < 0 or n_regions > regions.size:
        raise numbering_error
    regions = np.ascontiguousarray(regions, dtype=np.int32)
    volume = regions.reshape((1,) * (3 - image.ndim) + image.shape)
    values = np.ascontiguousarray(image.array, dtype=np.float32).reshape(*volume.shape, -1)
    sizes, intensity_sums, geometry = _accumulate_statistics(volume, values, n_regions)
    if not sizes.all():
        raise numbering_error
    index_sums, low, high = geometry[..., -image.ndim :]
    max_index = np.subtract(image.shape, 1)
    return _ImageRegions(
        image,
        regions.astype(np.min_scalar_type(n_regions)),
        _build_adjacency(regions, n_regions),
        sizes,
        centers=(index_sums / sizes[:, None] - max_index / 2) * image.spacing,
        extents=(high - low + 1) * np.array(image.spacing),
        touches_border=((low == 0) | (high == max_index)).any(axis=1),
        means=intensity_sums / sizes[:, None],
    )


@compiled
def _accumulate_statistics(
    regions: np.ndarray, values: np.ndarray, n_regions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each region's size, intensity sums, and the sum, min and max of its coordinates."""
    sizes = np.zeros(n_regions, np.int64)
    intensity_sums = np.zeros((n_regions, values.shape[3]))
    geometry = np.zeros((3, n_regions, 3), np.int64)
    geometry[1] = regions.size
    for index in np.ndindex(regions.shape):
        region = regions[index]
        sizes[region] += 1
        for channel in range(values.shape[3]):
            intensity_sums[region, channel] += values[index[0], index[1], index[2], channel]
        for axis in range(3):
            geometry[0, region, axis] += index[axis]
            geometry[1, region, axis] = min(geometry[1, region, axis], index[axis])
            geometry[2, region, axis] = max(geometry[2, region, axis], index[axis])
    return sizes, intensity_sums, geometry


def _build_adjacency(regions: np.ndarray, n_regions: int) -> sparse.csr_array:
    pairs = []
    for axis in range(regions.ndim):
        before = regions[(slice(None),) * axis + (slice(-1),)]
        after = regions[(slice(None),) * axis + (slice(1, None),)]
        is_boundary = before != after
        pairs.append([before[is_boundary], after[is_boundary]])
    edges = np.concatenate(pairs, axis=1)
    directed = sparse.csr_array(
        (np.ones(edges.shape[1], bool), tuple(edges)), shape=(n_regions, n_regions)
    )
    return directed + directed.T
