"""Measure boxes, clicks and corrections with a simulated user, beside the brush.

    python benchmarks/bench_prompts.py slices
    python benchmarks/bench_prompts.py latency
    python benchmarks/bench_prompts.py corrections --masks DIR
    python benchmarks/bench_prompts.py draw acdc7 --key-slices --output DIR
    python benchmarks/bench_prompts.py draw synapse --output DIR
    python benchmarks/bench_prompts.py plot

`corrections` reads the masks that `sksegment predict` wrote to DIR/acdc, DIR/glioma and
DIR/synapse. `draw` writes a label directory to train on, whose labels are model-labelled: whole
scans or, with `--key-slices`, a few slices of each. An interrupted `draw` resumes.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import simulated_user as user
from common import RESULTS, list_cases, parse_path, write_header, write_line, write_row
from scipy.constants import golden_ratio

from sksegment import Image, read_image, read_labels, write_image
from sksegment.core import n_threads
from sksegment.labelling import CaseEditor, LabellingSession, PromptSegmenter

SLICE_SETS = ("acdc", "atrium", "glioma", "synapse", "fundus")
SLICES_PER_SET = 20
#: A ring's value, and the value of the structure that it encloses.
RINGS = {"acdc": {2: 3}, "fundus": {1: 2}}
SLICE_INTERACTIONS = 4
CORRECTION_INTERACTIONS, MAX_FAILED_DICE = 5, 0.7
#: No further scan of a set is corrected after this many structures.
MAX_FAILED_COUNT = 10
#: The set, its split, and the total number of interactions.
DRAWING_TASKS = {"acdc7": ("acdc", "train7", 200), "synapse": ("synapse", "train", 600)}


def sample_slices(name, split, rng):
    """Yield a random slice of each structure of random scans, with its labels and value."""
    images, labels = list_cases(name, split)
    count = 0
    for index in np.resize(rng.permutation(len(images)), SLICES_PER_SET):
        scan, y_true = read_image(images[index]).array, read_labels(labels[index]).array
        for value in np.unique(y_true)[1:].tolist():
            if (count := count + 1) > SLICES_PER_SET:
                return
            if y_true.ndim == 2:
                yield scan, y_true, value
            else:
                z = rng.choice(np.flatnonzero((y_true == value).any(axis=(0, 1))))
                yield scan[:, :, z], y_true[:, :, z], value


def prompt_slice(segmenter, array, y_true, rng):
    """Return the masks after a box, and after each further click."""
    box, points, point_labels = user.draw_box(y_true, rng), [], []
    masks = [segmenter.segment_slice(array, box)]
    for _ in range(SLICE_INTERACTIONS - 1):
        point, is_inside = user.select_click(masks[-1], y_true)
        points.append(point)
        point_labels.append(is_inside)
        masks.append(segmenter.segment_slice(array, box, points, point_labels, mask=masks[-1]))
    return np.array(masks)


def paint_slice(array, y_true):
    """Return the scribble classifier's masks after each stroke."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "slice.nii")
        write_image(Image(array, 1.0, channel_axis=-1 if array.ndim == 3 else None), path)
        session = LabellingSession(path, Path(directory, "labels"), structures=["Structure"])
        y_true = y_true.astype(np.uint8)
        masks = [user.draw_stroke(y_true == 1)]
        session.case.paint(masks[0], 1)
        # The second stroke outlines the background around the structure.
        distances = user.compute_depths(np.pad(y_true == 0, 50, constant_values=True))[
            50:-50, 50:-50
        ]
        session.case.paint((distances > 4) & (distances <= 4 + 2 * user.STROKE_RADIUS), 0)
        masks.append(session.preview(use_position=True).mask == 1)
        while len(masks) < SLICE_INTERACTIONS:
            session.case.paint(*user.select_stroke(masks[-1], y_true, 1))
            masks.append(session.preview(use_position=True).mask == 1)
    return masks


def measure_slices(arguments):
    segmenter, rows = PromptSegmenter(), defaultdict(list)
    write_line(
        f"Mean 2D Dice of {SLICES_PER_SET} random slices of each set's {arguments.split} split."
    )
    write_header("Tool", "Set", *range(1, SLICE_INTERACTIONS + 1))
    for name in SLICE_SETS:
        rng, scores = np.random.default_rng(0), defaultdict(list)
        for array, y_true, value in sample_slices(name, arguments.split, rng):
            expected, inner = y_true == value, y_true == RINGS.get(name, {}).get(value, -1)
            masks = prompt_slice(segmenter, array, expected | inner, rng)
            if inner.any():
                masks &= ~prompt_slice(segmenter, array, inner, rng)
            for tool, steps in (("Box and clicks", masks), ("Brush", paint_slice(array, expected))):
                scores[tool].append([user.compute_dice(mask, expected) for mask in steps])
        for tool, tool_scores in scores.items():
            rows[tool].append(np.mean(tool_scores, axis=0))
            write_row(tool, name, *rows[tool][-1])
    for tool, means in rows.items():
        write_row(tool, "mean", *np.mean(means, axis=0))


def measure_call(times, function, *arguments, **options):
    """Call a function, append its wall and CPU time to `times`, and return its result."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments, **options)
    times.append([time.perf_counter(), time.process_time()] - start)
    return result


def write_times(times):
    write_line(f"\nSeconds on {n_threads()} thread(s).")
    write_header("Interaction", "Count", "Wall, median", "CPU, median", "CPU, maximum")
    for title, values in times.items():
        wall, cpu = np.transpose(values)
        write_row(title, len(wall), statistics.median(wall), statistics.median(cpu), cpu.max())


def measure_latency(arguments):
    rng, times = np.random.default_rng(0), defaultdict(list)
    segmenter = PromptSegmenter().load_weights()
    for index, (array, y_true, value) in enumerate(sample_slices("synapse", arguments.split, rng)):
        box, title = user.draw_box(y_true == value, rng), "A box on a new slice"
        if index % 2:
            segmenter.prefetch_slices([array])
            segmenter._prefetch_futures[0].result()
            title = "A box on a prefetched slice, whose crop is new"
        mask = measure_call(times[title], segmenter.segment_slice, array, box)
        measure_call(times["A box whose crop is cached"], segmenter.segment_slice, array, box)
        point, is_inside = user.select_click(mask, y_true == value)
        click = box, [point], [is_inside]
        measure_call(times["A click"], segmenter.segment_slice, array, *click, mask=mask)
    write_times(times)


def correct_case(image_path, predicted, y_true, values, segmenter, use_brush, times):
    """Yield each structure's Dice before its corrections, and after each."""
    rng = np.random.default_rng(0)
    names = [f"Structure {value}" for value in range(1, max(predicted.max(), y_true.max()) + 1)]
    with tempfile.TemporaryDirectory() as directory:
        editor = CaseEditor(
            LabellingSession(image_path, directory, structures=names).case, segmenter
        )
        editor.set_preview(predicted)
        editor.spread_corrections = not use_brush
        for value in values:
            scores = [user.compute_dice(predicted == value, y_true == value)]
            boxed_indices = set()
            for _ in range(CORRECTION_INTERACTIONS):
                if use_brush:
                    editor.paint(*user.select_stroke(editor.get_mask(), y_true, value))
                else:
                    method, *call = user.select_correction(
                        editor.get_mask(), y_true, value, boxed_indices, rng
                    )
                    measure_call(times, method, editor, *call)
                scores.append(user.compute_dice(editor.get_mask() == value, y_true == value))
            yield scores


def measure_corrections(arguments):
    segmenter, times, rows = PromptSegmenter().load_weights(), [], defaultdict(list)
    write_line(f"Mean 3D Dice of the structures under {MAX_FAILED_DICE}, after each interaction.")
    write_header("Tool", "Set", "Structures", *range(CORRECTION_INTERACTIONS + 1))
    for name in ("acdc", "glioma", "synapse"):
        scores = defaultdict(list)
        for image_path, label_path in zip(*list_cases(name, arguments.split), strict=True):
            if len(scores.get("Brush", ())) >= MAX_FAILED_COUNT:
                break
            y_true = read_labels(label_path).array
            predicted = read_labels(arguments.masks / name / image_path.name).array
            values = [
                value
                for value in range(1, max(predicted.max(), y_true.max()) + 1)
                if user.compute_dice(predicted == value, y_true == value) < MAX_FAILED_DICE
            ]
            for tool in ("Box and clicks", "Brush") if values else ():
                case = image_path, predicted, y_true, values
                scores[tool] += correct_case(*case, segmenter, tool == "Brush", times)
        for tool, tool_scores in scores.items():
            rows[tool] += tool_scores
            write_row(tool, name, len(tool_scores), *np.mean(tool_scores, axis=0))
    for tool, scores in rows.items():
        write_row(tool, "mean", len(scores), *np.mean(scores, axis=0))
    write_times({"A correction, with spreading and saving": times})


def draw_labels(arguments):
    name, split, total_count = DRAWING_TASKS[arguments.task]
    images, labels = list_cases(name, split)
    values = range(1, read_labels(labels[0]).array.max() + 1)
    outlines = {value: [value, RINGS.get(name, {}).get(value, value)] for value in values}
    # Rings come first, or a neighbour may take part of their thin wall.
    outlines = {value: outlines[value] for value in RINGS.get(name, {})} | outlines
    # Names that are placeholders keep the reference's values in the trained model's masks.
    names = [f"Label {value}" for value in values]
    session = LabellingSession(images[0].parent, arguments.output, structures=names)
    rows = []
    write_line("The Dice of the drawn labels, which are model-labelled, in the labelled voxels.")
    write_header("Case", "Interactions", "Labelled fraction", *names)
    for index, (case, label_path) in enumerate(zip(session.cases, labels, strict=True)):
        y_true = read_labels(label_path, session.open(case).image).array
        # The scans share the interactions evenly, and each has its own seed.
        budget = (total_count + index) // len(labels)
        task = session.editor, y_true, outlines, budget, np.random.default_rng(index)
        if case not in session.labelled:
            if session.editor.has_marks:
                raise SystemExit(f"Remove {arguments.output}/.unaccepted/{case} to redraw {case}.")
            if arguments.key_slices:
                count = user.draw_slices(*task, offset=index / golden_ratio % 1)
            else:
                count = user.draw_structures(*task)
            assert count <= budget
        drawn = session.case.labels.values
        is_known = drawn != session.case.labels.unknown
        scores = [user.compute_dice(drawn == v, (y_true == v) & is_known) for v in values]
        rows.append([budget, is_known.mean(), *scores])
        write_row(case, *rows[-1])
    write_row("mean", *np.mean(rows, axis=0))


def plot_results(arguments):
    """Plot the mean rows of the results files."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
    panels = (
        ("slices", "Drawing one slice", 1, 1),
        ("corrections", "Correcting a failed structure", 2, 0),
    )
    for ax, (subject, title, skipped_cells, first_count) in zip(axes, panels, strict=True):
        for line in (RESULTS / f"prompts-{subject}.md").read_text("utf-8").splitlines():
            tool, *cells = line.strip("| ").split(" | ")
            if cells[:1] == ["mean"]:
                scores = list(map(float, cells[skipped_cells:]))
                ax.plot(np.arange(len(scores)) + first_count, scores, "o-", label=tool)
        ax.set(title=title, xlabel="Interactions", ylim=(0, 1))
        ax.locator_params(axis="x", integer=True)
        ax.grid(alpha=0.3)
    axes[0].set_ylabel("Mean Dice")
    axes[0].legend(loc="lower right")
    figure.savefig(RESULTS / "prompts.png", dpi=100)


def main():
    commands = {
        "slices": measure_slices,
        "latency": measure_latency,
        "corrections": measure_corrections,
        "draw": draw_labels,
        "plot": plot_results,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("task", nargs="?", choices=DRAWING_TASKS, default="acdc7")
    parser.add_argument("--split", default="test")
    parser.add_argument("--masks", type=parse_path)
    parser.add_argument("--key-slices", action="store_true")
    parser.add_argument("--output", type=parse_path)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
