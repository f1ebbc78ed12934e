"""Convert the state that an older model format or scikit-learn release stored."""

from . import _format_1, _format_2  # noqa: F401 - importing them registers their migrations
from ._scikit_learn import migrate_sklearn_state
from ._table import migrate_state

__all__ = ["migrate_sklearn_state", "migrate_state"]
