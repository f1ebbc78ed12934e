"""Describe estimators in words."""

import inspect
import re
from collections.abc import Mapping
from typing import Any


def describe_estimator(estimator: Any) -> str:
    """Return an estimator's class and its non-default parameters, except for its seed.

    >>> from sklearn.neural_network import MLPClassifier
    >>> describe_estimator(MLPClassifier((8, 4), early_stopping=True, random_state=0))
    'MLP classifier with hidden layer sizes 8, 4; early stopping on'
    """
    words = re.findall(r"[A-Z\d]+(?![a-z])|[A-Z]?[a-z\d]+", type(estimator).__name__)
    name = " ".join(word if word.isupper() else word.lower() for word in words)
    params = estimator.get_params(deep=False)
    settings = [
        f"{key.replace('_', ' ')} {_describe_value(params[key])}"
        for key, parameter in inspect.signature(type(estimator)).parameters.items()
        if key in params and key != "random_state" and repr(params[key]) != repr(parameter.default)
    ]
    return f"{name} with {'; '.join(settings)}" if settings else name


def _describe_value(value: Any) -> str:
    if hasattr(value, "get_params") and not isinstance(value, type):
        return f"({describe_estimator(value)})"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_describe_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_describe_value, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if value is None:
        return "none"
    return " ".join(str(getattr(value, "__name__", value)).split())
