"""skorch's prefixed parameters, such as ``optimizer__momentum``, which have no fixed names."""

from collections.abc import Iterator
from functools import wraps
from typing import Any, Self

from sksegment.core._nested_parameters import NestedParametersMixin

_PREFIXES = ("module__", "criterion__", "optimizer__", "callbacks__")


def accept_prefixed_parameters[Class: type](cls: Class) -> Class:
    """Let a class's constructor take prefixed parameters, and store them as attributes."""
    initialize = cls.__init__  # type: ignore[misc]

    @wraps(initialize)
    def initialize_with_prefixed(self: Any, *args: Any, **params: Any) -> None:
        prefixed = _pop_prefixed(params)
        initialize(self, *args, **params)
        vars(self).update(prefixed)

    cls.__init__ = initialize_with_prefixed  # type: ignore[misc]
    return cls


def _pop_prefixed(params: dict[str, Any]) -> dict[str, Any]:
    return {name: params.pop(name) for name in list(params) if name.startswith(_PREFIXES)}


class PrefixedParametersMixin(NestedParametersMixin):
    """Adds the prefixed parameters to ``get_params`` and ``set_params``."""

    _open_prefixes = _PREFIXES
    callbacks: Any
    optimizer: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, including the prefixed ones that were set.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of nested estimators and of named callbacks.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep)  # type: ignore[misc]
        if deep:
            params.update(self._iter_callback_params())
        return params | _pop_prefixed(dict(vars(self)))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Prefixed ones are validated in `fit`.

        Parameters
        ----------
        **params : dict
            The parameters, nested and prefixed ones included.

        Returns
        -------
        self
            The estimator.
        """
        prefixed = _pop_prefixed(params)
        super().set_params(**params)
        vars(self).update(prefixed)
        return self

    def _get_prefixed(self, name: str) -> dict[str, Any]:
        """Return the parameters ``name__*``, without that prefix."""
        prefix = f"{name}__"
        return {k.removeprefix(prefix): v for k, v in vars(self).items() if k.startswith(prefix)}

    def _iter_callback_params(self) -> Iterator[tuple[str, Any]]:
        for item in self.callbacks if isinstance(self.callbacks, list | tuple) else ():
            if isinstance(item, tuple):
                name, callback = item
                yield f"callbacks__{name}", callback
                if hasattr(callback, "get_params") and not isinstance(callback, type):
                    for key, value in callback.get_params(deep=False).items():
                        yield f"callbacks__{name}__{key}", value

    @property
    def _training_only_params(self) -> list[str]:
        """The parameters that a model file omits, because they are code or configure it."""
        names = ["callbacks", "criterion"]
        if not isinstance(self.optimizer, str):
            names.append("optimizer")
        return [key for key in self.get_params(deep=False) if key.partition("__")[0] in names]
