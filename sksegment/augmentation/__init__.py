"""Data augmentation of training crops, for all the networks."""

from ._augmentation import Augmentation
from ._warp import warp

__all__ = ["Augmentation", "warp"]
