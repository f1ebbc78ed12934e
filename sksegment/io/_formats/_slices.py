"""A volume that is stored as a numbered 2D file for each slice."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sksegment.core import Image

from .._format import known_suffixes, split_name
from .._geometry import UNIT, to_raster_axes
from .._label_values import COLOR, LOSSY
from ._axes import from_raster_array
from ._dicom._files import is_hidden, iter_dicom_files


def list_numbered_files(directory: Path) -> list[Path]:
    """List a directory's images in order, if their names differ by one number and none is DICOM."""
    suffixes = known_suffixes()
    files = [f for f in directory.iterdir() if split_name(f, suffixes)[1] and not is_hidden(f)]
    if len(files) < 2 or any(iter_dicom_files(directory)):
        return []
    names = [re.split(r"(\d+)", split_name(file, suffixes)[0]) for file in files]
    varying = [i for i, parts in enumerate(zip(*names, strict=False)) if len(set(parts)) > 1]
    if len({len(name) for name in names}) > 1 or len(varying) != 1 or varying[0] % 2 == 0:
        return []
    numbers = np.array([int(name[varying[0]]) for name in names])
    ordered = [files[index] for index in numbers.argsort()]
    increments = np.diff(np.sort(numbers))
    if increments.min() == 0 or increments.min() < increments.max():
        index = increments.argmin() if increments.min() == 0 else increments.argmax()
        raise ValueError(
            f"{directory}: {ordered[index + 1].name} does not directly follow "
            f"{ordered[index].name}; add the missing slices, or number them evenly."
        )
    return ordered


def stack_images(slices: Sequence[Image]) -> Image:
    """Stack 2D images as (slice, row, column). The distance between them is not known."""
    rasters = [to_raster_axes(image) for image in slices]
    first = rasters[0]
    # A colour slice that contains only greys has been read as greyscale.
    n_channels = max(raster.n_channels for raster in rasters)
    for raster in rasters:
        if raster.ndim != 2:
            raise ValueError(f"{raster.title} is 3D, so it is not a slice; pass it as a scan.")
        if raster.shape != first.shape or raster.n_channels not in (1, n_channels):
            raise ValueError(
                f"{raster.title} has shape {raster.array.shape}, and {first.title} "
                f"{first.array.shape}; the slices of one volume must have the same shape."
            )
    dtype = np.result_type(*{raster.array.dtype for raster in rasters})
    values = np.empty((len(rasters), *first.shape, n_channels), dtype)
    for plane, raster in zip(values, rasters, strict=True):
        plane[...] = raster.array.reshape(*first.shape, -1)
    spacings = dict(zip("YX", first.spacing, strict=True)) if first.has_spacing else {}
    header = {key: any(p.header.get(key) for p in rasters) for key in (COLOR, LOSSY)}
    volume = from_raster_array(values, spacings, header | {UNIT: first.header.get(UNIT)})
    volume.label_names = {k: v for raster in rasters for k, v in raster.label_names.items()}
    return volume
