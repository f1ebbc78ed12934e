"""Convert images to a common orientation, spacing and intensity scale, and results back."""

from ._intensity import water_level
from ._preprocessor import ImagePreprocessor

__all__ = ["ImagePreprocessor", "water_level"]
