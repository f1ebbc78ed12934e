import shutil


def test_check_and_train_print_same_issues(run_cli, cases):
    outcome = run_cli("check images labels --name 200=Liver")
    assert outcome.status == 0 and "No problems found" in outcome.out
    assert "'images/{case}.nii.gz'" in outcome.out and "200 Liver" in outcome.out
    for directory in ("images", "labels"):
        shutil.copy(f"{directory}/a.nii.gz", f"{directory}/d.nii.gz")
    for line in ("check images", "train images labels -o m --method quick"):
        assert "a, d: duplicate scans" in run_cli(line).out


def test_check_rejects_damaged_labels(run_cli, cases, tmp_path):
    (tmp_path / "labels/b.nii.gz").write_bytes(b"damaged")
    assert run_cli("check images labels").has_error("b.nii.gz")
