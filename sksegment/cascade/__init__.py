"""A two-stage cascade classifier, and fast classifiers for both stages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
