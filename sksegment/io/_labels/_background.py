"""Masks whose background is not 0."""

from collections.abc import Mapping

import numpy as np

from sksegment.core import Header, Segmentation

from .._geometry import RASTER_AXES, UNPLACED
from .._label_values import WHITE_VALUES
from .._structures import RawLabels

_BACKGROUND = "background"
#: White that fills this fraction of a mask's border, and half of the mask, may be its background.
_MIN_BORDER_FRACTION = 0.95


def find_background_value(names: Mapping[int, str]) -> int:
    """Return the value that `names` calls "background", or else 0."""
    return next((value for value, name in names.items() if name.casefold() == _BACKGROUND), 0)


def swap_background(mask: Segmentation, value: int) -> Segmentation:
    """Exchange 0 and `value`, the stored background, with their descriptions."""
    swapped = {0: value, value: 0}
    array = mask.renumber(swapped).array
    structures = {swapped.get(old, old): info for old, info in mask.described.items()}
    return Segmentation(mask, array, structures, ignore_label=mask.ignore_label)


def find_white_background(mask: RawLabels, ignore_label: int | None) -> int:
    """Return the value of white if it surrounds the zeros of a mask file, or else 0."""
    if not isinstance(mask, Segmentation) or Header.FROM_FILE not in mask.header:
        return 0
    values, white = mask.array, int(mask.array[(0,) * mask.ndim])
    if (
        white not in WHITE_VALUES - {ignore_label, mask.ignore_label}
        or (white == 1 and (mask.header.get(UNPLACED) != RASTER_AXES or values.max() > 1))
        or 0 in mask.label_names
        or mask.label_names.get(white, _BACKGROUND).casefold() != _BACKGROUND
    ):
        return 0
    border = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(mask.ndim)])
    is_background = (
        np.mean(border == white) >= _MIN_BORDER_FRACTION and np.mean(values == white) > 0.5
    )
    return white if is_background and not values.all() else 0
