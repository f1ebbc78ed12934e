"""What the page holds, read back with an HTML parser."""

import base64
import io
import os
import re
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sksegment import Image, metrics, read_labels, write_image
from sksegment.cli import main
from sksegment.core import Segmentation
from sksegment.io import find_layout
from sksegment.report import write_report
from sksegment.report._charts import make_chart

BOX = np.zeros((20, 16, 6), dtype=np.uint8)
BOX[4:14, 4:12, 2:4] = 1
SCAN = Image(np.random.default_rng(0).random(BOX.shape) + BOX, (1, 2, 5))


class Page(HTMLParser):
    """A tree of the page; a tag that is closed out of turn fails."""

    def __init__(self, path="report.html"):
        super().__init__()
        self.builder, self.open = TreeBuilder(), []
        self.source = Path(path).read_text("utf-8")
        self.feed(self.source)
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        self.open.append(tag)
        if tag in ("meta", "link", "img", "input"):
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        if self.open:
            self.builder.data(data)

    def get_table(self, section):
        rows = self.root.iterfind(f".//*[@id='{section}']//tr")
        return [[" ".join("".join(cell.itertext()).split()) for cell in row] for row in rows]

    @property
    def drawn(self):
        return [article.find("h3/bdi").text for article in self.root.iter("article")]

    @property
    def grayscale_images(self):
        files = (base64.b64decode(i.get("src").partition(",")[2]) for i in self.root.iter("img"))
        return [np.asarray(PIL.Image.open(io.BytesIO(file)).convert("L")) for file in files]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def directories():
    """The cases a, b and c, whose predictions are off by 1, 5 and 3 of the box's 10 voxels."""
    for name, shift in zip("abc", (1, 5, 3), strict=True):
        write_image(SCAN, f"images/{name}.nii.gz")
        write_image(SCAN.with_array(BOX), f"labels/{name}_mask.nii.gz")
        write_image(SCAN.with_array(np.roll(BOX, shift, axis=0)), f"masks/{name}.nrrd")
    return "images", "masks", "labels"


def test_write_report_scores_and_case_order(directories):
    scores = write_report("report.html", *directories)
    page = Page()
    assert page.get_table("cases")[1:] == [["b", "0.500"], ["c", "0.700"], ["a", "0.900"]]
    assert page.drawn == ["b", "c", "a"]
    summary = dict(zip(*page.get_table("summary"), strict=True))
    assert (summary["Dice"], summary["HD95 mm"]) == ("0.700", "3.00")
    assert page.get_table("case-1")[1] == ["1", "0.500", "5.00", "1.60", "1.60"]
    assert scores.to_dict() == metrics.evaluate("labels", "masks").to_dict()
    chart = page.root.find(".//*[@class='chart']")
    ticks = {tick.text: tick.get("x") for tick in chart.iter("text")}
    assert (ticks["0.5"], ticks["1"]) == ("0.0%", "100.0%")
    dots = chart.iter("circle")
    assert {dot[0].text: dot.get("cx") for dot in dots} == {
        "a: 0.9": "80.0%",
        "b: 0.5": "0.0%",
        "c: 0.7": "40.0%",
    }


def test_write_report_takes_reference_labels_from_layout(directories):
    write_report("expected.html", *directories)
    write_report("report.html", find_layout("images", "labels"), "masks")
    assert Page().source == Page("expected.html").source
    Path("masks/b.nrrd").unlink()
    with pytest.raises(ValueError, match="'b': reference labels, but no prediction"):
        write_report("report.html", find_layout("images", "labels"), "masks")


def test_write_report_is_self_contained(directories, tmp_path):
    write_report("report.html", *(tmp_path / directory for directory in directories), n_pictures=1)
    page = Page()
    ids = [element.get("id") for element in page.root.iterfind(".//*[@id]")]
    links = {e.get(key) for e in page.root.iter() for key in ("src", "href") if e.get(key)}
    assert len(ids) == len(set(ids))
    assert {link for link in links if not link.startswith("data:")} <= {f"#{i}" for i in [*ids, ""]}
    assert not re.search(r"<script|url\(|@import|://", page.source)
    assert tmp_path.name not in page.source
    assert page.drawn == ["b"] and len(page.get_table("cases")) == 4


def test_write_report_draws_thick_slices_to_scale():
    write_report("report.html", [SCAN], [BOX], [BOX])
    figures = Page().root.findall(".//*[@class='planes']/figure")
    fractions = [float(re.search(r"--fraction: ([\d.]+)", f.get("style"))[1]) for f in figures]
    ratios = [float(f[0].get("style").split()[-1]) for f in figures]
    np.testing.assert_allclose(fractions, np.divide([20, 20, 32], 72))
    np.testing.assert_allclose(ratios, [20 / 32, 20 / 30, 32 / 30])


@given(arrays(np.uint8, (5, 7), elements=st.sampled_from([0, 0, 3, 200])))
def test_write_report_fills_match_prediction(mask):
    mask[0, 0] = 0
    write_report("report.html", [mask], [mask])
    painted = np.zeros_like(mask)
    for path in Page().root.iterfind(".//*[@class='fills']/path"):
        for start, row, stop in re.findall(r"M(\d+) (\d+)H(\d+)", path.get("d")):
            painted[int(row), int(start) : int(stop)] += int(path[0].text)
    np.testing.assert_array_equal(painted, mask)


def test_write_report_applies_channel_and_window():
    array = np.random.default_rng(0).integers(0, 256, (9, 12, 2)).astype(float)
    array[0, 0] = np.nan
    options = {"channel_axis": -1, "channel": 1, "window": (0, 255)}
    write_report("report.html", [array], [np.eye(9, 12)], **options)
    np.testing.assert_array_equal(Page().grayscale_images, [np.nan_to_num(array[..., 1])])
    assert "Median px" in Page().get_table("summary")[0]


def test_write_report_escapes_names():
    name = '"><img src=x onerror=alert(1)>{{ 7 * 7 }}$x^2$&amp;肝'
    scan = Image(SCAN.array, name=f"{name}.nii")
    mask = scan.with_array(BOX, {1: f"</style>{name}"})
    write_report("report.html", [scan], [mask], [mask], title=f"</title>{name}")
    page = Page()
    assert page.get_table("cases") == [["Case", f"1 </style>{name}"], [name, "1.000"]]
    assert page.root.find(".//h1").text == page.root.find("head/title").text == f"</title>{name}"
    assert len(page.grayscale_images) == 3 and not page.root.findall(".//*[@onerror]")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_write_report_accepts_non_unicode_file_name():
    write_image(SCAN, path := os.fsdecode(b"caf\xe9.nii"))
    write_report("report.html", [path], [BOX])
    assert Page().drawn == ["caf\\udce9"]


def test_write_report_marks_missed_spurious_and_ignored():
    empty, unknown = np.zeros_like(BOX), np.where(BOX, 255, 0)
    references, masks = [empty, BOX, BOX, empty, unknown], [empty, BOX, empty, BOX, BOX]
    write_report("report.html", [SCAN] * 5, masks, references, ignore_label=255)
    page = Page()
    rows = [["2", "0.000"], ["3", "0.000"], ["1", "1.000"], ["0", "n/a"], ["4", "n/a"]]
    assert page.get_table("cases")[1:] == rows
    assert page.get_table("summary")[1][-2:] == ["1", "1"]
    assert [page.get_table(f"case-{n}")[1][0] for n in (2, 3)] == ["1 missed", "1 spurious"]


@pytest.mark.parametrize("y_true", [None, [0 * BOX]])
def test_write_report_accepts_only_empty_masks(y_true):
    write_report("report.html", [0 * BOX], [0 * BOX], y_true)
    assert "nothing to score" in Page().source and len(Page().grayscale_images) == 3


def test_write_report_without_reference_orders_by_volume():
    small = BOX * (np.arange(20) < 9)[:, None, None]
    scores = write_report("report.html", [SCAN] * 5, [BOX, small, BOX, 0 * BOX, BOX])
    page = Page()
    assert page.get_table("cases")[1:4] == [["3", "0"], ["1", "0.800"], ["0", "1.60"]]
    assert page.get_table("case-1")[1] == ["1", "0.800", "-50%"]
    assert "Dice" not in page.source and list(scores.values) == ["predicted_volume"]


@pytest.mark.filterwarnings("ignore:Some cases have no structure")
def test_write_report_numbers_structures_across_undrawn_cases():
    a = SCAN.with_array(BOX, {1: "liver"})
    b = SCAN.with_array(BOX, {1: "spleen"})
    write_report(
        "report.html", [SCAN] * 2, [a, b], [a, b.with_array(0 * BOX, {1: "spleen"})], n_pictures=1
    )
    fills = Page().root.findall(".//*[@class='fills']/path")
    assert {(path.get("class"), path[0].text) for path in fills} == {("s1", "2 spleen")}


def test_write_report_pairs_directory_with_named_masks(directories):
    masks = [read_labels(f"masks/{name}.nrrd") for name in "cab"]
    with pytest.raises(ValueError, match="directory cannot be paired"):
        write_report("report.html", "images", masks, "labels")
    for name, mask in zip("cab", masks, strict=True):
        mask.name = str(Path(f"images/{name}.nii.gz"))
    write_report("report.html", "images", masks, "labels")
    assert Page().drawn == ["b", "c", "a"]


def test_write_report_bounds_size_for_many_cases():
    reference = np.arange(21).repeat(4)[None].repeat(3, axis=0)
    masks = [np.roll(reference, case % 4, axis=1) for case in range(200)]
    write_report("report.html", [reference] * 200, masks, [reference] * 200, n_pictures=5)
    page = Page()
    assert np.shape(page.get_table("cases")) == (201, 22)
    assert page.drawn == ["3", "7", "11", "15", "19"]
    assert len(page.source) < 1.5e6


def test_write_report_bounds_size_for_noisy_mask():
    noise = np.random.default_rng(0).integers(0, 2, (1500, 1000), dtype=np.uint8)
    write_report("report.html", [noise], [noise])
    assert len(Page().source) < 1e6


def test_write_report_does_not_retain_scans():
    mask = np.zeros((100, 100, 20), dtype=np.uint8)
    mask[40:50, 40:50, 8:12] = 1
    np.save("scan.npy", scan := np.ones((*mask.shape, 4)))
    peaks = []
    for n in (1, 8):
        tracemalloc.start()
        write_report("report.html", ["scan.npy"] * n, [mask] * n, channel_axis=-1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1.5 * scan.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channel": 1}, "channel must be 0 to 0"),
        ({"window": (5, 5)}, "window must"),
        ({"n_pictures": -1}, "n_pictures"),
        ({"series": 2}, "series"),
        ({"y_true": [BOX]}, "2 images and 1 masks"),
        ({"y_pred": [BOX, BOX[1:]]}, "another grid"),
        ({"images": [SCAN, BOX[0]]}, "is 2D"),
    ],
)
def test_write_report_keeps_existing_page_on_invalid_input(change, message):
    Path("report.html").write_text("existing")
    with pytest.raises(ValueError, match=message):
        write_report("report.html", **{"images": [SCAN] * 2, "y_pred": [BOX] * 2} | change)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"report.html": "existing"}


@given(
    arrays(
        float,
        (6, 2),
        elements=st.integers(-(10**6), 10**9).map(lambda n: n / 1e4) | st.just(np.nan),
    )
)
def test_make_chart_is_monotonic_and_within_axis(table):
    chart = make_chart("", table)
    dots = [(dot.value, dot.x) for strip in chart.strips if strip for dot in strip.dots]
    assert len(dots) == np.isfinite(table).sum()
    positions = [x for _, x in sorted([*dots, *chart.ticks.items()])]
    assert positions == sorted(positions) and positions[0] >= 0 and positions[-1] <= 100


def test_report_applies_options_and_guards_outputs(directories, capsys):
    assert main(["report", *directories, "--window", "-1", "3", "--pictures", "2"]) == 0
    assert capsys.readouterr() == ("Wrote a report on 3 cases to report.html\n", "")
    assert Page().drawn == ["b", "c"] and "Black is -1 and white is 3" in Page().source
    assert main(["report", "images", "masks"]) == 1
    assert main(["report", "images", "masks", "-o", "masks/a.nrrd", "--force"]) == 1
    assert re.search("--force.*\n.*is an input", capsys.readouterr().err)
    assert main(["report", "images", "masks", "--force"]) == 0
    assert "No true labels" in Page().source


@pytest.mark.parametrize(
    ("images", "labels"),
    [("rtstruct", "rtstruct"), ("dicom-seg/series", "dicom-seg/liver.dcm")],
)
@pytest.mark.filterwarnings("ignore:.*overlap")
def test_write_report_accepts_real_dicom(data, images, labels):
    directory = data / "formats"
    scores = write_report("report.html", directory / images, directory / labels, directory / labels)
    assert scores.mean() == 1
    assert len(Page().grayscale_images) == 3 and Page().root.findall(".//use")


def test_write_report_intervals_and_agreement():
    references = [BOX] * 4
    masks = [BOX * (np.arange(20) < stop)[:, None, None] for stop in (14, 12, 10, 8)]
    scores = write_report("report.html", [SCAN] * 4, masks, references, groups=list("aabb"))
    page = Page()
    first, second = scores["dice"].reshape(2, 2).mean(axis=1)
    spread = f"{scores.mean():.3f} ± {np.std([first, second], ddof=1):.3f}"
    assert page.get_table("intervals")[1][1:3] == ["2", f"{spread} ({second:.3f} to {first:.3f})"]
    plot = page.root.find(".//*[@id='agreement']//figure")
    assert plot.find(".//small").text == "Bias -0.48 mL; limits -1.29 to 0.33"
    heights = {tick.text: tick.get("y") for tick in plot.iterfind(".//*[@class='up']")}
    dots = {dot[0].text: dot.get("cy") for dot in plot.iter("circle")}
    assert dots["0: 0"] == heights["0"] and len(dots) == 4


@pytest.mark.filterwarnings("ignore:Not annotated")
def test_write_report_draws_overlap_and_skips_unannotated():
    drawn = {1: np.ones((4, 6), bool), 2: np.eye(4, 6, dtype=bool)}
    drawn[1][3, 5] = False
    scan = Image(np.arange(24).reshape(4, 6))
    mask = Segmentation.from_masks(scan, drawn, {1: "body", 2: "cord"})
    partly = Segmentation.from_masks(scan, {1: drawn[1]}, mask.structures, unannotated=[2])
    with pytest.warns(UserWarning, match="where it is not annotated"):
        write_report("report.html", [scan] * 2, [mask] * 2, [mask, partly])
    page = Page()
    assert page.get_table("cases")[1:] == [["0", *["1.000"] * 3], ["1", "1.000", "1.000", "n/a"]]
    body = page.root.find(".//*[@class='fills']/path").get("d")
    assert sum(int(b) - int(a) for a, b in re.findall(r"M(\d+) \d+H(\d+)", body)) == 23
    assert page.get_table("summary")[2][-2:] == ["0", "0"]
