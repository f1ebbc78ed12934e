"""Make segmenters work in scikit-learn's ``cross_val_predict``."""

import numpy as np
from numpy.typing import DTypeLike

from sksegment._utils.callers import iter_caller_variables


class PredictionList[Item](list[Item]):
    """A list that NumPy converts, by default, to one object per scan, which keeps its geometry."""

    def __array__(self, dtype: DTypeLike | None = None, copy: object = None) -> np.ndarray:
        if dtype is not None and np.dtype(dtype).kind != "O":
            return np.array(list(self), dtype)
        return np.fromiter(self, dtype=object, count=len(self))


def bypass_label_encoding() -> None:
    """Within ``cross_val_predict(method="predict_proba")``, move ``y`` to the fit parameters.

    That function would take each scan's mask or path for a class, and replace it by an integer.
    It has no option against that, and reading the tags is its only earlier call of the estimator.
    """
    calls = iter_caller_variables("sklearn.model_selection._validation", "cross_val_predict")
    call = next(calls, {})
    if "routed_params" in call and call["method"] == "predict_proba" and call["y"] is not None:
        routed = call["routed_params"].estimator
        routed["fit"] = {**routed["fit"], "y": call["y"]}
        call["y"] = None
