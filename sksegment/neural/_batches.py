"""Sample training batches: random patches, or blocks whose patches share computation."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_even_slices

from sksegment.augmentation import Augmentation
from sksegment.core import Voxels

from ._extraction import as_volume, check_finite, extract_windows, to_coordinates
from ._layout import PatchNetworkLayout

#: The maximum number of intensity augmentations in one batch; patches share them.
_MAX_INTENSITY_AUGMENTATIONS = 8


@dataclass
class PatchInputs:
    """The arguments of `PatchNetwork.forward`."""

    windows: list[np.ndarray]
    shape: tuple[int, ...]
    stride: int
    point_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.point_indices)


def make_patch_inputs(patches: np.ndarray, layout: PatchNetworkLayout) -> PatchInputs:
    """Convert patches of shape (n, n_planes, n_channels, ...) to the network's inputs."""
    planes = np.moveaxis(patches, (1, 2), (0, -1))
    windows = [np.array(plane, dtype=np.float32, order="C") for plane in planes]
    return PatchInputs(windows, (1, 1, 1), layout.stride, np.arange(len(patches)))


class ArraySource:
    """A source of batches of extracted patches."""

    shape: tuple[int, ...] = (1, 1, 1)

    def __init__(self, patches: np.ndarray, rows: np.ndarray, layout: PatchNetworkLayout) -> None:
        self.patches = patches
        self.rows = rows
        self.layout = layout

    def __len__(self) -> int:
        return len(self.rows)

    def draw_batch(
        self, rng: np.random.Generator, size: int, augmentation: Augmentation | None
    ) -> tuple[PatchInputs, np.ndarray]:
        """Sample up to `size` rows, and return their inputs and their row indices."""
        rows = self.rows[rng.choice(len(self), min(size, len(self)), replace=False)]
        return make_patch_inputs(self.patches[rows], self.layout), rows


class VoxelSource:
    """A source of lattices, each through a random row; the loss covers the rows on the lattice.

    A lattice of one point is a patch. A larger one is strided: adjacent voxels are near duplicates,
    and omitting the other pooling phases saves most of the computation.
    """

    def __init__(self, voxels: Voxels, rows: np.ndarray, layout: PatchNetworkLayout) -> None:
        self.layout = layout
        self.shape: tuple[int, ...] = (1, 1, 1)
        self.stride = layout.stride
        self.volumes = []
        self.spacings = []
        self.rows = []
        self.indices = []
        is_requested = np.zeros(len(voxels), dtype=bool)
        is_requested[rows] = True
        for image, image_rows, indices in voxels.by_image():
            if (is_selected := is_requested[image_rows]).any():
                self.volumes.append(check_finite(as_volume(image)))
                self.spacings.append((*image.spacing, math.inf)[:3])
                self.rows.append(image_rows[is_selected])
                self.indices.append(indices[is_selected])
        self.starts = np.cumsum([0, *map(len, self.rows)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def set_block_size(self, block_size: int) -> None:
        """Sample blocks of up to `block_size` voxels along each axis that a patch spans."""
        sizes = np.median([volume.shape[:3] for volume in self.volumes], axis=0)
        spanned = {axis for axes in self.layout.planes for axis in axes}
        self.shape = tuple(
            math.ceil(min(size, block_size) / self.stride) if axis in spanned else 1
            for axis, size in enumerate(sizes)
        )

    def draw_batch(
        self, rng: np.random.Generator, size: int, augmentation: Augmentation | None
    ) -> tuple[PatchInputs, np.ndarray]:
        """Sample `size` lattices, and return their inputs and their row indices."""
        anchors = np.sort(rng.choice(len(self), min(size, len(self)), replace=False))
        image_indices = np.searchsorted(self.starts, anchors, side="right") - 1
        windows = []
        point_indices = []
        rows = []
        for image_index, first, count in zip(
            *np.unique(image_indices, return_index=True, return_counts=True), strict=True
        ):
            volume = self.volumes[image_index]
            if augmentation is None:
                warps = np.tile(np.eye(3), (count, 1, 1))
            else:
                warps = augmentation.draw_matrices(rng, count, self.spacings[image_index])
            image_anchors = anchors[first : first + count] - self.starts[image_index]
            anchor_indices = self.indices[image_index][image_anchors]
            corners = self._sample_corners(
                rng, volume, to_coordinates(volume, anchor_indices), warps
            )
            windows.append(
                [self._extract_windows(volume, corners, axes, warps) for axes in self.layout.planes]
            )
            if math.prod(self.shape) == 1:
                # Adding the other rows of a duplicated voxel would square its weight.
                points, lattice_rows = np.arange(count), self.rows[image_index][image_anchors]
            else:
                points, lattice_rows = self._find_lattice_rows(image_index, corners, warps)
            point_indices.append(first * math.prod(self.shape) + points)
            rows.append(lattice_rows)
        planes = [np.concatenate(plane) for plane in zip(*windows, strict=True)]
        return PatchInputs(
            planes, self.shape, self.stride, np.concatenate(point_indices)
        ), np.concatenate(rows)

    def _extract_windows(
        self, volume: np.ndarray, corners: np.ndarray, axes: tuple[int, ...], warps: np.ndarray
    ) -> np.ndarray:
        return extract_windows(
            volume, corners, axes, self.layout.patch_size, self.shape, self.stride, warps
        )

    def _sample_corners(
        self, rng: np.random.Generator, volume: np.ndarray, anchors: np.ndarray, warps: np.ndarray
    ) -> np.ndarray:
        """Sample the corners of lattices that pass through the anchors and stay in the image."""
        last = np.array(self.shape) - 1
        max_steps = anchors // self.stride
        min_steps = last - (np.array(volume.shape[:3]) - 1 - anchors) // self.stride
        steps = rng.integers(0, last + 1, anchors.shape)
        steps = steps.clip(np.minimum(max_steps, min_steps), np.maximum(max_steps, min_steps)).clip(
            0, last
        )
        return anchors - np.einsum("nij,nj->ni", warps, steps * self.stride)

    def _find_lattice_rows(
        self, image_index: int, corners: np.ndarray, warps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the lattice points whose nearest voxel is a row, and those rows."""
        sizes = self.volumes[image_index].shape[:3]
        indices = self.indices[image_index]
        offsets = np.indices(self.shape).reshape(3, -1) * self.stride
        x, y, z = np.rint(corners[..., None] + warps @ offsets).astype(int).transpose(1, 0, 2)
        is_inside = (
            (x >= 0) & (x < sizes[0]) & (y >= 0) & (y < sizes[1]) & (z >= 0) & (z < sizes[2])
        )
        flat_indices = np.where(is_inside, (x * sizes[1] + y) * sizes[2] + z, -1).ravel()
        first = np.searchsorted(indices, flat_indices)
        # A voxel may occur in several rows.
        counts = np.searchsorted(indices, flat_indices, side="right") - first
        points = np.repeat(np.arange(len(flat_indices)), counts)
        repeat = np.arange(len(points)) - np.searchsorted(points, points)
        return points, self.rows[image_index][first[points] + repeat]


def make_source(
    X: Voxels | np.ndarray, rows: np.ndarray, layout: PatchNetworkLayout
) -> ArraySource | VoxelSource:
    """Return a source of batches from `rows` of `Voxels` or of extracted patches."""
    return VoxelSource(X, rows, layout) if isinstance(X, Voxels) else ArraySource(X, rows, layout)


def augment_intensity(
    rng: np.random.Generator,
    inputs: PatchInputs,
    augmentation: Augmentation,
    scaling: dict[str, np.ndarray],
) -> None:
    """Augment the intensities in place, identically in all of a lattice's planes."""
    mean = scaling["mean"]
    std = scaling["deviation"]
    count = len(inputs.windows[0])
    for chunk in gen_even_slices(count, min(count, _MAX_INTENSITY_AUGMENTATIONS)):
        planes = [windows[chunk].reshape(-1, len(mean)) for windows in inputs.windows]
        values = (np.concatenate(planes) - mean) / std
        # With infinite spacing there is no spatial axis, so every transform is pointwise.
        augmentation.change_look(rng, values[None, None], [math.inf] * 3)
        ends = np.cumsum([len(plane) for plane in planes])
        for plane, augmented in zip(planes, np.split(values, ends[:-1]), strict=True):
            plane[...] = augmented * std + mean
