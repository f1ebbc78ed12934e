"""Nested parameters: their short names, and those of components that are None or a name."""

import difflib
from collections.abc import Iterator
from typing import Any, Self


class NestedParametersMixin:
    """Lets ``set_params(name__key=...)`` reach a component that `name` only stands for."""

    #: The prefixes under which any name may be set.
    _open_prefixes: tuple[str, ...] = ()

    def _make_component(self, name: str, value: Any) -> Any:
        """Return the estimator that `value` of the parameter `name` stands for, or None."""
        return None

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A component that is None or a name is created if it gets any.

        Parameters
        ----------
        **params : dict
            The parameters, nested ones included.

        Returns
        -------
        self
            The estimator.

        Raises
        ------
        ValueError
            If a parameter does not exist.
        """
        current = self.get_params(deep=False)  # type: ignore[attr-defined]
        for key in list(params):
            name, separator, _ = key.partition("__")
            value = params.get(name, current.get(name))
            if separator and name in current and not hasattr(value, "set_params"):
                if (component := self._make_component(name, value)) is None:
                    raise ValueError(
                        f"{key} cannot be set, because {name}={value!r} has no parameters; set "
                        f"{name} to an estimator first."
                    )
                params[name] = component
        return super().set_params(**params)  # type: ignore[misc]


def resolve_parameter_name(estimator: Any, name: str) -> str:
    """Return the full name of a nested parameter from a unique suffix, or raise ValueError."""
    listed_names = list(estimator.get_params())
    implied_names = list(_iter_implied_names(estimator, name))
    if name in listed_names + implied_names:
        return name
    matches = [key for key in listed_names if key.endswith(f"__{name}")]
    if not matches:  # Every stage has a default preprocessor; the outermost one is meant.
        matches = [key for key in implied_names if key.endswith(f"__{name}")]
        min_depth = min((key.count("__") for key in matches), default=0)
        matches = [key for key in matches if key.count("__") == min_depth]
    if len(matches) > 1:
        raise ValueError(f"{name} could be any of {', '.join(matches)}")
    if not matches:
        spellings = {s for key in listed_names + implied_names for s in (key, key.split("__")[-1])}
        close_matches = difflib.get_close_matches(name, spellings, n=1)
        hint = f"did you mean {close_matches[0]}? " if close_matches else ""
        raise ValueError(
            f"the method has no parameter {name!r}; {hint}`sksegment methods NAME` lists them"
        )
    return matches[0]


def _iter_implied_names(estimator: Any, name: str = "") -> Iterator[str]:
    """Yield the names that can be set though ``get_params`` omits them.

    They are those of default or named components, and suffixes of `name` that have an open prefix.
    """
    parts = name.split("__")
    suffixes = ["__".join(parts[start:]) for start in range(len(parts))]
    owners = {"": estimator} | {f"{key}__": value for key, value in estimator.get_params().items()}
    for prefix, owner in owners.items():
        if not isinstance(owner, NestedParametersMixin):
            continue
        yield from (prefix + key for key in suffixes if key.startswith(owner._open_prefixes))
        for key, value in owner.get_params(deep=False).items():  # type: ignore[attr-defined]
            component = None if hasattr(value, "set_params") else owner._make_component(key, value)
            if component is not None:
                for inner in *component.get_params(), *_iter_implied_names(component, name):
                    yield f"{prefix}{key}__{inner}"
