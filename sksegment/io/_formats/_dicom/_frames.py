"""The frames of DICOM objects: their geometry and pixel data."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import require

from ..._format import FormatError
from ..._geometry import FLIP_LPS
from ._files import load_pydicom

#: The imagecodecs functions for the transfer syntaxes for which pydicom's own decoders need GDCM, a
#: library under the GPL or a compiler: 12-bit and lossless JPEG, JPEG-LS, and HTJ2K.
_CODEC_NAMES = {
    f"1.2.840.10008.1.2.4.{number}": name
    for name, numbers in {
        "jpeg_decode": (51, 57, 70),
        "jpegls_decode": (80, 81),
        "jpeg2k_decode": (201, 202, 203),
    }.items()
    for number in numbers
}
_SHARED_GROUPS, _PER_FRAME_GROUPS = 0x52009229, 0x52009230
_SPACING_TAGS = (
    ("PixelMeasuresSequence", "PixelSpacing"),
    ("PixelMeasuresSequence", "ImagerPixelSpacing"),
    ("FramePixelDataPropertiesSequence", "ImagerPixelSpacing"),
    ("PixelMeasuresSequence", "ImagePlanePixelSpacing"),
    ("PixelMeasuresSequence", "NominalScannedPixelSpacing"),
)
_CENTIMETERS = 3
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


@dataclass(frozen=True)
class DicomFrame:
    """One plane of a single-frame or multi-frame object."""

    dataset: Any
    index: int

    def get_attribute(self, macro: str, keyword: str) -> Any:
        """Look an attribute up in this frame's functional group, the shared one, or the object."""
        return self._find_attribute_item(macro, keyword).get(keyword)

    def get_decimals(self, macro: str, keyword: str) -> np.ndarray | None:
        """Look up a decimal attribute, or return None if it is absent or empty."""
        return parse_decimals(self._find_attribute_item(macro, keyword), keyword)

    def _find_attribute_item(self, macro: str, keyword: str) -> Any:
        for tag, index in ((_PER_FRAME_GROUPS, self.index), (_SHARED_GROUPS, 0)):
            if tag in self.dataset and index < len(groups := self.dataset[tag].value):
                for item in groups[index].get(macro) or ():
                    if keyword in item:
                        return item
        return self.dataset

    def get_plane_affine(self) -> np.ndarray | None:
        """Return the RAS+ affine from (column, row, normal in mm), or None without a position."""
        position = self.get_decimals("PlanePositionSequence", "ImagePositionPatient")
        cosines = self.get_decimals("PlaneOrientationSequence", "ImageOrientationPatient")
        if position is None or cosines is None:
            return None
        affine = np.eye(4)
        affine[:3, :2] = cosines.reshape(2, 3).T * self.get_pixel_size()
        affine[:3, 2] = np.cross(cosines[:3], cosines[3:])
        affine[:3, 3] = position
        return FLIP_LPS @ affine

    def get_pixel_size(self) -> np.ndarray:
        """Return the column and row spacing, or ones if it is not specified."""
        spacings = self.find_pixel_size()
        return np.ones(2) if spacings is None else spacings

    def find_pixel_size(self, *, standard_tags_only: bool = False) -> np.ndarray | None:
        """Return the column and row spacing (the reverse of Pixel Spacing's order), or None."""
        for macro, keyword in _SPACING_TAGS[: 2 if standard_tags_only else None]:
            if (spacings := self.get_decimals(macro, keyword)) is not None and (spacings > 0).all():
                return spacings[::-1]
        return None if standard_tags_only else _get_ultrasound_pixel_size(self.dataset)

    def get_slice_spacing(self) -> float | None:
        """Return the distance between slices that the object declares."""
        for keyword in ("SpacingBetweenSlices", "SliceThickness"):
            if (step := self.get_decimals("PixelMeasuresSequence", keyword)) is not None and step[
                0
            ]:
                return abs(float(step[0]))
        return None


def _get_ultrasound_pixel_size(dataset: Any) -> np.ndarray | None:
    """Return the scale of the regions that have lengths on both axes, if they all agree."""
    scales = [
        (region.PhysicalDeltaX, region.PhysicalDeltaY)
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection")
        == region.get("PhysicalUnitsYDirection")
        == _CENTIMETERS
    ]
    spacings = 10 * np.abs(scales)
    return (
        spacings[0]
        if scales and spacings.all() and np.allclose(spacings, spacings[0], rtol=0.01)
        else None
    )


def parse_decimals(dataset: Any, keyword: str) -> np.ndarray | None:
    """Parse a decimal string from its bytes, which is many times faster than pydicom's objects."""
    if keyword not in dataset:
        return None
    value = dataset.get_item(keyword).value
    if isinstance(value, bytes):
        value = value.strip(b" \0").split(b"\\") if value.strip(b" \0\\") else None
    return None if value is None or value == "" else np.array(value, dtype=float, ndmin=1)


def count_frames(dataset: Any) -> int:
    """Count an object's planes."""
    return int(dataset.get("NumberOfFrames") or 1)


def get_pixel_keyword(dataset: Any) -> str | None:
    """Return the keyword of an object's integer or floating-point pixel data, if it has any."""
    return next((keyword for keyword in _PIXEL_KEYWORDS if keyword in dataset), None)


def decode_frames(dataset: Any, indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
    """Yield the stored values of all frames, or those at the ascending `indices`.

    Each has the shape (rows, columns) or (rows, columns, 3).
    """
    pydicom = load_pydicom()
    syntax, count = dataset.file_meta.TransferSyntaxUID, count_frames(dataset)
    indices = range(count) if indices is None else indices
    if syntax in _CODEC_NAMES:
        codecs = require("imagecodecs", f"Reading DICOM in {syntax.name}")
        decode = getattr(codecs, _CODEC_NAMES[syntax])
        unused = dataset.BitsAllocated - dataset.BitsStored
        dtype = f"{'ui'[dataset.PixelRepresentation]}{dataset.BitsAllocated // 8}"
        streams = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=count)
        if len(indices) < count:
            get_frame = partial(pydicom.encaps.get_frame, dataset.PixelData, number_of_frames=count)
            streams = map(get_frame, indices)
        for data in streams:
            # libjpeg fills a stream that stops early with grey.
            if b"\xff\xd9" not in data[-8:]:
                raise FormatError("a slice's JPEG data is truncated; copy or export it again.")
            yield decode(data).astype(dtype) << unused >> unused
    elif dataset.BitsAllocated == 1 and not syntax.is_compressed:
        # Frames of bits follow each other without padding, so they may start inside a byte.
        size, data = dataset.Rows * dataset.Columns, np.frombuffer(dataset.PixelData, np.uint8)
        for start in (index * size for index in indices):
            bits = np.unpackbits(data[start // 8 : (start + size + 7) // 8], bitorder="little")
            yield bits[start % 8 : start % 8 + size].reshape(dataset.Rows, dataset.Columns)
    else:
        decoder = pydicom.pixels.get_decoder(syntax)
        if not decoder.is_available:
            raise FormatError(
                f"its compression, {syntax.name}, needs one of {decoder.missing_dependencies}; "
                "install that, or export the series uncompressed."
            )
        _correct_chroma_subsampling(dataset)
        if len(indices) < count:
            yield from _decode_subset(decoder, dataset, indices)
            return
        values = decoder.as_array(dataset)[0]
        yield from values if count > 1 else [values]


def _decode_subset(decoder: Any, dataset: Any, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Decode some frames, from the file if the dataset has not loaded its pixel data."""
    keyword = get_pixel_keyword(dataset)
    element = dataset.get_item(keyword, keep_deferred=True)
    syntax = dataset.file_meta.TransferSyntaxUID
    if element.value is not None or syntax.is_deflated:
        yield from (values for values, _ in decoder.iter_array(dataset, indices=indices))
        return
    options = load_pydicom().pixels.as_pixel_options(dataset, pixel_keyword=keyword)
    options |= {"transfer_syntax_uid": syntax, "pixel_vr": element.VR}
    with Path(dataset.filename).open("rb") as file:
        file.seek(element.value_tell)
        yield from (values for values, _ in decoder.iter_array(file, indices=indices, **options))


def _correct_chroma_subsampling(dataset: Any) -> None:
    """Read full-size data as YBR_FULL: decompressors often leave YBR_FULL_422 in the header."""
    if (
        dataset.PhotometricInterpretation != "YBR_FULL_422"
        or dataset.file_meta.TransferSyntaxUID.is_compressed
    ):
        return
    element = dataset.get_item("PixelData", keep_deferred=True)
    stored_bytes = element.length if element.is_raw else len(element.value)
    pixel_count = dataset.Rows * dataset.Columns * count_frames(dataset)
    if stored_bytes >= 3 * pixel_count * dataset.BitsAllocated // 8:
        dataset.PhotometricInterpretation = "YBR_FULL"
        warnings.warn(
            f"{dataset.filename}: its header states YBR_FULL_422, but its pixel data is not "
            "subsampled, so it is read as YBR_FULL.",
            stacklevel=2,
        )
