"""The model file: JSON and arrays in one checksummed zip, with no pickle and no code."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
