import tempfile

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

from sksegment import AutoContextSegmenter, Segmenter, load_model, metrics
from sksegment.model_selection import tune_segmenter

SHRINKAGE, SCALES = "estimator__classifier__shrinkage", "estimator__features__scales"
GRID = {SCALES: [(6,), (0.8,), (3,)]}
TUNE = "tune images labels -o m --method quick --folds 2"


@pytest.fixture
def fits(monkeypatch):
    """Record the names of each fit's scans."""
    seen, fit = [], Segmenter.fit

    def record_fit(self, X, y):
        seen.append([getattr(scan, "name", None) for scan in X])
        return fit(self, X, y)

    monkeypatch.setattr(Segmenter, "fit", record_fit)
    return seen


@pytest.mark.parametrize(("metric", "sign"), [("dice", 1), ("hd95", -1)])
def test_tune_segmenter_matches_grid_search_cv(segmenter, cohort, directories, metric, sign):
    tuning = tune_segmenter(segmenter, GRID, *directories, cv=3, metric=metric)
    plain = GridSearchCV(segmenter, GRID, cv=tuning.folds, scoring=metrics.get_scorer(metric))
    results = plain.fit(*cohort).cv_results_
    order = np.argsort(results["rank_test_score"], kind="stable")
    assert [c.params for c in tuning.ranking] == [results["params"][i] for i in order]
    assert [sign * c.score for c in tuning.ranking] == list(results["mean_test_score"][order])
    assert tuning.ranking[0].params == {SCALES: (0.8,)}
    actual, expected = (m.predict(cohort[0][:1])[0].array for m in (tuning.best_segmenter, plain))
    np.testing.assert_array_equal(actual, expected)


def test_tune_segmenter_keeps_patients_whole(segmenter, cohort):
    groups = np.array(list("abcabc"))
    tuning = tune_segmenter(segmenter, {}, *cohort, groups=groups, refit=False)
    assert sorted("".join(groups[test]) for _, test in tuning.folds) == ["aa", "bb", "cc"]
    assert all(sorted(train + test) == list(range(6)) for train, test in tuning.folds)
    with (
        pytest.warns(UserWarning),
        pytest.raises(ValueError, match="both the training and the test"),
    ):
        tune_segmenter(segmenter, {}, *cohort, groups=groups, cv=KFold(2))


def test_tune_segmenter_halving_subsamples_with_every_structure(segmenter, blobs, fits):
    images, labels = blobs(n=12, shape=(24, 26), values=(1,))
    images[3:5], labels[3:5] = blobs(n=2, shape=(24, 26), values=(1, 2))
    for number, image in enumerate(images):
        image.name = str(number)
    folds = [(range(4), range(4, 12)), (range(4, 12), range(4))]
    folds = [([*train, *test[-2:]], list(test[:-2])) for train, test in folds]
    grid = {SCALES: [(9,), (7,), (0.8,), (5,)]}
    tuning = tune_segmenter(
        segmenter, grid, images, labels, cv=folds, search="halving", refit=False
    )
    assert [c.share for c in tuning.ranking] == [1, 1, 1 / 3, 1 / 3]
    assert tuning.ranking[0].params == {SCALES: (0.8,)}
    assert [len(scans) for scans in fits[8:]] == [6, 10, 6, 10]
    assert all(len(scans) <= 5 and {"3", "4"} & set(scans) for scans in fits[:8])


def test_tune_segmenter_applies_label_options(segmenter, cohort):
    images, labels = cohort
    soft_masks = [mask.with_array((mask.array == 200) * 0.8) for mask in labels]
    context = AutoContextSegmenter(segmenter, n_passes=1, label_threshold=0.5)
    tuning = tune_segmenter(
        context, {f"segmenter__{SCALES}": [(6,), (1,)]}, images, soft_masks, cv=2
    )
    assert tuning.ranking[0].score > 0.9
    assert tuning.best_segmenter.label_threshold == 0.5
    unknown = [mask.with_array(np.where(mask.array == 500, 9, mask.array)) for mask in labels]
    segmenter.set_params(ignore_label=9)
    assert tune_segmenter(segmenter, {}, images, unknown, cv=2, refit=False).ranking[0].score > 0.9


def test_tune_segmenter_numbers_structures_equally_in_all_folds(segmenter, cohort):
    images, labels = cohort[0][:4], []
    for number, mask in enumerate(cohort[1][:4]):
        values = (2, 1) if number < 2 else (1, 2)  # Each fold agrees with itself.
        array = np.select([mask.array == 200, mask.array == 500], values)
        labels.append(mask.with_array(array, dict(zip(values, ["Bright", "Dark"], strict=True))))
    tuning = tune_segmenter(segmenter, {}, images, labels, cv=KFold(2))
    assert min(tuning.ranking[0].fold_scores) > 0.9
    assert tuning.best_segmenter.label_names_ == {1: "Bright", 2: "Dark"}


def test_tune_segmenter_accepts_fold_without_structures(segmenter, cohort):
    images, labels = (list(items[:3]) for items in cohort)
    labels = [mask.with_array(mask.array == 200) for mask in labels]
    images[0], labels[0] = (x.with_array(np.zeros(x.shape)) for x in (images[0], labels[0]))
    (only,) = tune_segmenter(segmenter, {}, images, labels, cv=KFold(3), refit=False).ranking
    assert only.error is None and only.fold_scores[0] == 1


def test_tune_segmenter_reports_prediction_error_without_refitting(
    segmenter, cohort, monkeypatch, fits
):
    predict = Segmenter.predict
    monkeypatch.setattr(
        Segmenter, "predict", lambda s, X, **options: predict(s, X, **options) if s.refit else 1 / 0
    )
    with pytest.warns(UserWarning, match="refit=False failed: ZeroDivisionError"):
        tuning = tune_segmenter(segmenter, {"refit": [False, True]}, *cohort, cv=2, refit=False)
    assert [type(c.error) for c in tuning.ranking] == [type(None), ZeroDivisionError]
    assert len(fits) == 2 * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"nothing": [1]}}, "Invalid parameter 'nothing'"),
        ({"param_grid": {"label_threshold": [1, 2]}}, "changes the reference labels"),
        ({"cv": 7}, "from 2 to the number of cases, 6; got 7"),
        ({"groups": [1] * 6}, "at least 2 patients"),
        ({"groups": [1, 2]}, "each of the 6 cases"),
        ({"groups": [1, 2, 3, 4, 5, np.nan]}, "no patient for the case 5"),
        ({"search": "random"}, "'grid' or 'halving'"),
        ({"metric": "true_volume"}, "metric must be"),
        ({"cache_size": -1}, "cache_size must be"),
    ],
)
def test_tune_segmenter_rejects_invalid_arguments_before_fitting(
    segmenter, cohort, fits, options, message
):
    with pytest.raises(ValueError, match=message):
        tune_segmenter(
            segmenter, images=cohort[0], labels=cohort[1], **{"param_grid": GRID} | options
        )
    assert not fits


def test_tune_saves_same_model_as_train(run_cli, directories, tmp_path):
    (tmp_path / "p.csv").write_text(
        "case;patient\n" + "".join(f"s{i};{i // 2}\n" for i in range(6))
    )
    status, out, err = run_cli(f"{TUNE} --groups p.csv --grid scales=(6),(0.8,2) --grid refit=true")
    assert (status, err) == (0, "")
    assert "6 scans of 3 patients: 2 candidates" in out
    assert out.splitlines()[2].split()[:4] == ["1", "(0.8,", "2)", "True"]
    run_cli("train images labels -o trained --method quick --set scales=0.8,2")
    tuned, trained = (load_model(name).estimator_[-1].coef_ for name in ("m", "trained"))
    np.testing.assert_array_equal(tuned, trained)


def test_tune_names_failing_candidate(run_cli, directories):
    status, out, err = run_cli(f"{TUNE} --grid scales=-1,1")
    assert status == 1 and "scales=-1 failed" in err and "positive numbers" in err
    assert out.splitlines()[3].split() == ["-", "-1", "failed"]
    assert load_model("m").get_params()[SCALES] == 1
    assert run_cli(f"{TUNE} --grid scales=-1,-2 -o n").has_error(
        "Every candidate", "positive numbers"
    )


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        ("--grid scale=1,2", "did you mean scales", 2),
        ("--grid scales", "PARAM=A,B", 2),
        ("--grid scales=(1,2", "PARAM=A,B", 2),
        ("--grid scales=1 --grid features__scales=2", "twice", 2),
        ("--grid scales=1 --group-column x", "need --groups", 2),
        ("--grid scales=1 --groups absent.csv", "absent.csv", 1),
        ("--grid scales=1 --folds 9", "got 9", 1),
        ("--grid scales=1 -o images --force", "is a directory", 1),
        ("--grid scales=1 -o p.csv", "already exists", 1),
        ("--grid scales=1 -o p.csv --groups p.csv --force", "is an input", 1),
    ],
)
def test_tune_rejects_invalid_options_before_fitting(
    run_cli, directories, tmp_path, fits, words, message, status
):
    (tmp_path / "p.csv").write_text("".join(f"s{i},{i}\n" for i in range(6)))
    assert run_cli(f"{TUNE} {words}").has_error(message, status=status)
    assert not fits


def test_tune_segmenter_removes_cache_on_interrupt(segmenter, cohort, tmp_path, monkeypatch):
    def raise_interrupt(*_, **options):
        assert len(list(tmp_path.glob("*/*"))) > 1
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Segmenter, "predict", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tune_segmenter(clone(segmenter), {SHRINKAGE: [0, 0.5]}, *cohort)
    assert list(tmp_path.iterdir()) == []
