"""scikit-learn's estimators as users combine them, and rows to fit them on.

Run as a script, this stores them as the installed scikit-learn fits them. Later versions must
load that file and predict the same, so it is never written again.
"""

from pathlib import Path

import numpy as np
import sklearn
from scipy import stats
from sklearn import ensemble, linear_model, model_selection, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import FeatureAgglomeration, KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, SelectKBest, mutual_info_classif
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import f1_score, make_scorer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.random_projection import SparseRandomProjection
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from sksegment import save_model
from sksegment.core import class_probabilities

X = np.random.default_rng(0).random((90, 5))
X[:, 4] = np.floor(X[:, 0] * 6)
LOGISTIC = linear_model.LogisticRegression()
GRID = {"C": [0.1, 1.0]}


def make_logistic_pipeline(*steps):
    return make_pipeline(*steps, LOGISTIC)


MODELS = [
    ensemble.RandomForestClassifier(3, oob_score=False, class_weight="balanced"),
    ensemble.ExtraTreesClassifier(3, max_leaf_nodes=6),
    ensemble.GradientBoostingClassifier(n_estimators=3),
    ensemble.HistGradientBoostingClassifier(max_iter=3),
    ensemble.HistGradientBoostingClassifier(max_iter=3, categorical_features=[4]),
    ensemble.HistGradientBoostingClassifier(max_iter=3, early_stopping=True, scoring="accuracy"),
    ensemble.AdaBoostClassifier(n_estimators=3),
    ensemble.BaggingClassifier(n_estimators=2, max_features=3),
    ensemble.VotingClassifier([("a", LOGISTIC), ("b", GaussianNB())], voting="soft"),
    ensemble.StackingClassifier([("a", LOGISTIC), ("b", SVC())], cv=2),
    LOGISTIC,
    linear_model.LogisticRegressionCV(cv=2),
    SVC(),
    NuSVC(kernel="poly"),
    LinearSVC(),
    KNeighborsClassifier(algorithm="kd_tree"),
    KNeighborsClassifier(algorithm="ball_tree", p=3),
    KNeighborsClassifier(algorithm="brute", weights="distance"),
    MLPClassifier((4,), max_iter=3, early_stopping=True),
    MLPClassifier((4,), max_iter=3, solver="sgd"),
    linear_model.SGDClassifier(loss="log_loss"),
    linear_model.SGDClassifier(),
    linear_model.RidgeClassifierCV(),
    LinearDiscriminantAnalysis(),
    GaussianProcessClassifier(),
    OneVsRestClassifier(SVC()),
    CalibratedClassifierCV(SVC(), cv=2),
    CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=model_selection.ShuffleSplit(2)),
    model_selection.GridSearchCV(LOGISTIC, GRID, cv=model_selection.StratifiedKFold(2)),
    model_selection.GridSearchCV(
        LOGISTIC,
        GRID,
        scoring={"a": "accuracy", "b": make_scorer(f1_score, average="macro"), "c": "neg_log_loss"},
        refit="b",
        cv=model_selection.RepeatedKFold(n_splits=2, n_repeats=1),
    ),
    model_selection.RandomizedSearchCV(LOGISTIC, {"C": stats.loguniform(1, 9)}, n_iter=2, cv=2),
    model_selection.HalvingGridSearchCV(LOGISTIC, GRID, cv=2),
    make_logistic_pipeline(SimpleImputer(), preprocessing.StandardScaler(), PCA(2)),
    make_logistic_pipeline(make_union(Nystroem(n_components=5), KMeans(2), FeatureAgglomeration())),
    make_logistic_pipeline(
        preprocessing.FunctionTransformer(np.log1p), preprocessing.SplineTransformer()
    ),
    make_logistic_pipeline(
        preprocessing.QuantileTransformer(n_quantiles=9), SparseRandomProjection(3)
    ),
    make_logistic_pipeline(SelectKBest(mutual_info_classif, k=3), RFE(LOGISTIC)),
    make_logistic_pipeline(
        make_column_transformer(
            (preprocessing.OneHotEncoder(), [4]), ("passthrough", slice(0, 2)), remainder="drop"
        )
    ),
    make_pipeline(preprocessing.OneHotEncoder(), SVC()),
]


def main():
    release = "_".join(sklearn.__version__.split(".")[:2])
    path = Path(__file__).parent / "stored" / "scikit_learn" / f"{release}.model"
    if path.exists():
        return
    y = (X[:, 0] * 3).astype(int)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = DecisionTreeClassifier().set_fit_request(sample_weight=True)
    models = [clone(model).fit(X, y) for model in [*MODELS, routed]]
    pairs = [(model, class_probabilities(model, X, model.classes_)) for model in models]
    save_model(DummyClassifier(constant={"X": X, "y": y, "pairs": pairs}), path)


if __name__ == "__main__":
    main()
