"""Read RT Structure Sets: contours in millimetres."""

import warnings
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from sksegment.core import Image, StructureInfo

from ..._format import FormatError
from ..._geometry import FLIP_LPS, describe_grid, get_invertible_affine
from ..._structure_names import parse_placeholder_value
from ..._structures import Structure, StructureSet
from ._derived import MANUFACTURER, to_slice_index
from ._frames import parse_decimals
from ._polygons import rasterize_polygons
from ._references import is_on_frame
from ._structure_codes import ROI_CODES, read_codes

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
# The maximum distance, in slices, between a contour and a slice's plane.
_MAX_PLANE_DISTANCE = 0.25


def read_rtstruct(dataset: Any, grid: Image, *, is_referenced_series: bool) -> StructureSet:
    """List the regions that enclose a volume. Points, such as an isocentre, are not regions."""
    contours: dict[int, list[Any]] = defaultdict(list)
    colors = {}
    observations = {
        int(item.get("ReferencedROINumber") or -1): item
        for item in dataset.get("RTROIObservationsSequence") or []
    }
    for item in dataset.ROIContourSequence:
        colors[int(item.ReferencedROINumber)] = parse_decimals(item, "ROIDisplayColor")
        contours[int(item.ReferencedROINumber)] += item.get("ContourSequence") or []
    rois = list(dataset.StructureSetROISequence)
    if "dicom" in grid.header:
        # One set may hold regions in the coordinates of several scans.
        frame = grid.header["dicom"].first.get("FrameOfReferenceUID")
        accepted_uids = (frame, None, "")
        rois = [
            roi for roi in rois if roi.get("ReferencedFrameOfReferenceUID") in accepted_uids
        ] or rois
    structures = []
    for roi in rois:
        number = int(roi.ROINumber)
        name = str(roi.get("ROIName") or f"ROI {number}").strip()
        closed = [item for item in contours[number] if item.ContourGeometricType in _CLOSED]
        if closed or not contours[number]:
            closed = [c for c in closed if is_on_frame(c.get("ContourImageSequence") or (), grid)]
            # Not the datasets themselves, which would keep the whole file until rasterization.
            points = [parse_decimals(item, "ContourData") for item in closed]
            polygons = [
                coordinates.reshape(-1, 3) for coordinates in points if coordinates is not None
            ]
            voxels = partial(_rasterize_contours, polygons, name, grid, is_referenced_series)
            info = _read_structure_info(observations.get(number, {}), colors.get(number))
            appended = roi.get("ROIGenerationDescription") == MANUFACTURER
            predicts = str(roi.get("ROIDescription") or "") if appended else ""
            value = parse_placeholder_value(name) or number
            structures.append(
                Structure(
                    name,
                    value,
                    voxels,
                    info,
                    bool(polygons),
                    predicts=predicts,
                    generator=_read_generator(dataset, roi),
                )
            )
    return StructureSet(grid, structures)


def _read_generator(dataset: Any, roi: Any) -> str:
    """Return the manufacturer behind an automatic region of an unapproved set, or else ""."""
    is_unapproved = dataset.get("ApprovalStatus") in ("UNAPPROVED", "REJECTED")
    if not (is_unapproved and roi.get("ROIGenerationAlgorithm") == "AUTOMATIC"):
        return ""
    if roi.get("ROIGenerationDescription") == MANUFACTURER:
        return MANUFACTURER
    return str(dataset.get("Manufacturer") or "unknown")


def _read_structure_info(observation: Any, levels: np.ndarray | None) -> StructureInfo:
    return StructureInfo(
        color=tuple(levels.clip(0, 255)) if levels is not None and len(levels) == 3 else None,
        type=str(observation.get("RTROIInterpretedType") or ""),
        codes=read_codes(observation, ROI_CODES),
    )


def _rasterize_contours(
    contours: list[np.ndarray], name: str, grid: Image, is_referenced_series: bool
) -> np.ndarray:
    if not contours:
        return np.zeros(grid.shape, dtype=bool)
    shape = np.array((*grid.shape, 1)[:3])
    to_index = np.linalg.inv(get_invertible_affine(grid)) @ FLIP_LPS
    # A repeated contour would cancel itself.
    unique = {contour.tobytes(): contour for contour in contours}.values()
    polygons = [contour @ to_index[:3, :3].T + to_index[:3, 3] for contour in unique]
    for polygon in polygons:
        polygon[:, 2] = to_slice_index(polygon[:, 2], grid)
    spreads = np.max([np.ptp(polygon, axis=0) for polygon in polygons], axis=0)
    axis = 2 if spreads[2] <= _MAX_PLANE_DISTANCE else int(spreads.argmin())
    plane_axes = [other for other in range(3) if other != axis]
    slices = defaultdict(list)
    for polygon in polygons:
        index = round(polygon[:, axis].mean())
        if (
            np.abs(polygon[:, axis] - index).max() > _MAX_PLANE_DISTANCE
            or not 0 <= index < shape[axis]
        ):
            raise FormatError(
                f"{name!r} has contours that lie off the slices of the scan "
                f"({describe_grid(grid)}); give the whole series on which it was drawn."
            )
        slices[index].append(polygon[:, plane_axes])
    _check_coverage(
        np.concatenate(polygons), shape, sorted(slices), name, grid, is_referenced_series
    )
    inside = np.zeros(shape, dtype=bool, order="F")
    for index, slice_polygons in slices.items():
        np.moveaxis(inside, axis, 0)[index][
            rasterize_polygons(slice_polygons, tuple(shape[plane_axes]))
        ] = True
    return inside.reshape(grid.shape)


def _check_coverage(
    points: np.ndarray,
    shape: np.ndarray,
    slices: list[int],
    name: str,
    grid: Image,
    is_referenced_series: bool,
) -> None:
    outside = ((points < -1.5) | (points > shape + 0.5)).any(axis=1)
    if outside.any() and not is_referenced_series:
        raise FormatError(
            f"{name!r} extends outside the scan ({describe_grid(grid)}); give the series on which "
            "it was drawn, or choose other structures with --structure."
        )
    if outside.any():
        warnings.warn(f"{grid.name}: {name!r} is cut off at the scan's edge.", stacklevel=2)
    if len(slices) > 2 and np.diff(slices).min() > 1:
        cause = f"{name!r} has no contours on neighbouring slices, so its mask is striped"
        if not is_referenced_series:
            raise FormatError(f"{cause}; give the series on which it was drawn.")
        warnings.warn(
            f"{grid.name}: {cause}; interpolate it if it is one connected region.", stacklevel=2
        )
