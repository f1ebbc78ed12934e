"""The loader matches scikit-learn's classes by name, so a rename would silently disable a check."""

import numpy as np
import pytest
from sklearn import calibration, cluster, ensemble, metrics, model_selection, neighbors, svm, tree
from sklearn._loss import _loss, link, loss
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import _scorer
from sklearn.model_selection._split import _CVIterableWrapper
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer
from sklearn.utils import _metadata_requests, all_estimators

from sksegment.metrics import _scorer as sksegment_scorer
from sksegment.persistence import _bounds, _state, _trusted
from sksegment.persistence._migrations._scikit_learn import UPGRADES

X = np.random.default_rng(0).random((40, 3))
Y = X[:, 0] > 0.5

#: For each check, an estimator that needs it, and the attribute that marks it as fitted.
CHECKED = {
    "BaseDecisionTree": (tree.ExtraTreeRegressor(), "tree_"),
    "BaseGradientBoosting": (ensemble.GradientBoostingClassifier(n_estimators=1), "estimators_"),
    "BaseHistGradientBoosting": (
        ensemble.HistGradientBoostingClassifier(max_iter=1),
        "_predictors",
    ),
    "BaseLibSVM": (svm.NuSVC(), "support_"),
    "NeighborsBase": (neighbors.KNeighborsClassifier(), "_fit_X"),
    "_BaseKMeans": (cluster.MiniBatchKMeans(2), "cluster_centers_"),
    "_BaseStacking": (ensemble.StackingClassifier([("a", svm.SVC())], cv=2), "stack_method_"),
    "BaseThresholdClassifier": (
        model_selection.FixedThresholdClassifier(svm.SVC()),
        "_get_response_method",
    ),
    "_BaseScorer": (metrics.get_scorer("accuracy"), "_response_method"),
}


@pytest.mark.parametrize("base", _bounds.CHECKS)
def test_get_ancestor_names_matches_each_checked_estimator(base):
    model, attribute = CHECKED[base]
    if hasattr(model, "fit"):
        model.fit(X, Y)
    assert base in _trusted.get_ancestor_names(type(model))
    assert hasattr(model, attribute)


def test_get_ancestor_names_covers_every_listed_class():
    classes = [
        *(cls for _, cls in all_estimators()),
        *(model_selection.KFold, model_selection.ShuffleSplit, model_selection.RepeatedKFold),
        *(RBF, loss.HalfBinomialLoss, link.LogitLink, link.Interval, TreePredictor, AdamOptimizer),
        *(_loss.CyHalfBinomialLoss, _loss.CyHalfMultinomialLoss),
        *(calibration._CalibratedClassifier, _CVIterableWrapper, sksegment_scorer.MaskScorer),
        *(_metadata_requests.MetadataRequest, _metadata_requests.MethodMetadataRequest),
        *(_scorer._Scorer, _scorer._PassthroughScorer, _scorer._MultimetricScorer),
    ]
    existing = set().union(*map(_trusted.get_ancestor_names, classes))
    named = (
        set()
        .union(_trusted._BASES, _trusted.COMPILED_LOSSES, _state._CACHING, _state._REQUESTS)
        .union(*UPGRADES.values())
    )
    assert named - existing == set()
