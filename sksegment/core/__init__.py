"""Image and label types, lazy row tables, and utilities that all sub-packages use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
