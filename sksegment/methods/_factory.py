"""Build a method by name."""

from collections.abc import Iterable
from typing import Any

from sksegment import plugins
from sksegment.core._nested_parameters import resolve_parameter_name


def make_segmenter(method: str = "auto", **params: Any) -> Any:
    """Build one of the named methods.

    Parameters
    ----------
    method : str, default="auto"
        A name from ``sksegment.plugins.names("methods")``.
    **params
        Parameters to set on the result. A nested one may be named by a unique suffix, as on the
        command line.

    Returns
    -------
    estimator
        An unfitted segmenter that can be printed, edited and tuned.

    Raises
    ------
    ValueError
        If `method` is not registered, or `params` names an unknown or ambiguous parameter.
    sksegment.plugins.PluginError
        If the method's plugin fails to load or does not return an estimator.

    Examples
    --------
    >>> make_segmenter(ignore_label=255).ignore_label
    255
    >>> make_segmenter("perceptron", coarsening=2).preprocessor
    ImagePreprocessor(coarsening=2)
    """
    segmenter = plugins.load("methods", method)()
    if not hasattr(segmenter, "set_params") or isinstance(segmenter, type):
        raise plugins.PluginError(
            f"The method {method!r} must return an estimator; got {segmenter!r}. Fix its plugin."
        )
    while params:
        name, full_name = _select_outermost(segmenter, params)
        segmenter.set_params(**{full_name: params.pop(name)})
    return segmenter


def _select_outermost(segmenter: Any, names: Iterable[str]) -> tuple[str, str]:
    """Return the name to set first, and its full form: its value may define the other names."""
    full_names, errors = {}, {}
    for name in names:
        try:
            full_names[name] = resolve_parameter_name(segmenter, name)
        except ValueError as error:
            errors[name] = error
            # Another library's estimator may accept names that it does not list.
            if name.partition("__")[0] in segmenter.get_params(deep=False):
                full_names[name] = name
    if not full_names:
        name, first_error = next(iter(errors.items()))
        raise ValueError(f"Invalid parameter {name!r}: {first_error}.")
    return min(full_names.items(), key=lambda pair: pair[1].count("__"))
