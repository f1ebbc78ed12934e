"""The other volumes that nibabel reads: Analyze, NIfTI pairs, MGH, MINC, PAR/REC and AFNI."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, TimeSeries, require

from .._format import Format, FormatError
from .._geometry import ARRAY_AXES, UNPLACED
from .._limits import check_size
from .._timing import make_frame_times
from ._nifti import from_nibabel_array, read_nifti_data, read_values

#: The suffixes of the files that go with each kind of header.
_DATA_SUFFIXES = {
    ".hdr": (".img", ".mat"),
    ".hdr.gz": (".img.gz",),
    ".par": (".rec", ".REC"),
    ".head": (".BRIK", ".BRIK.gz"),
}
#: The units of an AFNI time axis, by the third value of TAXIS_NUMS.
_AFNI_TIME_UNITS = {77001: "ms", 77002: "s"}
_PAR_TIME_LABELS = ({"cardiac phase number"}, {"dynamic scan number"})


def _read_volume(path: Path) -> Image | TimeSeries:
    import nibabel

    if nibabel.Minc2Image.path_maybe_image(path)[0]:
        require("h5py", "Reading MINC2 files")
    nibabel_image: Any = nibabel.load(path, mmap=False)
    if not isinstance(nibabel_image, nibabel.spatialimages.SpatialImage):
        raise FormatError("it holds no volume; convert it to NIfTI.")
    check_size(nibabel_image.shape)
    data = Path(str(nibabel_image.file_map["image"].filename))
    if not data.is_file():
        raise FormatError(f"its data file {data.name!r} is missing; keep the two together.")
    # Analyze has a spacing, but no orientation unless SPM has written one beside it.
    lacks_orientation = (
        isinstance(nibabel_image, nibabel.AnalyzeImage) and not data.with_suffix(".mat").exists()
    )
    header = {UNPLACED: ARRAY_AXES} if lacks_orientation else {}
    to_image = partial(from_nibabel_array, affine=nibabel_image.affine, header=header)
    proxy = nibabel_image.dataobj
    axis, times = _find_time_axis(nibabel_image)
    if type(proxy) is nibabel.arrayproxy.ArrayProxy:
        deflated = data.suffix.lower() in (".gz", ".mgz")
        with data.open("rb") as file:
            if isinstance(nibabel_image, nibabel.Nifti1Pair):
                return read_nifti_data(nibabel_image, file, deflated, path)
            return to_image(read_values(file, proxy, deflated))
    if axis is None:
        return to_image(np.asarray(proxy))
    volumes = (proxy[(slice(None),) * axis + (index,)] for index in range(proxy.shape[axis]))
    frames = map(to_image, volumes)
    return TimeSeries(frames, times) if proxy.shape[axis] > 1 else next(frames)


def _find_time_axis(nibabel_image: Any) -> tuple[int | None, np.ndarray | None]:
    """Return the time axis of a MINC, AFNI or PAR/REC image, and its times in seconds."""
    header, shape = nibabel_image.header, nibabel_image.shape
    # nibabel has no public access to MINC's dimensions.
    if minc_file := getattr(nibabel_image.dataobj, "minc_file", None):
        if "time" in minc_file._dim_names:
            axis = minc_file._dim_names.index("time")
            dimension = minc_file._dims[axis]
            unit = os.fsdecode(getattr(dimension, "units", "s"))
            step, start = getattr(dimension, "step", 0), getattr(dimension, "start", 0)
            return axis, make_frame_times(shape[axis], step, unit, start)
    elif "TAXIS_FLOATS" in (info := getattr(header, "info", {})):
        start, step = info["TAXIS_FLOATS"][:2]
        unit = _AFNI_TIME_UNITS.get(info["TAXIS_NUMS"][2], "")
        return 3, make_frame_times(shape[3], step, unit, start)
    elif (
        hasattr(header, "get_volume_labels") and set(header.get_volume_labels()) in _PAR_TIME_LABELS
    ):
        return 3, None
    return None, None


def _list_companions(path: Path) -> list[Path]:
    return [
        path.with_name(path.name[: -len(header)] + suffix)
        for header, suffixes in _DATA_SUFFIXES.items()
        if path.name.lower().endswith(header)
        for suffix in suffixes
    ]


nibabel_formats = Format(
    (*_DATA_SUFFIXES, ".mgz", ".mgh", ".mnc", ".mnc.gz"),
    _read_volume,
    mask_format="nifti",
    probabilities_format="nifti",
    companions=_list_companions,
)
