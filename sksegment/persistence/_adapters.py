"""Store objects of other libraries through a pair of functions that a plugin provides."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import plugins


class Adapter(NamedTuple):
    """A pair of functions that serialize a class whose state is more than plain attributes.

    Register it in the group ``sksegment.adapters``.

    Attributes
    ----------
    cls : type
        The class. Its subclasses need separate adapters.
    pack : callable
        Takes an instance, and returns what a model file can hold: text, numbers, arrays,
        estimators, or lists and dicts of them.
    unpack : callable
        Takes that value as read from a file, and returns an instance. The file is untrusted input,
        so it must not unpickle, evaluate or import what the value names.

    Examples
    --------
    >>> from fractions import Fraction
    >>> adapter = Adapter(Fraction, Fraction.as_integer_ratio, lambda ratio: Fraction(*ratio))
    >>> adapter.unpack(adapter.pack(Fraction(1, 3)))
    Fraction(1, 3)
    """

    cls: type
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]


def find_adapter_name(cls: type) -> str | None:
    """Return the name of the adapter that is registered for `cls`, or None."""
    adapters = plugins.load_all("adapters")
    return next((name for name, adapter in adapters.items() if adapter.cls is cls), None)
