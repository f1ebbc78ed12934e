"""Polygon annotations in JSON: LabelMe's files, and GeoJSON as QuPath exports it.

Both have (x, y) coordinates in pixels, from the top left corner of the first pixel.
"""

import base64
import json
import re
import warnings
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo

from .._format import Format, FormatError
from .._geometry import RASTER_AXES, ROTATED, UNPLACED, to_raster_axes
from .._label_values import LISTS_ONLY_DRAWN
from .._limits import check_class_count, check_size
from ._dicom._polygons import rasterize_polygons

_SIGNATURE = re.compile(rb'"(shapes|imageData)"\s*:|"type"\s*:\s*"Feature')
_SIGNATURE_BYTES = 2**14
#: LabelMe's reserved names.
_BACKGROUND, _IGNORE = "_background_", "__ignore__"
_IGNORE_LABEL = 2**15 - 1
_CIRCLE_VERTEX_COUNT = 360
#: The fraction of the image's size by which a GeoJSON vertex may lie outside it.
_MAX_OVERHANG_FRACTION = 0.1


class _Region(NamedTuple):
    """One drawn area: the (row, column) indices of its pixels, on one slice."""

    info: StructureInfo
    pixels: tuple[np.ndarray, ...]
    slice_index: int = 0


def has_annotation_signature(path: Path) -> bool:
    """Detect annotations by content, since most ``.json`` files are something else."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURE.search(file.read(_SIGNATURE_BYTES)))


def _read_labels(path: Path, like: Image | None) -> Segmentation:
    document = json.loads(path.read_bytes())
    is_labelme = isinstance(document, dict) and "shapes" in document
    if is_labelme and document.get("imageHeight"):
        shape: tuple[int, ...] = (int(document["imageHeight"]), int(document["imageWidth"]))
    elif like is not None:
        shape = to_raster_axes(like).shape
    else:
        raise FormatError(
            "it has no grid of its own; give the scan with --images (like in Python)."
        )
    check_size(shape)
    skipped_types: set[str] = set()
    read_regions = _read_labelme if is_labelme else _read_geojson
    regions = list(read_regions(document, shape, skipped_types))
    if skipped_types:
        warnings.warn(
            f"{path}: shapes without an area are left out: {', '.join(sorted(skipped_types))}.",
            stacklevel=2,
        )
    # Both programs show a photograph upright.
    header = {
        UNPLACED: RASTER_AXES,
        LISTS_ONLY_DRAWN: True,
        ROTATED: like and like.header.get(ROTATED),
    }
    return _to_segmentation(regions, Image(np.broadcast_to(np.uint8(0), shape), header=header))


def _to_segmentation(regions: list[_Region], grid: Image) -> Segmentation:
    infos = {region.info.name: region.info for region in regions}
    names = sorted(infos.keys() - {_BACKGROUND, _IGNORE})
    check_class_count(len(names), "It")
    values = {name: value for value, name in enumerate(names, start=1)}
    structures = {value: infos[name] for name, value in values.items()}
    if _IGNORE in infos:
        values[_IGNORE] = _IGNORE_LABEL

    def draw_structure(name: str) -> np.ndarray:
        inside = np.zeros(grid.shape, dtype=bool)
        planes = inside.reshape(-1, *grid.shape[-2:])
        for region in regions:
            if region.info.name in (name, _BACKGROUND):
                planes[region.slice_index][region.pixels] = region.info.name == name
        return inside

    masks = ((value, draw_structure(name)) for name, value in values.items())
    return Segmentation.from_masks(grid, masks, structures, ignore_label=values.get(_IGNORE))


def _rasterize_rings(rings: list[Any], shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the pixels inside an outline and outside its holes."""
    polygons = [np.array(ring, dtype=float)[:, 1::-1] - 0.5 for ring in rings]
    if not all(np.isfinite(polygon).all() for polygon in polygons):
        raise FormatError("it has coordinates that are not finite; export it again.")
    return rasterize_polygons(polygons, shape[-2:])


def _read_labelme(
    document: Any, shape: tuple[int, ...], skipped_types: set[str]
) -> Iterator[_Region]:
    for item in document["shapes"]:
        info, shape_type = StructureInfo(str(item["label"])), item.get("shape_type") or "polygon"
        points = np.array(item["points"], dtype=float)
        if shape_type in ("point", "points", "line", "linestrip"):
            skipped_types.add(shape_type)
        elif shape_type == "mask":
            yield _Region(info, _decode_patch(item["mask"], points[0], shape))
        else:
            yield _Region(info, _rasterize_rings([_to_outline(shape_type, points)], shape))


def _to_outline(shape_type: str, points: np.ndarray) -> np.ndarray:
    if shape_type == "circle":
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
        radius = np.linalg.norm(points[1] - points[0])
        return points[0] + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    if shape_type == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    if len(points) < 3:
        raise FormatError(f"it has a {shape_type!r} of {len(points)} points; draw it as a polygon.")
    return points


def _decode_patch(text: str, corner: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the pixels of a PNG in Base64 whose first pixel is at `corner`."""
    import PIL.Image

    with PIL.Image.open(BytesIO(base64.b64decode(text)), formats=["PNG"]) as patch:
        pixels = np.argwhere(np.array(patch.convert("L"))) + corner[::-1].astype(int)
    return tuple(pixels[((pixels >= 0) & (pixels < shape[-2:])).all(axis=1)].T)


def _read_geojson(
    document: Any, shape: tuple[int, ...], skipped_types: set[str]
) -> Iterator[_Region]:
    features = document if isinstance(document, list) else document.get("features", [document])
    size, slice_count = np.array(shape[:-3:-1]), shape[0] if len(shape) == 3 else 1
    for feature in features:
        if not isinstance(feature, dict) or "geometry" not in feature:
            raise FormatError("it is not a LabelMe or GeoJSON file; export the labels as masks.")
        geometry = feature["geometry"] or {}
        info, plane = _read_class(feature.get("properties") or {}), geometry.get("plane", {})
        if plane.get("t", 0) != 0 or not 0 <= plane.get("z", 0) < slice_count:
            raise FormatError(
                f"{info.name!r} lies on the plane {plane}, which is not a slice of the scan of "
                f"shape {shape}; export the labels as masks."
            )
        for rings in _iter_polygons(geometry, skipped_types):
            distances = np.abs(np.array(rings[0])[:, :2] - size / 2)
            if (distances > (0.5 + _MAX_OVERHANG_FRACTION) * size).any():
                raise FormatError(
                    f"{info.name!r} extends outside the scan of shape {shape}; give the image on "
                    "which it was drawn, at full resolution."
                )
            yield _Region(info, _rasterize_rings(rings, shape), plane.get("z", 0))


def _iter_polygons(geometry: Any, skipped_types: set[str]) -> Iterator[list[Any]]:
    """Yield each polygon as a list of its outline and its holes."""
    match geometry.get("type"):
        case "Polygon":
            yield from filter(None, [geometry["coordinates"]])
        case "MultiPolygon":
            yield from filter(None, geometry["coordinates"])
        case "GeometryCollection":
            for member in geometry["geometries"]:
                yield from _iter_polygons(member, skipped_types)
        case other:
            skipped_types.add(str(other))


def _read_class(properties: Any) -> StructureInfo:
    classification = properties.get("classification") or {}
    if isinstance(classification, str):
        return StructureInfo(classification)
    name = classification.get("name") or ": ".join(classification.get("names", []))
    name = name or properties.get("name") or "Unclassified"
    return StructureInfo(str(name), classification.get("color"))


#: A ``.json`` file is in this format too, if `has_annotation_signature` says so.
polygons = Format((".geojson",), read_labels=_read_labels)
