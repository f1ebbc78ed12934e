"""Tables of patients, as people save them."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment.model_selection import read_groups

CASES = ["001", "002", "010"]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, cases=CASES, encoding="utf-8", **options):
        (tmp_path / "p.csv").write_bytes(text.encode(encoding))
        return read_groups(tmp_path / "p.csv", cases, **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "case,patient\n010,08\n002,07\n001,07\n",
        "\ufeffPatient ID;File name\r\n07;001.nii.gz\r\n07;002.NII.GZ\r\n08;010.nii.gz\r\n;\r\n",
        "sep=;\ncase;subject\n001;07\n002;07\n010;08",
        "scan\tage\tparticipant_id\n001\t5,5\t07\n002\t6\t07\n010\t7\t08\n011\t8\t\n",
        'image, patient\r"C:\\my, data\\001.nrrd", 07 \rdata/002.nrrd, 07\r/data/010/,08\r',
        "case,patient\n1,07\n2,07\n10,08\n",
        "id,patient\n001_0000.nii.gz,07\n001_0001.nii.gz,07\n002_0000.nii.gz,07\n010_0000.png,08\n",
        "path,patient\n001/ct.nii,07\n002/ct.nii,07\n010/ct.nii,08\n",
        "Liver study, 2024\nPatient\n\ncase;patient\n001;07\n002;07\n010;08\n",
        "Export,,\n,,\nage,case,patient\n1,001,07\n2,002,07\n10,010,08\n",
        ",case,patient\n1,010,08\n2,001,07\n10,002,07\n",
        "001,07\n002,07\n010,08\n",
        "07,001\n07,002\n08,010\n",
    ],
)
def test_read_groups_accepts_table_layouts(read_text, text):
    assert read_text(text) == ["07", "07", "08"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_groups_accepts_encodings(read_text, encoding):
    cases = ["mu\u0308ller.1", Path("images/b.nii")]
    assert read_text("case;patient\nmüller.1;é\nb;f", cases, encoding) == ["é", "f"]


def test_read_groups_selects_named_columns(read_text):
    text = "a,b,site,patient\n001,002,x,1\n002,010,y,2\n010,001,z,3\n"
    assert read_text(text, column="Site", case_column="b") == ["z", "x", "y"]
    assert read_text("patient\n001\n002\n010\n") == CASES


def test_read_groups_distinguishes_leading_zeros(read_text):
    assert read_text("case,patient\n1,a\n01,b\n", ["01", "1"]) == ["b", "a"]
    with pytest.raises(ValueError, match="no row for '01'"):
        read_text("case,patient\n1,a\n2,b\n", ["01", "1"])


def test_read_groups_lists_cases_of_directory(read_text, directories):
    text = "case,patient\n" + "".join(f"s{i},p{i}\n" for i in reversed(range(6)))
    assert read_text(text, directories[0]) == [f"p{i}" for i in range(6)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("case,patient\n001,a\n002,b\n", {}, "no row for '010'"),
        ("case,patient,visit\n001,a,1\n002,b,2\nx,c,10\n", {}, "no row for '010'"),
        ("case,patient\n001,a\n002,b\n010,c\n001,d\n", {}, "'001' the patients 'a', 'd'"),
        ("case,patient\n001,a\n002\n010,c\n", {}, "'002' no patient"),
        ("case,patient\n001,a\n002,NA\n010,c\n", {}, "'002' no patient"),
        ("case,patient\n001,7\n002,007\n010,8\n", {}, "'7' and '007'"),
        ("case,patient\n001,P 7\n002,p7\n010,8\n", {}, "'P 7' and 'p7'"),
        ("case,patient\n001,Doe, J\n002,b\n010,c\n", {}, "more cells than headings"),
        ("case,diagnosis\n001,a\n002,b\n010,c\n", {}, "'case', 'diagnosis' with --group-column"),
        ("case,patient,subject\n001,a,a\n", {}, "any of 'patient', 'subject'"),
        ("a,b,patient\n001,002,x\n002,010,y\n010,001,z\n", {}, "--case-column"),
        ("case,patient\n001,a\n", {"column": "who"}, "no column 'who'; name one of 'case'"),
        ("case,patient\nx,a\ny,b\n", {}, "none of the scans' names"),
        ("", {}, "a row of headings"),
        ("PK\x03\x04\xff", {"encoding": "latin-1"}, "workbook"),
    ],
)
def test_read_groups_rejects_invalid_table(read_text, text, options, message):
    with pytest.raises(ValueError, match=r"p\.csv") as caught:
        read_text(text, **options)
    assert message in str(caught.value)


@given(st.permutations(range(3)), st.sampled_from(",;\t"), st.text(',;"\t xé', max_size=6))
def test_read_groups_reads_any_csv_writer_output(tmp_path, order, delimiter, text):
    patients = [f"p{text}{number}" for number in range(3)]
    with (tmp_path / "p.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [("patient", "case"), *((patients[i], CASES[i]) for i in order)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read_groups(tmp_path / "p.csv", CASES) == patients
