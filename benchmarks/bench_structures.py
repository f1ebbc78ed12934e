"""Measure what overlapping and unannotated structures cost the default.

Usage: python benchmarks/bench_structures.py [overlap] [partial] [regions] [--seed N] [--help]

overlap   head and neck as DICOM, with and without a body outline and a margin around the cord
partial   head and neck with 40% of each case's organs not annotated
regions   the hippocampus as the whole and its anterior part, against the label map
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from common import list_cases, measure_cpu_time, write_header, write_line, write_row
from scipy import ndimage

from sksegment import make_segmenter, read_image, read_labels
from sksegment.core import Segmentation
from sksegment.io import write_labels
from sksegment.postprocessing import LargestComponent

ORGANS = {1: "Brainstem", 2: "SpinalCord", 3: "Parotid_L", 4: "Parotid_R", 5: "Mandible"}
CORD, BODY, MARGIN = 2, 6, 7
NAMES = ORGANS | {BODY: "BODY", MARGIN: "SpinalCord_PRV"}
MARGIN_MM = 5
#: These scans have air at 0 and water at 1000.
SKIN_THRESHOLD = 500
UNANNOTATED_FRACTION = 0.4


def read_split(name, split, options):
    images, labels = (paths[: options.scans] for paths in list_cases(name, split))
    return [read_image(path) for path in images], [read_labels(path) for path in labels]


def fit_segmenter(images, labels, options, **params):
    params |= {"effort": options.effort} if options.method == "auto" else {}
    params |= {"random_state": options.seed}
    return measure_cpu_time(lambda: make_segmenter(options.method, **params).fit(images, labels))


def compute_dice(y_true, masks, value):
    """Average over the cases in which the structure is annotated."""
    pairs = [
        (reference.mask(value), mask.mask(value))
        for reference, mask in zip(y_true, masks, strict=True)
    ]
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs if a.any()]))


def save_series(scan, directory):
    """Write a scan as CT slices, whose rows run along its first axis."""
    directory.mkdir(parents=True)
    to_patient = np.diag([-1, -1, 1]) @ scan.affine[:3]
    directions = to_patient[:, :3] / scan.spacing
    kinds = ("StudyInstance", "SeriesInstance", "FrameOfReference")
    uids = {f"{kind}UID": pydicom.uid.generate_uid() for kind in kinds}
    for index, pixels in enumerate(scan.array.T):
        dataset = pydicom.Dataset()
        dataset.update(uids | {"Modality": "CT", "PatientID": directory.name})
        dataset.SOPClassUID = pydicom.uid.CTImageStorage
        dataset.ImagePositionPatient = (to_patient @ [0, 0, index, 1]).round(5).tolist()
        dataset.ImageOrientationPatient = directions.T[:2].ravel().round(8).tolist()
        dataset.PixelSpacing = np.round(scan.spacing[1::-1], 6).tolist()
        dataset.RescaleSlope = 1
        dataset.RescaleIntercept = -1000
        dataset.set_pixel_data(np.ascontiguousarray(pixels, np.int16), "MONOCHROME2", 16)
        dataset.save_as(directory / f"{index}.dcm", enforce_file_format=True)


def with_outlines(scan, organs):
    """Add a body outline and a margin, made from the scan and the cord."""
    tissue = LargestComponent().clean(scan.with_array(np.uint8(scan.array > SKIN_THRESHOLD))).array
    masks = {value: organs.mask(value) for value in organs.values}
    masks[BODY] = ndimage.binary_fill_holes(tissue, axes=(0, 1)) | (organs.array > 0)
    if CORD in masks:
        masks[MARGIN] = ndimage.distance_transform_edt(~masks[CORD], scan.spacing) <= MARGIN_MM
    return Segmentation.from_masks(scan, masks)


def as_dicom(scans, labels, directory):
    """Write each case's series and structure set to a directory; return the directories."""
    directories = [directory / str(case) for case in range(len(scans))]
    for scan, mask, patient in zip(scans, labels, directories, strict=True):
        save_series(scan, patient)
        series = read_image(patient)
        path = directory / "labels.seg.nrrd"
        write_labels(mask.replace(structures={value: NAMES[value] for value in mask.values}), path)
        write_labels(read_labels(path, series), patient / "structures.dcm", format="rtstruct")
    return directories


def measure_overlap(options):
    values = {name: value for value, name in NAMES.items()}
    with TemporaryDirectory() as directory:
        patients = {}
        for split in ("train", "test"):
            scans, organs = read_split("headneck", split, options)
            outlined = list(map(with_outlines, scans, organs))
            patients[split] = as_dicom(scans, outlined, Path(directory, split))
        train, test = patients["train"], patients["test"]
        y_true = [read_labels(case, read_image(case), structures=values) for case in test]
        organ_values = {name: value for value, name in ORGANS.items()}
        organ_model, organ_seconds = fit_segmenter(train, train, options, structures=organ_values)
        layered, seconds = fit_segmenter(train, train, options, structures=values)
        organ_masks, masks = organ_model.predict(test), layered.predict(test)
    write_header("Structure", "Dice, organs alone", "Dice, with the outlines")
    for value, name in NAMES.items():
        write_row(
            name,
            compute_dice(y_true, organ_masks, value) if value in ORGANS else "",
            compute_dice(y_true, masks, value),
        )
    inside = sum(mask.overlaps().get((CORD, MARGIN), 0) for mask in masks)
    write_line(
        f"\nCord inside its margin: {inside / max(1, sum(m.sizes()[CORD] for m in masks)):.2%}"
    )
    write_line(
        f"Training: {organ_seconds:.0f} and {seconds:.0f} CPU s, {seconds / organ_seconds:.2f}x"
    )


def measure_partial(options):
    scans, labels = read_split("headneck", "train", options)
    test_scans, y_true = read_split("headneck", "test", options)
    rng, partial_labels = np.random.default_rng(0), []
    for mask in labels:
        dropped = rng.choice(
            mask.values, round(UNANNOTATED_FRACTION * len(mask.values)), replace=False
        ).tolist()
        partial_labels.append(mask.renumber(dict.fromkeys(dropped, 0)))
    write_header("Labels", *ORGANS.values(), "Mean", "CPU seconds")
    for title, training_labels in {"full": labels, "40% not annotated": partial_labels}.items():
        model, seconds = fit_segmenter(
            scans, training_labels, options, missing_labels="unannotated"
        )
        masks = model.predict(test_scans)
        scores = [compute_dice(y_true, masks, value) for value in ORGANS]
        write_row(title, *scores, float(np.mean(scores)), seconds)


def as_regions(mask):
    masks = {1: mask.array > 0, 2: mask.array == 1}
    return Segmentation.from_masks(mask, masks, {1: "whole", 2: "anterior"})


def measure_regions(options):
    scans, labels = read_split("hippocampus", "train", options)
    test_scans, test_labels = read_split("hippocampus", "test", options)
    y_true = list(map(as_regions, test_labels))
    write_header("Labels", "Whole", "Anterior", "CPU seconds")
    model, seconds = fit_segmenter(scans, labels, options)
    masks = list(map(as_regions, model.predict(test_scans)))
    write_row("label map", compute_dice(y_true, masks, 1), compute_dice(y_true, masks, 2), seconds)
    model, seconds = fit_segmenter(scans, list(map(as_regions, labels)), options)
    masks = model.predict(test_scans)
    write_row(
        "whole and anterior",
        compute_dice(y_true, masks, 1),
        compute_dice(y_true, masks, 2),
        seconds,
    )


if __name__ == "__main__":
    sections = {"overlap": measure_overlap, "partial": measure_partial, "regions": measure_regions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--method", default="auto")
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scans", type=int, help="the maximum number of scans of each split")
    arguments = parser.parse_args()
    for section in arguments.sections:
        sections[section](arguments)
