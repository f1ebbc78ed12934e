"""Render a plane for the page: a grayscale image, and SVG paths over it."""

import base64
import io
import math
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageColor

from ..plotting import Plane, outline

#: These two bound a rendered slice's bytes, however large the scan and however speckled the masks.
_MAX_SIZE, _MAX_EDGES = 768, 16_000
#: An image of fewer pixels is enlarged on the page, where lossy compression would show.
_LOSSLESS_PIXELS = 128**2
#: Evenly spaced stops of the thickness maps' colour scale, from matplotlib's "plasma".
THICKNESS_COLORS = "#0d0887", "#7e03a8", "#cc4778", "#f89540", "#f0f921"


class RenderedSlice(NamedTuple):
    """One plane. The paths are by label, in units of `columns` and `rows`."""

    caption: str
    direction_labels: str
    width: float
    height: float
    image_url: str
    columns: float
    rows: float
    fills: dict[int, str]
    outlines: dict[int, str]
    uncertain: str
    #: The thickness map, if there is one, and the millimetres at the end of its colour scale.
    thickness_url: str = ""
    max_thickness: float = 0.0


def render_slice(plane: Plane, *, with_reference: bool) -> RenderedSlice:
    """Encode a plane, the structures that it cuts, and its uncertain voxels if it has them."""
    reference_masks = plane.true_masks if with_reference else {}
    uncertain = [] if plane.extra is None else [plane.extra]
    layers = plane.predicted_masks.values(), reference_masks.values(), uncertain
    steps = [math.ceil(size / _MAX_SIZE) for size in plane.grey.shape]

    def downsample_mask(mask: np.ndarray) -> np.ndarray:
        return mask[:: steps[0], :: steps[1]]

    while any(
        sum(_count_edges(downsample_mask(mask)) for mask in masks) > _MAX_EDGES for masks in layers
    ):
        steps = [step + 1 for step in steps]
    rows, columns = np.divide(plane.grey.shape, steps).tolist()
    caption = "" if plane.axis is None else f"{plane.title}, slice {plane.position[plane.axis]}"
    return RenderedSlice(
        caption,
        plane.sides,
        *plane.size,
        _encode_grayscale(plane),
        columns,
        rows,
        fills={
            label: _build_fill_path(downsample_mask(mask))
            for label, mask in plane.predicted_masks.items()
        },
        outlines={
            label: _build_outline_path(downsample_mask(mask))
            for label, mask in reference_masks.items()
        },
        uncertain="".join(_build_fill_path(downsample_mask(mask)) for mask in uncertain),
    )


def add_thickness_layers(
    slices: list[RenderedSlice], thickness_planes: list[np.ndarray]
) -> list[RenderedSlice]:
    """Encode one case's thickness planes, on a common colour scale."""
    max_thickness = max(float(plane.max()) for plane in thickness_planes)
    if not max_thickness:
        return slices
    stops = np.linspace(0, max_thickness, len(THICKNESS_COLORS))
    components = np.transpose([PIL.ImageColor.getrgb(color) for color in THICKNESS_COLORS])

    def encode_plane(plane: np.ndarray) -> str:
        rgb = [np.interp(plane, stops, component) for component in components]
        return _encode_image(np.stack([*rgb, 255 * (plane > 0)], axis=-1))

    return [
        rendered._replace(thickness_url=encode_plane(plane), max_thickness=max_thickness)
        for rendered, plane in zip(slices, thickness_planes, strict=True)
    ]


def _count_edges(mask: np.ndarray) -> int:
    return sum(int(np.count_nonzero(m[1:] != m[:-1])) for m in (mask, mask.T))


def _encode_grayscale(plane: Plane) -> str:
    return _encode_image(np.nan_to_num(np.interp(plane.grey.astype(float), plane.window, (0, 255))))


def _encode_image(levels: np.ndarray) -> str:
    image = PIL.Image.fromarray(levels.round().astype(np.uint8))
    image = image.resize((min(image.width, _MAX_SIZE), min(image.height, _MAX_SIZE)))
    file = io.BytesIO()
    is_lossless = math.prod(levels.shape[:2]) <= _LOSSLESS_PIXELS
    image.save(file, "webp", lossless=is_lossless, quality=85, method=2)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def _build_fill_path(inside: np.ndarray) -> str:
    runs = np.argwhere(np.diff(np.pad(inside, [(0, 0), (1, 1)]), axis=1)).reshape(-1, 4)
    return "".join(f"M{start} {row}H{stop}v1H{start}z" for row, start, _, stop in runs.tolist())


def _build_outline_path(inside: np.ndarray) -> str:
    return "".join(
        f"M{x} {y}H{to_x}" if y == to_y else f"M{x} {y}V{to_y}"
        for (x, y), (to_x, to_y) in outline(inside).tolist()
    )
