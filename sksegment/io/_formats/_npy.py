"""NumPy's ``.npy``: a bare array, with no geometry."""

import math
from pathlib import Path

import numpy as np

from sksegment.core import Image, TimeSeries

from .._format import Format, FormatError
from .._limits import check_size, check_stored_size


def _read_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject and path.name.lower().endswith("_seg.npy"):
            raise FormatError(
                "Cellpose's _seg.npy is a pickle, which could run code and is never opened; "
                "export the masks from Cellpose as TIFF or PNG."
            )
        if dtype.kind not in "buif":
            raise FormatError(f"it holds {dtype}, not real numbers; save a numeric array.")
        check_size(shape)
        check_stored_size(file.tell() + math.prod(shape) * dtype.itemsize, path.stat().st_size)
    return np.load(path, allow_pickle=False)


def _write_npy(image: Image | TimeSeries, path: Path) -> None:
    with path.open("wb") as file:
        if isinstance(image, Image):
            np.save(file, image.array, allow_pickle=False)
            return
        header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(image[0].array))
        header["shape"] = (len(image), *header["shape"])
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(frame.array.tobytes() for frame in image)


npy = Format((".npy",), _read_npy, _write_npy, holds_frames=True)
