import csv
from pathlib import Path

import numpy as np
import pytest

from sksegment import Image, TimeSeries, read_image, write_image


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_measure_writes_table_maps_and_meshes(run_cli, cases):
    command = "measure labels --images images --csv t.csv --thickness-maps maps --meshes meshes"
    result = run_cli(f"{command} --name 200=Ball")
    assert (result.status, result.err) == (0, "")
    rows = read_rows("t.csv")
    assert [*rows[0]][:4] == ["case", "patient", "frame", "structure"]
    assert [(row["case"], row["structure"]) for row in rows[:2]] == [("a", "Ball"), ("a", "500")]
    inside = cases[1][0].array == 200
    assert float(rows[0]["volume_ml"]) == inside.sum() / 1000
    assert float(rows[0]["max_intensity"]) == pytest.approx(cases[0][0].array[inside].max())
    assert read_image("maps/a_thickness.nii.gz").array[inside].min() > 6
    assert Path("meshes/c/Ball.stl").is_file()
    assert run_cli(command).has_error("already exists")
    assert run_cli("measure labels --csv labels/a.nii.gz --force").status == 1


@pytest.mark.parametrize(
    ("table", "baseline"),
    [
        ("case,patient\nb,P\na,P\nc,Q", "b"),
        ("case,patient,visit\nb,P,V10\na,P,V9\nc,Q,V1", "a"),
        ("case,patient,Study date\nb,P,2021-01-02\na,P,2020-12-30\nc,Q,2020-01-01", "a"),
        ("case,patient,date\nb,P,30/12/2020\na,P,02/01/2021\nc,Q,01/01/2020", "b"),
    ],
)
def test_measure_groups_order_visits(run_cli, cases, table, baseline):
    Path("g.csv").write_text(table)
    result = run_cli("measure labels --groups g.csv --csv t.csv --only size")
    assert "volume RMS-CV" in result.out
    assert ("order of the rows" in result.err) == ("/" in table)
    assert {row["baseline_case"] for row in read_rows("t.csv")} == {"", baseline}


def test_measure_patient_pattern(run_cli, cases):
    for name, mask in zip(["P/v10", "P/v2", "Q/v1"], cases[1], strict=True):
        write_image(mask, f"study/{name}.nii.gz")
    assert run_cli("measure study/{patient}/{case}.nii.gz --csv t.csv --only size").status == 0
    (later, _) = [row for row in read_rows("t.csv") if row["baseline_case"]]
    assert later["patient"] == "P" and "v10" in later["case"] and "v2" in later["baseline_case"]


def test_measure_names_truncated_structures(run_cli):
    write_image(Image(np.eye(4, dtype=np.uint8)), "masks/a.png")
    result = run_cli("measure masks")
    assert "Cut by the field of view: 1 in a" in result.out and "mm" not in result.out


def test_predict_csv_matches_measure(run_cli, model, cases):
    write_image(TimeSeries(cases[0][:2], times=[0, 1]), "images/d.nii.gz")
    assert run_cli("predict m images -o out --csv first.csv").status == 0
    assert run_cli("predict m images -o out --csv resumed.csv --resume").status == 0
    assert run_cli("measure out --images images --csv measured.csv").status == 0
    rows = read_rows("first.csv")
    assert [*rows[0]][:6] == ["case", "structure", "volume_ml", "mean_intensity", "quality", "flag"]
    assert rows[-1]["frame"] == "1" and rows[-1]["quality"] and rows[-1]["ejection_fraction"]
    for table in read_rows("resumed.csv"), read_rows("measured.csv"):
        for row, other in zip(rows, table, strict=True):
            for column, cell in other.items():
                assert cell == row[column] or float(cell) == pytest.approx(float(row[column]), 1e-3)
