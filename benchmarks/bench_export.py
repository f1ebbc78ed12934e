"""Dice between `predict` and the ONNX example, on the first test scans of each model's data set.

A model file is named after its data set, optionally followed by digits or by "-" and a variant.
"""

import argparse
import re
import runpy
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from common import list_cases, parse_path, write_header, write_row

from sksegment import load_model, read_image
from sksegment.export import export_onnx
from sksegment.metrics import dice

EXAMPLE = str(Path(__file__).parents[1] / "examples" / "predict_onnx.py")


def run_example(model_path, scan_path, directory):
    """Return the example's mask. A scan of another format is converted to NIfTI first."""
    if ".nii" not in scan_path.suffixes:
        values = read_image(scan_path).array.astype(np.float32)
        scan_path = directory / "scan.nii"
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), scan_path)
    arguments = sys.argv
    sys.argv = [EXAMPLE, str(model_path), str(scan_path), str(directory / "mask.nii")]
    runpy.run_path(EXAMPLE)
    sys.argv = arguments
    return np.asarray(nibabel.load(directory / "mask.nii", mmap=False).dataobj)


def compare_masks(path, scan_count, directory):
    model = load_model(path)
    try:
        export_onnx(model, directory / "model.onnx")
    except ValueError as error:
        write_row(path.stem, "", 0, "", str(error).partition(",")[0])
        return
    scans = list_cases(re.match(r"[a-z]+", path.stem)[0], "test")[0][:scan_count]
    scores = []
    for scan in scans:
        actual = run_example(directory / "model.onnx", scan, directory)
        expected = model.segment(scan, check_input=False, quality=False).mask.array
        labels = np.union1d(actual, expected)[1:]
        scores += [dice(expected == label, actual == label) for label in labels]
    network = f"{len(model.strides_[0])}D, {model.preprocessor_.normalization_[0]}"
    write_row(path.stem, network, len(scans), f"{np.mean(scores):.4f}", f"{min(scores):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=parse_path, required=True, help="A directory of models.")
    parser.add_argument("--scans", type=int, default=5, help="The scans for each model.")
    arguments = parser.parse_args()
    write_header("Model", "Network", "Scans", "Mean Dice", "Lowest Dice of a structure")
    with tempfile.TemporaryDirectory() as directory:
        for path in sorted(arguments.models.glob("*.model")):
            compare_masks(path, arguments.scans, Path(directory))


if __name__ == "__main__":
    main()
