"""Classify superpixels one class at a time, by their relations to the previous classes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
