"""Read Segmentation objects: frames of pixels, each with its position."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sksegment.core import Image, StructureInfo, count_values

from ..._alignment import find_index_transform
from ..._format import FormatError
from ..._geometry import describe_grid, from_volume
from ..._limits import check_size
from ..._structure_names import parse_placeholder_value
from ..._structures import Structure, StructureSet
from ._colors import convert_lab_to_rgb
from ._derived import to_slice_index
from ._frames import DicomFrame, count_frames, decode_frames
from ._references import is_on_frame
from ._structure_codes import SEG_CODES, read_codes

# In voxels. Looser than for other files, as a series' slices may lie this far from an even grid.
_TOLERANCE = 0.25


def read_seg(dataset: Any, grid: Image | None) -> StructureSet:
    """Read binary, fractional or label-map segments, on a scan's grid or on their own."""
    count, size = count_frames(dataset), (dataset.Columns, dataset.Rows)
    packed = dataset.BitsAllocated == 1 and not dataset.file_meta.TransferSyntaxUID.is_compressed
    check_size(size if packed else (*size, count))
    if count != len(dataset.PerFrameFunctionalGroupsSequence):
        raise FormatError(f"it does not describe its {count} frames; export it again.")
    frames = [DicomFrame(dataset, index) for index in range(count)]
    planes: list[Any] = [frame.get_plane_affine() for frame in frames]
    if any(plane is None for plane in planes):
        raise FormatError("its frames have no positions in the patient; export it as NRRD.")
    step = frames[0].get_slice_spacing()
    has_scan = grid is not None
    grid = grid or _infer_grid(frames[0], np.array(planes), size)
    _check_thickness(np.array(planes), step, grid)
    is_label_map = dataset.SegmentationType == "LABELMAP"
    background = int(dataset.get("PixelPaddingValue") or 0) if is_label_map else 0
    segment_frames: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    indices = [i for i, frame in enumerate(frames) if is_on_frame(_iter_sources(frame), grid)]
    for index, pixels in zip(indices, decode_frames(dataset, indices), strict=True):
        frame, plane = frames[index], planes[index]
        if dataset.SegmentationType == "FRACTIONAL":
            pixels = pixels > int(dataset.MaximumFractionalValue) / 2
        if is_label_map:
            for number in count_values(pixels).keys() - {background}:
                segment_frames[number].append((plane, np.packbits(pixels == number)))
        elif pixels.any():
            number = frame.get_attribute("SegmentIdentificationSequence", "ReferencedSegmentNumber")
            segment_frames[int(number)].append((plane, np.packbits(pixels != 0)))
    if not has_scan and any(
        len({plane.tobytes() for plane, _ in items}) < len(items)
        for items in segment_frames.values()
    ):
        raise FormatError(
            "a segment has several frames at one position, as in a time series; give the scan "
            "with --images (like in Python)."
        )
    structures = []
    for segment in dataset.SegmentSequence:
        if (number := int(segment.SegmentNumber)) != background:
            name = str(segment.get("SegmentLabel") or f"Segment {number}").strip()
            load_voxels = partial(_rasterize_frames, segment_frames[number], size, grid)
            info = StructureInfo(color=_read_color(segment), codes=read_codes(segment, SEG_CODES))
            value = parse_placeholder_value(name) or number or background
            structures.append(
                Structure(name, value, load_voxels, info, bool(segment_frames[number]))
            )
    return StructureSet(grid, structures)


def _iter_sources(frame: DicomFrame) -> Iterator[Any]:
    yield from frame.get_attribute("DerivationImageSequence", "SourceImageSequence") or ()


def _read_color(segment: Any) -> tuple[int, ...] | None:
    lab = segment.get("RecommendedDisplayCIELabValue")
    return convert_lab_to_rgb(lab) if np.size(lab) == 3 else None


def _infer_grid(frame: DicomFrame, planes: np.ndarray, size: tuple[int, int]) -> Image:
    """Build a grid that spans the frames, including the omitted empty ones between them."""
    offsets = planes[:, :3, 3] @ planes[0, :3, 2]
    affine, span = planes[offsets.argmin()].copy(), np.ptp(offsets)
    gaps = np.diff(np.sort(offsets))
    gaps = gaps[gaps > 0.01 * frame.get_pixel_size().min()]
    step, count = frame.get_slice_spacing() or 1.0, 1
    affine[:3, 2] *= step
    if len(gaps):
        if np.abs(gaps / step - np.maximum(np.rint(gaps / step), 1)).max() > 0.1:
            step = gaps.min()
        count = round(span / step) + 1
        affine[:3, 2] = (planes[offsets.argmax(), :3, 3] - affine[:3, 3]) / (count - 1)
    check_size((*size, count))
    return from_volume(np.broadcast_to(np.uint8(0), (*size, count, 1)), affine)


def _check_thickness(planes: np.ndarray, step: float | None, grid: Image) -> None:
    """Reject thick frames on a finer grid, where they would leave stripes."""
    normal = planes[0, :3, 2]
    spacing = np.abs(normal @ grid.affine[:3, : grid.ndim]).max()
    if grid.slice_positions is not None:
        spacing *= np.diff(grid.slice_positions).max()
    gaps = np.diff(np.sort(planes[:, :3, 3] @ normal))
    gaps = gaps[gaps > spacing / 2]
    if grid.ndim == 3 and step and len(gaps) and min(step, gaps.min()) > 1.5 * spacing:
        raise FormatError(
            f"its frames are {step:.4g} mm thick, but the scan ({describe_grid(grid)}) has thinner "
            "slices; give the series on which it was drawn."
        )


def _rasterize_frames(
    frames: list[tuple[np.ndarray, np.ndarray]], size: tuple[int, int], grid: Image
) -> np.ndarray:
    """Rasterize a segment's frames, each a plane affine and its packed pixels, on `grid`."""
    inside = np.zeros(grid.shape, dtype=bool, order="F")
    for plane, packed in frames:
        rows, columns = np.divmod(np.flatnonzero(np.unpackbits(packed).view(bool)), size[0])
        inside[_to_grid_indices(np.array([columns, rows]), plane, size, grid)] = True
    return inside


def _to_grid_indices(
    pixels: np.ndarray, plane: np.ndarray, size: tuple[int, int], grid: Image
) -> tuple[np.ndarray, ...]:
    """Return the indices in the grid of some of a frame's pixels."""
    even_plane = plane.copy()
    if grid.slice_positions is not None:
        offset = np.linalg.solve(grid.affine, plane[:, 3])[2]
        even_plane[:, 3] += grid.affine[:, 2] * (to_slice_index(offset, grid) - offset)
    index_transform = find_index_transform(even_plane, size, grid, _TOLERANCE)
    if index_transform is not None:
        indices = index_transform[0] @ pixels + index_transform[1][:, None]
        if indices.min() >= 0 and (indices.max(axis=1) < grid.shape).all():
            return tuple(indices)
    frame_grid = Image(np.broadcast_to(0, size), affine=plane)
    raise FormatError(
        f"a frame ({describe_grid(frame_grid)}) lies off the grid of the scan "
        f"({describe_grid(grid)}); give the whole series on which it was drawn."
    )
