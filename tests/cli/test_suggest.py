import numpy as np
import pytest

from sksegment import read_labels, write_image


@pytest.fixture
def unlabelled_scans(blobs, cases, tmp_path):
    """Add the scans d, e and f, without labels; e is noisy."""
    images, _ = blobs(n=3, values=(200, 500), seed=1)
    noise = np.random.default_rng(0).normal(0, 60, images[1].shape)
    images[1] = images[1].with_array(images[1].array + noise)
    for name, image in zip("def", images, strict=True):
        write_image(image, tmp_path / "images" / f"{name}.nii.gz")
    return dict(zip("def", images, strict=True))


def parse_case_names(outcome):
    assert outcome.status == 0, outcome.err
    return [line[0] for line in outcome.out.splitlines() if len(line.split()[0]) == 1]


def test_suggest_ranks_uncertain_scan_first_and_writes_masks(
    run_cli, model, unlabelled_scans, tmp_path
):
    names = parse_case_names(run_cli("suggest m images -n 2 --labels labels -o drafts"))
    assert names[0] == "e" and names[1] in "df"
    assert sorted(file.name[0] for file in tmp_path.glob("drafts/*.nii.gz")) == sorted(names)
    expected = model.predict([unlabelled_scans["e"]], check_input=False)[0].array
    np.testing.assert_array_equal(read_labels("drafts/e.nii.gz").array, expected)
    again = run_cli("suggest m images -n 2 --labels labels -o drafts")
    assert again.has_error("--force")


def test_suggest_skips_training_scans(run_cli, model, unlabelled_scans):
    assert sorted(parse_case_names(run_cli("suggest m images -n 9"))) == ["d", "e", "f"]


def test_suggest_without_model_selects_each_patient(run_cli, unlabelled_scans, tmp_path):
    (tmp_path / "p.csv").write_text("case,patient\na,1\nb,1\nc,1\nd,1\ne,1\nf,2\n")
    assert "f" in parse_case_names(run_cli("suggest images -n 2 --groups p.csv"))


def test_suggest_with_all_scans_labelled(run_cli, model):
    assert run_cli("suggest m images --labels labels").out == "Every scan has labels.\n"


@pytest.mark.parametrize(
    "line, words",
    [
        ("suggest images -o drafts", "need a model"),
        ("suggest m images labels", "one directory"),
        ("suggest m images --labels labels -o labels", "read as labels"),
    ],
)
def test_suggest_rejects_invalid_usage(run_cli, model, line, words):
    assert run_cli(line).has_error(words, status=2)
