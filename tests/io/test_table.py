"""The reader that the case table and the patients' table share."""

import csv

import pytest

from sksegment.io import read_csv
from sksegment.io._table import find_named_column, read_table


def test_read_table_skips_titles_and_pads_rows(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("Liver study\n\ncase;patient;age\na;A;50\nb;B\n")
    table = read_table(path, lambda rows: 1)
    assert table == (path, ["case", "patient", "age"], [["a", "A", "50"], ["b", "B", ""]])


def test_read_table_numbers_columns_without_header(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("a,A\nb,B\n")
    assert read_table(path, lambda rows: None) == (path, ["1", "2"], [["a", "A"], ["b", "B"]])


def test_check_row_lengths_rejects_only_non_empty_extra_cells(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("case,patient\na,A,\nb,Doe, J\nc,C\n")
    with pytest.raises(ValueError, match="more cells than headings, 'b', 'Doe', 'J'"):
        read_table(path, lambda rows: 0).check_row_lengths()


@pytest.mark.parametrize(("name", "expected"), [("ID", 1), ("patient_no", 2), ("site", None)])
def test_find_named_column_prefers_exact_heading(name, expected, tmp_path):
    assert find_named_column(tmp_path, ["id", "ID", "Patient No."], name) == expected


@pytest.mark.parametrize(
    "rows",
    [
        [["image", "label"], *([f"images\\a_{n}.nii", f"labels\\a_{n}.nii"] for n in range(4))],
        [["a_1"], ["a_2"], ["b_1"]],
        [["a b|c:d"], ["e f|g:h"]],
        [["case", "side"], ["a", "Højre"], ["b", "O'Neil's"], ["c", 'x;y,\t"z"']],
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_csv_round_trip(tmp_path, rows, delimiter, encoding):
    with (tmp_path / "a.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read_csv(tmp_path / "a.csv") == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case,side\na,Højre\n".encode("cp1252"), "encoding UTF-8.*Windows-1252"),
        ("case,side\na,Печень\n".encode("cp1251"), "encoding UTF-8"),
        (b'case,note\na,"open\nb,closed\n', "check its quotes"),
    ],
)
def test_read_csv_rejects_ambiguous_text(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.csv .*{message}"):
        read_csv(tmp_path / "a.csv")
