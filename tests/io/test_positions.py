import csv

import numpy as np
import pandas as pd
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st

import napari_pat as pat
from napari_pat.io.csv_export import write_csv
from napari_pat.io.positions import read_positions

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
POINTS = np.round(twins.arc(7), 6)


@pytest.mark.parametrize("mark", [",", ", ", ";", "\t", " ", "   "])
@given(st.data())
def test_tables_as_people_save_them(tmp_path_factory, mark, data):
    comma, header, title, numbered, in_mm, flat, quoted = (data.draw(st.booleans()) for _ in range(7))
    points = np.pad(POINTS, ((0, 0), (0, flat))) * (1000 if in_mm else 1)
    rows = [[f"{value:.9g}".replace(".", "," if comma else ".") for value in point] for point in points]
    if quoted or (comma and "," in mark):
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    rows = [[str(n)] * numbered + row for n, row in enumerate(rows, 1)]
    rows = [["No"] * numbered + ["X", "Y", "Z"][: 2 + flat]] * header + rows
    lines = ["Ring of 7 elements, 20 mm wide", ""] * title + [mark.join(row) for row in rows] + ["", mark * 2]
    path = tmp_path_factory.mktemp("table") / "Positions é.CSV"
    path.write_bytes(data.draw(st.sampled_from(["\n", "\r\n", "\r"])).join(lines).encode("utf-8-sig"))
    np.testing.assert_allclose(read_positions(path), POINTS, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "millimetres"),
    [
        ("name,y (mm),x (mm)\nA,0.5,0.1\nB,0.2,0.3", [(0.1, 0.5), (0.3, 0.2)]),
        ("x;y\ncm;cm\n1;2\n3;4", [(10, 20), (30, 40)]),
        ("# positions in µm\n100 200\n300 400\nend of list", [(0.1, 0.2), (0.3, 0.4)]),
        ("x,y\n\u00a0\n5,2\n\f\n3,4", [(5, 2), (3, 4)]),
        ("y_mm,x_mm,comment\n2,5,\n4,3,loose", [(5, 2), (3, 4)]),
        (",x_mm,y_mm\n0,5,2\n1,3,4", [(5, 2), (3, 4)]),
        ("1,2,3,4\n0,0,0,0\n5,5,6,7", [(1, 5), (2, 5), (3, 6), (4, 7)]),
        ("0 0 0\n1 0 0\n2 0 0\n3 0 0", [(0, 0), (1, 0), (2, 0), (3, 0)]),
    ],
)
def test_names_units_and_layouts(tmp_path, text, millimetres):
    (path := tmp_path / "positions.txt").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(read_positions(path) * 1e3, millimetres)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,5,2,5\n3,5,4,5", "commas seem to part both"),
        ("1,5,2,5\n3,5,4,5\n1,5,2,5\n3,5,4,5", "4 columns"),
        ("1,500;2.5\n3;4", "may mark thousands"),
        ("1,2\n3,4\n5,\n7,8", "Line 3"),
        ("1,2\n3,4\nn/a,6\n7,8", "Line 3 .* 'n/a'"),
        ("1,2\n# a comment\n#DIV/0!,6\n7,8", "Line 3 .* '#DIV/0!'"),
        ("x,y\n,2\n3,4\n5,6\n7,8", "Line 2"),
        ("element,x,y\n1,2.5,\n2,3.5,", "Line 2 .* 'y'"),
        ("x,y,z,c\nN/A,3,1,2\n1,2,2,3\n2,1,2,3", "Line 2 .* 'N/A'"),
        ("radius,angle\n40,0\n40,10", "angles or radii"),
        ("x (m),y (m)\n40.5,0\n0,40.5", "over a metre"),
        ("x (m),y (mm)\n0.1,0\n0,40.5", "different units"),
        ("x,y,z\n1.5 mm,2,0\n3 mm,4,0", "Line 2 .* '1.5 mm'"),
        ("just words", "no rows of numbers"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "positions.csv").write_text(text)
    with pytest.raises(pat.PatError, match=cause):
        read_positions(path)


def test_arrays_either_way_round_and_a_warning_for_a_guessed_unit(tmp_path):
    np.save(tmp_path / "rows.npy", POINTS)
    twins.mat73(tmp_path / "columns.mat", {"pos": 1e3 * POINTS.T, "fs": 1})
    np.testing.assert_allclose(read_positions(tmp_path / "rows.npy"), POINTS)
    with pytest.warns(pat.PatWarning, match="taken as mm"):
        np.testing.assert_allclose(read_positions(tmp_path / "columns.mat"), POINTS)


def test_exported_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    write_csv(path := tmp_path / "out.csv", pd.DataFrame({"=name": ["=1+1", "a\rb", "tumeur é"], "mean": [-1.5, 2, 3]}))
    with path.open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "mean"], ["'=1+1", "-1.5"], ["a\rb", "2.0"], ["tumeur é", "3.0"]]
