"""Samplers, which convert images to rows and scatter the rows' predictions back to voxels."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
