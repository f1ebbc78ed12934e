"""DICOM: series, RTSTRUCT and SEG, through pydicom."""

from ..._format import Format
from ._objects import read_labels
from ._rtstruct_writing import write_rtstruct
from ._seg_writing import write_seg
from ._series import read_series

# One reader serves all three, since only a file's content identifies its type.
dicom = Format((".dcm",), read_series, None, read_labels, "nifti", "nifti")
rtstruct = Format(
    (".dcm",), None, write_rtstruct, read_labels, probabilities_format="nifti", keeps_overlaps=True
)
seg = Format(
    (".dcm",), None, write_seg, read_labels, probabilities_format="nifti", keeps_overlaps=True
)
