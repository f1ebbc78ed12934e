"""scikit-learn estimators that learn to segment 2D and 3D medical images."""

import lazy_loader

__version__ = "0.3.0"

# The names are in __init__.pyi. They load on first use, so that `--help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
