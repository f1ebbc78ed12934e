"""Time the pairing of 10,000 cases in several layouts. The files are empty, so none is read.

python benchmarks/bench_listing.py
"""

import tempfile
from pathlib import Path

from common import measure_cpu_time, write_header, write_line, write_row

from sksegment.io import find_layout

N_CASES = 10_000
CHANNELS = ("t1", "t1ce", "t2", "flair")
#: Each layout's files, and its two arguments.
LAYOUTS = {
    "two flat directories": (["x/c#.nii.gz", "y/c#.nii.gz"], "x", "y"),
    "different suffixes": (["x/#_training.tif", "y/#_manual1.png"], "x", "y"),
    "nnU-Net, 2 channels": (["x/c#_0000.nii.gz", "x/c#_0001.nii.gz", "y/c#.nii.gz"], "x", "y"),
    "a directory for each case": (["x/c#/imaging.nii.gz", "x/c#/segmentation.nii.gz"], "x", "x"),
    "BIDS": (["x/sub-#/anat/sub-#_T2w.nii", "y/sub-#/anat/sub-#_T2w_dseg.nii"], "x", "y"),
    "2 structures": (["x/s#/ct.nii", "x/s#/masks/liver.nii", "x/s#/masks/spleen.nii"], "x", "x"),
    "BraTS, 4 channels": ([f"x/b#/b#_{name}.nii.gz" for name in (*CHANNELS, "seg")], "x", "x"),
    "BraTS, by patterns": (
        [f"x/b#/b#_{name}.nii.gz" for name in (*CHANNELS, "seg")],
        "x/{case}/{case}_{channel}.nii.gz",
        "x/{case}/{case}_seg.nii.gz",
    ),
}


def create_files(root: Path, names: list[str]) -> None:
    files = [root / name.replace("#", f"{n:05}") for n in range(N_CASES) for name in names]
    for directory in {file.parent for file in files}:
        directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        file.touch(exist_ok=False)


def main() -> None:
    write_header("layout", "files", "CPU seconds")
    for title, (names, images, labels) in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as directory:
            create_files(Path(directory), names)
            arguments = Path(directory, images), Path(directory, labels)
            layout, seconds = measure_cpu_time(
                lambda arguments=arguments: find_layout(*arguments), 2
            )
        assert len(layout.cases) == N_CASES
        write_row(title, f"{len(names) * N_CASES:,}", f"{seconds:.2f}")
    write_line("Process time of `find_layout`, the better of two runs.")


if __name__ == "__main__":
    main()
