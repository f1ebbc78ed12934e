"""What ImageJ and OME metadata specify about a TIFF file's values and channels."""

from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np

from sksegment.core import smallest_type

from .._format import FormatError

#: The coefficients with which ImageJ stores signed 16-bit values as unsigned.
_SIGNED_COEFFICIENTS = [-32768.0, 1.0]
#: ImageJ's codes for polynomials are 0 to 3: their degree, less 1.
_MAX_POLYNOMIAL_CODE = 3


def read_channel_names(file: Any) -> list[str | None]:
    """List the names of an OME-TIFF's channels."""
    channels = fromstring(file.ome_metadata).iterfind(".//{*}Channel") if file.is_ome else ()
    return [channel.get("Name") for channel in channels]


def apply_calibration(values: np.ndarray, file: Any, *, mask: bool) -> np.ndarray:
    """Apply ImageJ's calibration. A mask may have inherited its scan's, so gets only the sign."""
    fields = file.imagej_metadata or {}
    if "cf" not in fields or values.dtype.char not in "BH":
        return values
    code = int(fields["cf"])
    degree = min(code, _MAX_POLYNOMIAL_CODE) + 1
    coefficients = [float(fields.get(f"c{index}", 0)) for index in range(degree + 1)]
    if mask and not (coefficients == _SIGNED_COEFFICIENTS and values.dtype.char == "H"):
        return values
    if code > _MAX_POLYNOMIAL_CODE:
        raise FormatError(
            f"its ImageJ calibration function, number {code}, is not a polynomial; convert it to "
            "32-bit in ImageJ, which applies the function."
        )
    table = np.polynomial.polynomial.polyval(np.arange(int(values.max()) + 1), coefficients)
    if np.array_equal(table, integers := table.astype(np.int64)):
        used = integers[int(values.min()) :]
        return integers.astype(smallest_type(int(used.min()), int(used.max())))[values]
    return table.astype(np.float32)[values]
