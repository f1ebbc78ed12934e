"""A small U-Net that trains in minutes on a CPU, behind a coarse screener."""

from ._segmenter import UNetSegmenter

__all__ = ["UNetSegmenter"]
