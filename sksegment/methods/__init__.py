"""Named methods, each of which builds an ordinary, editable segmenter."""

from ._factory import make_segmenter

__all__ = ["make_segmenter"]
