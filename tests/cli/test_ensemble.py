import numpy as np

from sksegment import load_model, read_labels


def test_train_ensemble_predicts_and_describes_members(run_cli, cases):
    result = run_cli("train images labels -o m --method quick --ensemble 2 --seed 4 --set tol=0.01")
    assert result.status == 0
    model = load_model("m")
    assert [member.random_state for member in model.estimators_] == [4, 5]
    assert [member.estimator_[-1].tol for member in model.estimators_] == [0.01, 0.01]
    assert "member2" in run_cli("info m").out
    assert run_cli("predict m images -o masks --csv table.csv").status == 0
    (expected,) = model.predict(["images/a.nii.gz"])
    np.testing.assert_array_equal(read_labels("masks/a.nii.gz").array, expected.array)


def test_train_from_ensemble_applies_settings_to_every_member(run_cli, cases):
    options = "--set features__scales=1 --set n_epochs=1"
    assert (
        run_cli(f"train images labels -o m --method perceptron --ensemble 2 {options}").status == 0
    )
    options = "--set n_epochs=2 --set weights=1,3"
    assert run_cli(f"train images labels -o tuned --from m {options}").status == 0
    model = load_model("tuned")
    assert [member.estimator_[-1].n_epochs for member in model.estimators_] == [2, 2]
    assert model.weights_.tolist() == [0.25, 0.75]
    result = run_cli("train images labels -o other --from m --ensemble 2")
    assert result.has_error("--from or --ensemble", status=2)


def test_train_cascade_stages_by_name(run_cli, cases):
    options = "--set screener=logistic --set final_estimator=perceptron --set n_epochs=2"
    assert (
        run_cli(f"train images labels -o m --method cascade {options} --set max_rows=3000").status
        == 0
    )
    cascade = load_model("m").estimator_
    assert type(cascade.screener_[-1]).__name__ == "LogisticRegression"
    assert cascade.final_estimator.n_epochs == 2
