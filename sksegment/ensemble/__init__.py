"""Ensembles of segmenters."""

from ._voting import VotingSegmenter

__all__ = ["VotingSegmenter"]
