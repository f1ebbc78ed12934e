"""Convert between sRGB and the 16-bit CIELab values, under D50, in which SEG stores colours."""

from collections.abc import Sequence

import numpy as np

# Linear sRGB to XYZ, with Bradford adaptation to D50, and each row divided by the white point.
_RGB_TO_XYZ = np.array(
    [
        [0.4360747, 0.3850649, 0.1430804],
        [0.2225045, 0.7168786, 0.0606169],
        [0.0139322, 0.0971045, 0.7141733],
    ]
) / [[0.96422], [1.0], [0.82521]]
# The compressed XYZ values to L* + 16, a* and b*.
_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
# L* from 0 to 100, and a* and b* from -128 to 127, span 16 bits.
_LAB_OFFSET, _LAB_SCALE = np.array([-16, 128, 128]), 65535 / np.array([100, 255, 255])
_DELTA = 6 / 29


def convert_rgb_to_lab(color: Sequence[int]) -> list[int]:
    """Convert red, green and blue from 0 to 255 to a Recommended Display CIELab Value."""
    rgb = np.array(color) / 255
    xyz = _RGB_TO_XYZ @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    compressed = np.where(xyz > _DELTA**3, np.cbrt(xyz), xyz / (3 * _DELTA**2) + 4 / 29)
    lab = (_XYZ_TO_LAB @ compressed + _LAB_OFFSET) * _LAB_SCALE
    return np.rint(lab).clip(0, 65535).astype(int).tolist()


def convert_lab_to_rgb(lab: Sequence[int]) -> tuple[int, ...]:
    """Invert `convert_rgb_to_lab`, clipping colours that lie outside the sRGB gamut."""
    compressed = np.linalg.solve(_XYZ_TO_LAB, np.array(lab) / _LAB_SCALE - _LAB_OFFSET)
    xyz = np.where(compressed > _DELTA, compressed**3, 3 * _DELTA**2 * (compressed - 4 / 29))
    linear = np.linalg.solve(_RGB_TO_XYZ, xyz).clip(0, 1)
    rgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return tuple(np.rint(255 * rgb).astype(int).tolist())
