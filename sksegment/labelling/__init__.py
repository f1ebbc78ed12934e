"""Label fewer scans, and label them faster: which to do next, and the paint-and-correct loop."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
