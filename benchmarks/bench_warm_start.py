"""Compare fine-tuning with training from scratch, after two more patients are labelled.

Usage: python benchmarks/bench_warm_start.py MODELS

MODELS is the directory in which bench_auto.py saved the model of acdc3.
"""

import sys

from common import list_cases, measure_cpu_time, parse_path, write_header, write_row

from sksegment import load_model, make_segmenter

if __name__ == "__main__":
    three, seven = (
        {scan.name for scan in list_cases("acdc", split)[0]} for split in ("train3", "train7")
    )
    names = three | set(sorted(seven - three)[:4])
    cases = [
        case for case in zip(*list_cases("acdc", "train7"), strict=True) if case[0].name in names
    ]
    scans, labels = map(list, zip(*cases, strict=True))
    patients = [scan.name[:10] for scan in scans]
    previous_model = load_model(parse_path(sys.argv[1]) / "acdc3.model")
    write_header("Model", "Dice", "Training, CPU s")
    write_row("3 patients", previous_model.score(*list_cases("acdc", "test")), "")
    models = {
        "5, fine-tuned": previous_model.set_params(warm_start=True),
        "5, from scratch": make_segmenter(),
    }
    for title, model in models.items():
        _, seconds = measure_cpu_time(lambda model=model: model.fit(scans, labels, patients))
        write_row(title, model.score(*list_cases("acdc", "test")), seconds)
