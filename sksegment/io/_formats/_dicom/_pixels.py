"""Convert a series' stored values to those that a viewer shows."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..._format import FormatError
from ..._label_values import smallest_type
from ._files import load_pydicom
from ._frames import DicomFrame, count_frames, decode_frames, get_pixel_keyword


def read_values(frames: list[DicomFrame]) -> np.ndarray:
    """Decode and rescale each slice by its own slope, in the narrowest type that loses nothing."""
    slice_indices: dict[int, dict[int, int]] = defaultdict(dict)
    for slice_index, frame in enumerate(frames):
        slice_indices[id(frame.dataset)][frame.index] = slice_index
    volume = None
    for frame_slices in slice_indices.values():
        indices = sorted(frame_slices)
        dataset = frames[frame_slices[indices[0]]].dataset
        try:
            planes = list(decode_frames(dataset, indices))
            if len(planes) != len(frame_slices):
                raise ValueError(f"it has {len(planes)} of {len(frame_slices)} frames")
        except (ValueError, RuntimeError, EOFError) as error:
            if isinstance(error, FormatError):
                raise
            raise ValueError(f"{Path(dataset.filename).name}: {str(error)[:200]}") from error
        if len(indices) == count_frames(dataset):
            discard_pixel_data(dataset)
        for index, stored in zip(indices, planes, strict=True):
            values = _rescale_values(stored, frames[frame_slices[index]])
            if volume is None:
                volume = np.empty((len(frames), *values.shape), dtype=values.dtype)
            volume = volume.astype(np.promote_types(volume.dtype, values.dtype), copy=False)
            volume[frame_slices[index]] = values
    assert volume is not None
    if frames[0].dataset.PhotometricInterpretation == "MONOCHROME1":
        volume = _invert_values(volume, frames[0])
    return volume.reshape(*volume.shape[:3], -1)


def discard_pixel_data(dataset: Any) -> None:
    """Free the pixel data of a dataset that stays in an image's header."""
    if keyword := get_pixel_keyword(dataset):
        del dataset[keyword]


def _invert_values(volume: np.ndarray, frame: DicomFrame) -> np.ndarray:
    """Invert rescaled values within their range, as MONOCHROME1 shows the lowest as white."""
    dataset = frame.dataset
    if "ModalityLUTSequence" in dataset:
        total = 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    else:
        ends = np.array([0, 2**dataset.BitsStored - 1])
        ends -= dataset.PixelRepresentation * 2 ** (dataset.BitsStored - 1)
        total = sum(_rescale_values(ends, frame).tolist())
    inverted = total - volume.astype(np.float64)
    if volume.dtype.kind == "f":
        return inverted.astype(np.float32)
    return inverted.astype(smallest_type(int(inverted.min()), int(inverted.max())))


def _rescale_values(stored: np.ndarray, frame: DicomFrame) -> np.ndarray:
    dataset, pixels = frame.dataset, load_pydicom().pixels
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, dataset)
    if "ModalityLUTSequence" in dataset:
        return pixels.apply_modality_lut(stored, dataset)
    slope, intercept = (
        default
        if (decimals := frame.get_decimals("PixelValueTransformationSequence", key)) is None
        else decimals[0]
        for key, default in (("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))
    )
    if slope in (0, 1) and intercept == 0:
        return stored
    if slope == 1 and intercept % 1 == 0:
        low, high = int(stored.min()) + intercept, int(stored.max()) + intercept
        if min(low, intercept) >= -(2**15) and max(high, intercept) < 2**15:
            return np.add(stored, np.int16(intercept), dtype=np.int16, casting="unsafe")
    return (stored * slope + intercept).astype(np.float32)
