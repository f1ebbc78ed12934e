"""Size limits for inputs."""

import math
from collections.abc import Iterable

from ._format import FormatError

#: The maximum number of values in a file, with all channels: four times a 512x512x2048 CT.
MAX_VOXELS = 2**31
#: The maximum number of pixels in one plane: 16,384 squared.
MAX_PIXELS = 2**28
#: The maximum number of distinct label values in one data set.
MAX_CLASSES = 512
# Deflate cannot shrink data further than this.
_MAX_DEFLATE_RATIO = 1032


def check_size(shape: Iterable[int]) -> None:
    """Reject a header that claims too many values, before anything is allocated.

    Parameters
    ----------
    shape : iterable of int
        The size of every axis, channels included.

    Raises
    ------
    FormatError
        If a size is below 1, or the shape exceeds `MAX_VOXELS` or the limit for one plane.
    """
    sizes = tuple(int(size) for size in shape)
    if min(sizes, default=0) < 1:
        raise FormatError(f"its header claims the impossible shape {sizes}; export it again.")
    if math.prod(sizes) > MAX_VOXELS:
        raise FormatError(
            f"its header claims shape {sizes}, over the limit of {MAX_VOXELS:,} voxels; "
            "crop or downsample it."
        )
    if math.prod(sorted(sizes)[-2:]) > MAX_PIXELS:
        raise FormatError(
            f"its header claims shape {sizes}, over the limit of {MAX_PIXELS:,} pixels in a "
            "plane; crop or downsample it."
        )


def check_stored_size(required_bytes: int, stored_bytes: int, *, deflated: bool = False) -> None:
    """Reject a file that has too few bytes for what its header claims."""
    if required_bytes > stored_bytes * (_MAX_DEFLATE_RATIO if deflated else 1):
        raise FormatError(
            f"it is truncated: its header claims {required_bytes:,} bytes, which {stored_bytes:,} "
            "cannot hold; copy or export it again."
        )


def check_class_count(count: int, subject: str) -> None:
    """Reject labels with too many classes."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"{subject}: {count} label values is over the limit of {MAX_CLASSES} classes; merge "
            "classes, or make a binary mask with --label-threshold (label_threshold in Python)."
        )
