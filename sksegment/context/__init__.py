"""Segmentation in passes, each informed by the last."""

from ._segmenter import AutoContextSegmenter

__all__ = ["AutoContextSegmenter"]
