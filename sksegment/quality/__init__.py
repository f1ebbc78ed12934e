"""Quality control: out-of-distribution detection, Dice estimation and model cards."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
