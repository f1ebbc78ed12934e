"""Patterns and tables."""

from pathlib import Path

import pytest

from sksegment.io import case_name, find_cases, find_layout, first_path, source_files


@pytest.mark.parametrize(
    ("files", "images", "labels", "expected_first"),
    [
        ("p#/p#_t1.nii p#/p#_t2.nii p#/p#_drawn.nii", "{case}/{case}_{channel}.nii",
         "{case}/{case}_drawn.nii", "p1 t1=p1_t1,t2=p1_t2 p1_drawn"),
        ("p#/p#_t1.nii p#/p#_t2.nii p#/p#_seg.nii", "{case}/{case}_{channel}.nii", ".",
         "p1 t1=p1_t1,t2=p1_t2 p1_seg"),
        ("p#/ct.nii p#/liver.nii p#/spleen.nii", "{case}/ct.nii", "{case}/{structure}.nii",
         "p1 ct liver=liver,spleen=spleen"),
        ("p#/ct.nii p#/liver.nii p#/spleen.nii", "{case}/ct.nii", ".",
         "p1 ct liver=liver,spleen=spleen"),
        ("x/p_#.nii y/p_#_kidney_left.nii y/p_#_liver.nii", "x", "y/{case}_{structure}.nii",
         "p_1 p_1 kidney_left=p_1_kidney_left,liver=p_1_liver"),
        ("a#.png a#_x.png", "{case}.png", "{case}_x.png", "a1 a1 a1_x"),
        ("a#.png a#_x.png", "*.png", "*_x.png", "a1 a1 a1_x"),
        ("c#_0000.NII c#_0001.NII y/c#.nii", "{case}_{channel}.nii", "y",
         "c1 c1_0000+c1_0001 c1"),
        ("u/v/p#.nii y/w/p#.nii", "u/**/{case}.nii", "y/*/{case}.nii", "p1 p1 p1"),
        ("p#_9.png p#_10.png m#_9.png m#_10.png", "p{case}_{slice}.png", "m{case}_{slice}.png",
         "1 2*p1_9 2*m1_9"),
        ("p#/CT/IM0 p#/PT/IM0 p#/gtv.nii", "{case}/{channel}T", "{case}/gtv.nii",
         "p1 C=CT,P=PT gtv"),
        ("a+(#).png y/a+(#).png", "a+({case}).png", "y/a+({case}).png", "1 a+(1) a+(1)"),
    ],
)  # fmt: skip
def test_find_layout_patterns(files, images, labels, expected_first, make_tree, format_pairs):
    make_tree(files)
    cases = format_pairs(images, labels)
    assert (len(cases), cases[0]) == (2, expected_first)


def test_find_layout_patients_from_pattern(make_tree):
    make_tree("x/p#_ED.nii x/p#_ES.nii y/p#_ED.nii y/p#_ES.nii")
    assert find_layout("x", "y").patients is None
    pattern = "/{patient}_{case}.nii"
    for arguments in (("x" + pattern, "y"), ("x", "y" + pattern), ("x" + pattern, "y" + pattern)):
        layout = find_layout(*arguments)
        assert [case.name for case in layout.cases] == ["p1_ED", "p1_ES", "p2_ED", "p2_ES"]
        assert layout.patients == ["p1", "p1", "p2", "p2"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("x/{id}.nii", r"cannot have \{id\}; it may have \{case\}"),
        ("x/{case}_{structure}.nii", r"cannot have \{structure\}"),
        ("x/{case}.png", "No file matches"),
        ("z/{case}.nii", "No file matches"),
        ("x/{case}_*.nii", "two candidates"),
    ],
)
def test_find_cases_rejects_invalid_pattern(pattern, message, make_tree):
    make_tree("x/p#_a.nii x/p#_b.nii")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        find_cases(pattern)


def test_find_cases_file_with_braces_in_name(make_tree):
    make_tree("{case}.nii other.nii")
    assert list(find_cases("{case}.nii")) == ["{case}"]


@pytest.fixture
def write_table(make_tree):
    make_tree("d/#/t2.nii d/#/adc.nii d/#/gland.nii d/#/tumour.nii")

    def write_rows(header, row, title=""):
        rows = [row.replace("#", number) for number in "12"]
        Path("d/cases.csv").write_text("\n".join([title + header, *rows]))
        return "d/cases.csv"

    return write_rows


@pytest.mark.parametrize(
    ("header", "row", "expected_first"),
    [
        ("image,label", "#/t2.nii,#/gland.nii", "1_t2 t2 gland"),
        ("Case ID;age;Scan;Mask", "c#;7,5;#\\t2.nii;#\\gland.nii", "c1 t2 gland"),
        ("patient,t2,adc,labels", "p#,#/t2.nii,#/adc.nii,#/gland.nii", "p1 t2=t2,adc=adc gland"),
        (
            "case\timage_T2\timage_ADC\tlabel: whole gland\ttumour_mask",
            "c#\t#/t2.nii\t#/adc.nii\t#/gland.nii\t#/tumour.nii",
            "c1 T2=t2,ADC=adc whole gland=gland,tumour=tumour",
        ),
        ("case,image,label:a,label:b", "c#,#/t2.nii,,#/tumour.nii", "c1 t2 b=tumour"),
    ],
)
@pytest.mark.parametrize("title", ["", "Prostate study\n\n"])
def test_find_layout_tables(header, row, expected_first, title, write_table, format_pairs):
    cases = format_pairs(write_table(header, row, title))
    assert (len(cases), cases[0]) == (2, expected_first)


def test_find_layout_table_with_patients_and_absolute_paths(write_table, tmp_path):
    path = write_table("case,subject,image,label", f"c#,A,{tmp_path}/d/#/t2.nii,#/gland.nii")
    assert find_layout(path, path).patients == ["A", "A"]
    assert find_cases(path)["c2"] == tmp_path / "d/2/t2.nii"


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("case,image,label", "c,#/t2.nii,#/gland.nii", "2 rows for the case 'c'"),
        ("case,image,label", "../c#,#/t2.nii,#/gland.nii", "remove its slashes"),
        ("case,image,label", "c#,#/t1.nii,#/gland.nii", r"t1\.nii.*cannot be found"),
        ("case,image,drawn", "c#,#/t2.nii,#/gland.nii", "no column of labels"),
        ("patient,image,label", ",#/t2.nii,#/gland.nii", "no 'patient' in the row"),
        ("case,patient", "c#,p#", "must have headings"),
        ("image,label", "#/t2.nii,#/gland.nii,#/adc.nii", "more cells than headings"),
    ],
)
def test_find_layout_rejects_invalid_table(header, row, message, write_table):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        find_layout(*[write_table(header, row)] * 2)


def test_case_name_and_source_files_for_every_source_type(make_tree):
    make_tree("p#/p#_t1.nii p#/p#_t2.nii s/v/z#.png")
    named = find_cases("{case}/{case}_{channel}.nii")["p1"]
    stack = find_cases("s/{case}/z{slice}.png")["v"]
    assert [case_name(named), case_name(stack)] == ["p1", "v"]
    assert [first_path(named).name, first_path(stack).name] == ["p1_t1.nii", "z1.png"]
    assert [file.name for file in source_files({"a": [stack], "b": named})] == [
        "z1.png", "z2.png", "p1_t1.nii", "p1_t2.nii"
    ]  # fmt: skip
