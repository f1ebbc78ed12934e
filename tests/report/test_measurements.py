"""The page's measurements and thickness maps."""

import base64
import io
import runpy
from pathlib import Path

import numpy as np
import PIL.Image

from sksegment import Image, TimeSeries
from sksegment.report import write_report

Page = runpy.run_path(str(Path(__file__).with_name("test_page.py")))["Page"]


def make_sheets(*slice_counts, spacing=(1, 1, 1.5)):
    """Return a mask with a sheet that spans the slices for each count, with values from 1."""
    values = np.zeros((20, 20, 8 * len(slice_counts)), np.uint8)
    for index, count in enumerate(slice_counts):
        values[..., 8 * index + 1 :][..., :count] = index + 1
    return Image(values, spacing)


def test_write_report_draws_thickness(tmp_path):
    predicted, path = make_sheets(2, 4), tmp_path / "report.html"
    write_report(path, [predicted], [predicted], [make_sheets(3, 4)], zoom=False)
    page = Page(path)
    headings, *rows = page.get_table("measurements")
    column = headings.index("Mean thickness mm")
    assert [row[column] for row in rows] == ["3.00 (4.50)", "6.00 (6.00)"]
    assert '0 <span class="scale"></span> 6 mm' in page.source
    url = list(page.root.iter("image"))[1].get("href")
    pixels = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    colors, counts = np.unique(pixels[pixels[..., 3] > 0][:, :3], axis=0, return_counts=True)
    assert [bytes(color).hex() for color in colors] == ["cc4778", "f0f921"]
    assert counts.tolist() == [2 * 20, 4 * 20]


def test_write_report_ejection_fraction(tmp_path):
    predicted, reference = (TimeSeries(map(make_sheets, x)) for x in ([4, 1, 3], [5, 0, 2]))
    write_report(tmp_path / "report.html", [predicted], [predicted], [reference])
    row = Page(tmp_path / "report.html").get_table("series")[1]
    assert row[2:] == ["2.40 mL, frame 0", "1.80 mL, frame 2", "25.0", "60.0"]
    write_report(tmp_path / "report.html", [predicted], [predicted])
    assert Page(tmp_path / "report.html").get_table("series")[1][-1] == "75.0"


def test_write_report_no_measurements_without_spacing(tmp_path):
    mask = make_sheets(2, spacing=None)
    write_report(tmp_path / "report.html", [mask], [mask])
    page = Page(tmp_path / "report.html")
    assert not page.get_table("measurements") and not list(page.root.iter("image"))
