"""A DICOM node: receive series, segment them, and forward structure sets or segmentations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
