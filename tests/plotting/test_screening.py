import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

from sksegment import CascadeClassifier
from sksegment.plotting import ScreeningDisplay

X, y = make_classification(800, weights=[0.8], flip_y=0, class_sep=2, random_state=0)


def get_operating_point(*arguments):
    (line,) = ScreeningDisplay.from_estimator(*arguments, ax=Figure().subplots()).ax_.lines
    return line.get_xydata()[line.get_markevery()[0]]


def test_screening_display_marks_operating_point():
    cascade = CascadeClassifier(GaussianNB(), GaussianNB(), sensitivity=0.9).fit(X[:600], y[:600])
    expected = [cascade.screened_out_, cascade.sensitivity_]
    assert get_operating_point(cascade) == pytest.approx(expected)
    passes = cascade.screen(X[600:])
    expected = [1 - passes.mean(), passes[y[600:] == 1].mean()]
    assert get_operating_point(cascade, X[600:], y[600:]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="both X and y"):
        get_operating_point(cascade, X)


def test_screening_display_rejects_estimators_without_screener():
    with pytest.raises(TypeError, match="must be a CascadeClassifier"):
        get_operating_point(GaussianNB())
    with pytest.raises(ValueError, match="passthrough"):
        get_operating_point(CascadeClassifier("passthrough", GaussianNB()).fit(X, y))
