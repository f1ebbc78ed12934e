"""The table of migrations, each of which converts a class's state to the next model format."""

from collections.abc import Callable
from typing import Any

from .._archive import FORMAT_VERSION

#: An instance's attributes by name: its parameters and fitted attributes.
State = dict[str, Any]
Migration = Callable[[State], State]

_MIGRATIONS: dict[tuple[str, int], Migration] = {}


def register_migration(class_name: str, *, from_format: int) -> Callable[[Migration], Migration]:
    """Register a migration for one of sksegment's classes and its subclasses.

    It receives the stored state, fitted or not, in which nested estimators are already up to date.
    Parameters that the state still lacks afterwards take their defaults.
    """

    def register_function(function: Migration) -> Migration:
        if _MIGRATIONS.setdefault((class_name, from_format), function) is not function:
            raise ValueError(f"{class_name} has two migrations from format {from_format}.")
        return function

    return register_function


def migrate_state(cls: type, state: State, format_version: int) -> State:
    """Migrate a state to the current format, one format at a time and base classes first."""
    names = [c.__name__ for c in reversed(cls.__mro__) if c.__module__.startswith("sksegment.")]
    for version in range(format_version, FORMAT_VERSION):
        for name in names:
            if (name, version) in _MIGRATIONS:
                state = _MIGRATIONS[name, version](state)
    return state
