import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, stats
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, ShuffleSplit, cross_val_predict

from sksegment import Segmenter, metrics, read_labels, write_image
from sksegment.core import Segmentation
from sksegment.io import find_layout
from sksegment.model_selection import MethodComparison, compare_segmenters

COMPARE = "compare images labels --folds 2 --method quick --method wide=quick --set wide:scales=5"


def test_compare_segmenters_matches_cross_val_predict(segmenter, cohort, directories):
    methods = {
        "fine": segmenter,
        "wide": clone(segmenter).set_params(estimator__features__scales=(5,)),
    }
    comparison = compare_segmenters(methods, *directories, groups=list("abcabc"))
    assert comparison.folds[:3] == comparison.folds[3:] and set(comparison.folds) == {1, 2, 3}
    for name, method in methods.items():
        cv = PredefinedSplit(comparison.folds)
        masks = cross_val_predict(method, *cohort, cv=cv, params={"groups": list("abcabc")})
        expected = metrics.evaluate(cohort[1], masks)
        assert comparison.scores[name].cases == [f"s{i}" for i in range(6)]
        for metric in metrics.METRICS:
            np.testing.assert_array_equal(comparison.scores[name][metric], expected[metric])


def make_comparison(tables, groups=None):
    cases = [str(i) for i in range(len(tables[0]))]
    scores = [metrics.Scores(cases, [1, 2], {}, {"dice": table}) for table in tables]
    return MethodComparison(dict(zip("abc", scores, strict=False)), [1] * len(cases), groups, {})


def test_method_comparison_counts_each_patient_once():
    a, b = np.random.default_rng(0).uniform(size=(2, 14, 2))
    (test,) = make_comparison([a, b], [str(i // 2) for i in range(14)]).tests()
    first, second = (table.reshape(7, 4).mean(axis=1) for table in (a, b))
    assert test["n"] == 7
    assert test["mean_difference"] == pytest.approx(np.mean(first - second))
    assert test["signed_rank_p"] == pytest.approx(stats.wilcoxon(first, second).pvalue)
    assert test["rank_sum_p"] == pytest.approx(stats.mannwhitneyu(first, second).pvalue)
    assert make_comparison([a, b]).tests()[0]["n"] == 14


def test_method_comparison_applies_holm_correction():
    base = np.linspace(0.1, 0.5, 16).reshape(8, 2)
    noise = np.random.default_rng(0).normal(0, 0.01, base.shape)
    tests = make_comparison([base, base + noise, base * 1.5]).tests()
    assert [t["signed_rank_p"] for t in tests[1:]] == [2 / 2**8] * 2
    assert [t["holm_p"] for t in tests] == [tests[0]["signed_rank_p"], 6 / 2**8, 6 / 2**8]


def test_compare_segmenters_rejects_unequal_options_or_folds(segmenter, cohort):
    with pytest.raises(ValueError, match="ignore_label is None for a and 5 for b"):
        compare_segmenters(
            {"a": segmenter, "b": clone(segmenter).set_params(ignore_label=5)}, *cohort
        )
    with pytest.raises(ValueError, match="exactly once"):
        compare_segmenters({"a": segmenter}, *cohort, cv=ShuffleSplit(2))


def test_compare_segmenters_skips_unlabelled_cases_of_layout(segmenter, directories):
    (directories[1] / "s2.nii.gz").unlink()
    layout = find_layout(*directories, unlabelled="keep")
    with pytest.warns(UserWarning, match="skips the unlabelled cases s2"):
        comparison = compare_segmenters({"m": segmenter}, layout, groups=list("abcabc"), cv=2)
    assert comparison.scores["m"].cases == ["s0", "s1", "s3", "s4", "s5"]
    assert comparison.groups == list("ababc")


def test_compare_table_json_and_csv_agree(run_cli, directories, tmp_path):
    rows = "".join(f"s{i}.nii.gz,={i // 2}\n" for i in range(6))
    (tmp_path / "p.csv").write_text(f"file,patient\n{rows}")
    status, out, err = run_cli(f"{COMPARE} --groups p.csv --csv scores.csv")
    assert (status, err) == (0, "")
    result = json.loads(run_cli(f"{COMPARE} --groups p.csv --json").out)
    with (tmp_path / "scores.csv").open() as file:
        table = list(csv.DictReader(file))
    assert [float(row["dice"]) for row in table] == [row["dice"] for row in result["cases"]]
    assert (len(table), table[0]["patient"], table[0]["case"]) == (2 * 6 * 2, "'=0", "s0")
    (test,) = result["tests"]
    assert (result["unit"], test["n"], test["signed_rank_p"]) == ("patient", 3, 0.25)
    means = [f"{result['methods'][name]['mean']['dice']:.3f}" for name in ("quick", "wide")]
    lines = [line.split() for line in out.splitlines()]
    assert ["mean", *means] in lines and means[0] > means[1]
    assert lines[-2][:5] == ["quick", "-", "wide", "3", f"{test['mean_difference']:+.3f}"]
    assert "With 3 patients" in out


def test_compare_names_cases_after_directories(run_cli, directories, tmp_path):
    for directory, name in zip(directories, ("scan", "mask"), strict=True):
        for file in directory.iterdir():
            (tmp_path / "all" / file.name[:2]).mkdir(parents=True, exist_ok=True)
            file.rename(tmp_path / "all" / file.name[:2] / f"{name}.nii.gz")
    result = json.loads(run_cli("compare all all --method quick --folds 2 --json").out)
    assert [row["case"] for row in result["cases"][::2]] == [f"s{i}" for i in range(6)]


def test_compare_continues_after_failing_method(run_cli, directories):
    status, out, err = run_cli(f"{COMPARE} --set wide:scales=-1 --json")
    assert status == 1 and err.count("\n") == 1 and "wide failed" in err
    assert (list(json.loads(out)["methods"]), list(json.loads(out)["failed"])) == (
        ["quick"],
        ["wide"],
    )
    assert run_cli("compare images labels --method quick --set scales=-1").has_error("positive")


@pytest.mark.parametrize(
    ("words", "message", "status"),
    [
        ("--method quick", "twice", 2),
        ("--method nothing", "'nothing'", 1),
        ("--set other:scales=1", "quick, wide", 2),
        ("--set wide:scale=1", "wide: the method has no parameter", 2),
        ("--csv labels/s0.nii.gz --force", "is an input", 1),
    ],
)
def test_compare_rejects_invalid_options(run_cli, directories, words, message, status):
    assert run_cli(f"{COMPARE} {words}").has_error(message, status=status)


def test_method_comparison_interval_matches_scipy_bootstrap():
    first, second = np.random.default_rng(0).random((2, 12, 2))
    (test,) = make_comparison([first, second], [str(i // 2) for i in range(12)]).tests()
    differences = (first - second).reshape(6, 4).mean(axis=1)
    expected = stats.bootstrap([differences], np.mean, method="percentile", rng=0)
    assert (test["low"], test["high"]) == pytest.approx(expected.confidence_interval, abs=0.02)
    assert test["sd"] == pytest.approx(differences.std(ddof=1))


def test_compare_ranks_wrong_labels_first_and_saves_masks(run_cli, cohort, directories):
    scans, labels = cohort
    shifted = np.where(labels[4].array == 500, 0, labels[4].array)
    shifted[np.roll(labels[4].array == 500, 4, axis=1)] = 500
    write_image(scans[4].with_array(shifted), directories[1] / "s4.nii.gz")
    line = "compare images labels --folds 2 --method quick --masks oof --plot p.svg --json"
    result = json.loads(run_cli(line).out)
    worst = result["disagreements"][0]
    assert (worst["case"], worst["label"]) == ("s4", 500)
    saved = metrics.evaluate("labels", "oof/quick")
    assert saved["dice"].ravel().tolist() == [record["dice"] for record in result["cases"]]
    assert "predicted minus true (mm²)" in Path("p.svg").read_text("utf-8")
    Path("p.svg").unlink()
    assert run_cli(line).has_error("--force")


@pytest.mark.filterwarnings("ignore:Not annotated")
def test_compare_segmenters_preserves_overlap_and_unannotated(segmenter, cohort, tmp_path):
    scans, labels = cohort
    structures = []
    for number, mask in enumerate(labels):
        inner = mask.array == 200
        drawn = {1: ndimage.binary_dilation(inner)} | ({2: inner} if number else {})
        names = {1: "margin", 2: "core"}
        structures.append(Segmentation.from_masks(mask, drawn, names, unannotated={2} - {*drawn}))
    scores = compare_segmenters(
        {"m": segmenter}, scans, structures, cv=2, masks_to=tmp_path
    ).scores["m"]
    assert scores["true_volume"][:, 0].tolist() == [mask.sizes()[1] for mask in structures]
    assert np.isnan(scores["dice"]).tolist() == [[False, True]] + [[False, False]] * 5
    with pytest.warns(UserWarning, match="where it is not annotated"):
        assert min(scores.class_means().values()) > 0.85
    assert read_labels(tmp_path / "m/3").overlapping


def test_compare_segmenters_groups_patients_and_duplicates(
    segmenter, cohort, tmp_path, monkeypatch
):
    for number, case in enumerate([0, 1, 2, 3, 4, 0]):
        for kind, images in zip(("scan", "mask"), cohort, strict=True):
            write_image(images[case], tmp_path / f"p{max(number, 1)}/s{number}_{kind}.nii.gz")
    fit_groups = []
    fit = Segmenter.fit
    monkeypatch.setattr(
        Segmenter,
        "fit",
        lambda s, X, y, groups=None: fit(s, X, y, fit_groups.append(groups) or groups),
    )
    patterns = (tmp_path / f"{{patient}}/{{case}}_{kind}.nii.gz" for kind in ("scan", "mask"))
    with pytest.warns(UserWarning, match="duplicates"):
        comparison = compare_segmenters({"m": segmenter}, *patterns)
    assert comparison.groups == ["p1", "p1", "p2", "p3", "p4", "p5"]
    assert len({comparison.folds[i] for i in (0, 1, 5)}) == 1 and max(comparison.folds) == 4
    assert sorted(groups.count(0) for groups in fit_groups if groups) == [3, 3, 3]
