"""The thickness maps and meshes that `measure_masks` writes."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sksegment import io
from sksegment.core import Image, Segmentation, TimeSeries
from sksegment.io._labels._structure_files import make_file_names

from ._reading import MaskReader
from ._structure import StructureGeometry, has_complete_spacing

type OptionalPath = str | os.PathLike[str] | None


class CaseOutputs:
    """One case's thickness map and meshes, each of which is optional."""

    def __init__(
        self, case: str, index: int, reader: MaskReader, maps: OptionalPath, meshes: OptionalPath
    ) -> None:
        grid = reader.grids[index]
        if maps is not None or meshes is not None:
            _check_case(case, grid, needs_volume=meshes is not None)
        self.map_path = None if maps is None else Path(maps, f"{case}_thickness.nii.gz")
        self._map_values: np.ndarray | None = None
        self._mesh_paths: dict[tuple[int | None, int], Path] = {}
        for frame in reader.frame_indices[index] if meshes is not None else ():
            suffix = ".stl" if frame is None else f"_frame{frame:03}.stl"
            for label, name in make_file_names(reader.names, suffix).items():
                self._mesh_paths[frame, label] = Path(meshes or "", case, name)

    @property
    def paths(self) -> list[Path]:
        """Every file that may be written."""
        return [*filter(None, [self.map_path]), *self._mesh_paths.values()]

    def start_frame(self, mask: Segmentation) -> Image | None:
        """Return the frame's thickness map, which `add_structure` fills in."""
        if self.map_path is None:
            return None
        self._map_values = np.zeros_like(mask.array, dtype=np.float32)
        return mask.with_array(self._map_values)

    def add_structure(self, structure: StructureGeometry) -> None:
        """Write a structure's mesh, and its voxels of the current thickness map."""
        if self._map_values is not None:
            structure.scatter_thickness(self._map_values)
        if path := self._mesh_paths.pop((structure.mask.frame, structure.label), None):
            structure.write_mesh(path)

    def finish_case(self, thickness_maps: Iterable[Image | None]) -> None:
        """Consume the frames' maps and write them. Remove old meshes of structures now absent."""
        maps = filter(None, thickness_maps)
        first = next(maps, None)
        if first is not None and self.map_path is not None:
            is_series = first.frame is not None
            frames = itertools.chain([first], maps)
            io.write_image(TimeSeries(frames) if is_series else first, self.map_path)
        self._map_values = None
        for path in self._mesh_paths.values():
            path.unlink(missing_ok=True)


def _check_case(case: str, grid: Image, *, needs_volume: bool) -> None:
    if Path(case).name != case or case == "..":
        raise ValueError(f"The case name {case!r} is used as a file name; remove its separators.")
    if needs_volume and grid.ndim == 2:
        raise ValueError(f"{case} is 2D, so it has no surface; omit meshes (--meshes).")
    if not has_complete_spacing(grid):
        raise ValueError(
            f"{case} does not specify its spacing, which thickness maps and meshes need; pass "
            "spacing (--spacing), or the scans as images (--images)."
        )
