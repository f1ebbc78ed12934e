"""Directory layouts as users keep them."""

import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from sksegment import Image, load_model, read_labels, write_image
from sksegment.batch import predict_files


def list_names(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


def run_workflow(run_cli, images="images", labels="labels", options=""):
    """Train, predict and evaluate, and return the scores."""
    for line in (
        f"train {images} {labels} -o m --method quick {options}",
        f"predict m {images} -o masks",
        f"evaluate masks {labels} --json {options}",
    ):
        outcome = run_cli(line)
        assert (outcome.status, outcome.err) == (0, "")
    report = json.loads(outcome.out)
    assert report["mean"]["dice"] > 0.8
    return report


def test_commands_skip_junk_files_and_preserve_names(run_cli, cases):
    Path("images/dataset.json").write_text("junk")
    for directory in ("images", "labels"):
        for junk in ("._a.nii.gz", ".DS_Store", "Thumbs.db"):
            Path(directory, junk).write_text("junk")
        Path(directory, "a.nii.gz").rename(Path(directory, "Kniescheibe ü 1.2.NII.GZ"))
    run_workflow(run_cli)
    assert list_names("masks") == ["Kniescheibe ü 1.2.nii.gz", "b.nii.gz", "c.nii.gz"]


def test_commands_join_nnunet_channels(run_cli, blobs):
    for number, (image, mask) in enumerate(zip(*blobs(n=3), strict=True)):
        noise = np.random.default_rng(number).random(image.shape)
        write_image(image.with_array(noise), f"imagesTr/case_{number}_0000.nii.gz")
        write_image(image, f"imagesTr/case_{number}_0001.nii.gz")
        write_image(mask, f"labelsTr/case_{number}.nii.gz")
    Path("dataset.json").write_text('{"labels": {"background": 0, "ball": 1}}')
    assert run_workflow(run_cli, "imagesTr", "labelsTr")["classes"][0]["name"] == "ball"
    assert list_names("masks") == list_names("labelsTr")
    assert load_model("m").label_names_[1] == "ball"


def test_commands_pair_by_name(run_cli, blobs):
    images, labels = blobs(n=3)
    for number, (image, mask) in zip((1, 2, 10), zip(images, labels, strict=True), strict=True):
        moved = [np.roll(item.array, number, axis=0) for item in (image, mask)]
        write_image(image.with_array(moved[0]), f"images/image_{number}.nii")
        write_image(mask.with_array(moved[1]), f"labels/label_{number:02}.nii")
    run_workflow(run_cli)


def test_commands_accept_images_and_masks_in_one_directory(run_cli, blobs):
    Path("all").mkdir()
    for name, image, mask in zip("abc", *blobs(n=3, shape=(40, 44)), strict=True):
        PIL.Image.fromarray(image.array.astype(np.uint8)).save(f"all/{name}.png")
        PIL.Image.fromarray(mask.array.astype(np.uint8) * 255).save(f"all/{name}_mask.png")
    assert run_cli("train all all -o m --method quick").status == 0
    assert run_cli("predict m all -o masks").status == 0
    assert list_names("masks") == ["a.png", "b.png", "c.png"]
    assert np.unique(read_labels("masks/a.png").array).tolist() == [0, 255]
    assert json.loads(run_cli("evaluate masks all --json").out)["mean"]["dice"] > 0.8


def test_commands_require_threshold_for_jpeg_masks(run_cli, blobs):
    Path("images").mkdir(), Path("labels").mkdir()
    for name, image, mask in zip("abc", *blobs(n=3, shape=(40, 44)), strict=True):
        PIL.Image.fromarray(image.array.astype(np.uint8)).save(f"images/{name}.jpg")
        PIL.Image.fromarray(mask.array.astype(np.uint8) * 255).save(f"labels/{name}.jpg")
    assert run_cli("train images labels -o m --method quick").has_error(
        "a.jpg", "--label-threshold"
    )
    run_workflow(run_cli, options="--label-threshold 128")
    assert list_names("masks") == ["a.png", "b.png", "c.png"]
    assert run_cli("evaluate masks labels").has_error("a.jpg", "--label-threshold")


@pytest.mark.parametrize("command", ["train images labels -o m", "evaluate images labels"])
def test_commands_list_missing_and_ambiguous_matches(run_cli, cases, command):
    Path("labels/a.nii.gz").unlink()
    write_image(cases[1][1], "labels/b.nii")
    assert run_cli(command).has_error("a.nii.gz has no partner", "b.nii.gz", "match the same case")


def test_predict_continues_after_damaged_scan(run_cli, model, blobs):
    Path("images/a.nii.gz").write_bytes(Path("images/a.nii.gz").read_bytes()[:500])
    write_image(blobs(n=1, shape=(20, 20))[0][0], "images/bb.nii")
    status, out, err = run_cli("predict m images -o masks")
    assert status == 1
    assert list_names("masks") == ["b.nii.gz", "c.nii.gz"]
    first, second = err.splitlines()
    assert "a.nii.gz" in first and "bb.nii" in second
    assert "2 scans failed: a, bb" in out
    written, failed = predict_files(model, "images", "again")
    assert (list(written), list(failed)) == (["b", "c"], ["a", "bb"])
    assert written["b"].read_bytes() == Path("masks/b.nii.gz").read_bytes()


def test_predict_single_file_with_format(run_cli, model):
    assert run_cli("predict m images/b.nii.gz -o masks --format npy").status == 0
    assert list_names("masks") == ["b.npy"]
    assert run_cli("evaluate masks/b.npy labels/b.nii.gz").status == 0
    assert run_cli("predict m images -o out --format rtstruct").has_error("not DICOM")
    assert run_cli("predict m images -o out --format xyz").has_error("'xyz'", "nifti")
    assert run_cli("predict m images/b.nii.gz -o mask.nii.gz").has_error("pass an output directory")


def test_commands_name_both_files_of_grid_mismatch(run_cli, cases, blobs):
    shutil.copytree("labels", "masks")
    write_image(blobs(n=1, spacing=1.3)[1][0], "labels/b.nii.gz")
    assert run_cli("train images labels -o m --method quick").has_error(
        "images/b.nii", "labels/b.nii"
    )
    assert run_cli("evaluate masks labels").has_error("masks/b.nii", "labels/b.nii")


@pytest.mark.parametrize(
    ("scans", "mask", "labels"),
    [
        ("d/B_#/B_#_t1.nii d/B_#/B_#_t2.nii", "d/B_#/B_#_seg.nii", "d"),
        ("d/sub-#/anat/sub-#_T2w.nii", "d/derivatives/sub-#/sub-#_T2w_dseg.nii", "d/derivatives"),
        ("d/p1/p1_frame#.nii", "d/p1/p1_frame#_gt.nii", "d"),
        ("d/2#_training.nii", "y/2#_manual1.nii", "y"),
        ("d/s#/z@.tif", "y/s#/z@.tif", "y"),
    ],
)
def test_commands_accept_published_layouts(run_cli, blobs, scans, mask, labels):
    for number, (image, reference) in enumerate(zip(*blobs(n=3), strict=True)):
        for name, values in [*((scan, image) for scan in scans.split()), (mask, reference)]:
            path = name.replace("#", str(number))
            planes = map(Image, values.array) if "@" in path else [values]
            for z, plane in enumerate(planes):
                write_image(plane, path.replace("@", str(z)))
    assert run_workflow(run_cli, "d", labels)["n_cases"] == 3
    assert "3 cases" in run_cli(f"report d masks {labels} --pictures 0").out


def test_predict_segments_or_reports_every_file(run_cli, blobs):
    images, labels = blobs(n=3, shape=(40, 44))
    rasters = [PIL.Image.fromarray(image.array.astype(np.uint8)) for image in images]
    Path("new").mkdir()
    for raster, name in zip(rasters, ("1.png", "2.bmp", "3.BMP"), strict=True):
        raster.save(Path("new", name))
    Path("new/4.czi").touch()
    for number, mask in enumerate(labels, start=1):
        write_image(Image(mask.array), f"labels/{number}.png")
    assert run_cli("train new labels -o m --method quick").status == 0
    status, _, err = run_cli("predict m new -o masks")
    assert (status, err) == (0, "warning: Left out new/4.czi: in no known format.\n")
    assert [name[0] for name in list_names("masks")] == ["1", "2", "3"]
