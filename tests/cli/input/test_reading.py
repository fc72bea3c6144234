"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import openpyxl
import pandas as pd
import pytest

from gofjax.cli.input.reading import read_table

X, Y = [0.5, 1.25, 3.0], [76.0, 1047.5, -9.0]
SAME = {
    "clean": "conc,rate\n0.5,76\n1.25,1047.5\n3,-9\n",
    "semicolons and decimal commas": "conc;rate\n0,5;76\n1,25;1.047,5\n3;−9\n",
    "quoted decimal commas": 'conc,rate\n"0,5",76\n"1,25","1047,5"\n3,-9\n',
    "thousands": 'conc,rate\n0.5,76\n1.25,"1,047.5"\n3,-9\n',
    "byte-order mark and CRLF": "\ufeffconc,rate\r\n0.5,76\r\n1.25,1047.5\r\n3,-9\r\n",
    "title and blank rows": "Run 12, Tuesday\n\nconc,rate\n0.5,76\n,\n1.25,1047.5\n\n3,-9\n,,\n",
    "comments": "# made in 2020\nconc\trate\n0.5\t76\n# refilled, 2\n1.25\t1047.5\n3\t-9\n",
    "numpy": "# conc rate\n5e-1   76\n 1.25  1.0475e+03\n3 -9\n",
    "notes of several lines": 'conc,rate,note\n0.5,76,"a, b\nc\nd, 2"\n1.25,1047.5,\n3,-9,"\n"\n',
    "a first note of two lines": 'note,conc,rate\n"a, b\nc",0.5,76\nd,1.25,1047.5\ne,3,-9\n',
    "dressed header": "id, Conc. (µM) , RÂTE [1/s],\n#1,0.5,76,\n#2,1.25,1047.5,\n#3,3,-9,\n",
}
REFUSED = {
    "Row 3, column 'conc': '#DIV/0!' is not a number": "conc,rate\n1,2\n#DIV/0!,4\n",
    "Row 2, column 'conc': '#REF!' is not a number": "conc,rate\n#REF!,4\n1,2\n",
    "Row 3, column 'rate': '1O4' is not a number": "conc,rate\n1,2\n3,1O4\n",
    "Row 2, column 'rate': '' is missing": "conc,rate\n1,\n3,4\n",
    "Row 2, column 'rate': '1,234' has a mark": "conc;rate\n1;1,234\n3;2,500\n",
    "Row 2, column 'rate': '1.234' has a mark": "conc;rate\n1;1.234\n3;2.500\n",
    "Row 2, column 'rate': '1,5' has a mark": "conc;rate\n1;1,5\n3;2.5\n",
    "Row 3 has more cells": "conc,rate\n1,2\n3,4,5\n",
    "Row 4 is labelled 'Total'": "id,conc,rate\na,1,2\nb,3,4\nTotal,4,6\n",
    "Several columns could be 'rate'": "conc,Rate (a),Rate (b)\n1,2,3\n",
    "no column 'rate'.* 'conc' and 'speed'": "conc,speed\n1,2\n",
    "Row 2 opens a quotation": 'conc,rate\n"1,2\n3,4\n5,6\n',
    "Row 3 opens a quotation": 'conc,rate,note\n1,2,a\n3,4,"\n5,6,"\n7,8,b\n',
    "Row 4 opens a quotation": 'id,conc,rate\na,1,2\nb,1,3\n",3,4\n",5,6\n',
    "Row 2, column 'conc': '#BEZUG!' is not a number": "conc;rate\n#BEZUG!;4\n1;2\n",
    "no rows": "conc,rate\n",
    "empty": "",
}


def read(path, *wanted, decimal=None, notes=None):
    table = read_table(str(path), wanted, decimal, None, ([] if notes is None else notes).append)
    return [list(table.numbers(name)) for name in wanted]


@pytest.mark.parametrize("name", SAME)
def test_variants_read_alike(name, tmp_path):
    (path := tmp_path / "data.csv").write_bytes(SAME[name].encode())
    notes = []
    assert read(path, "conc", "rate", notes=notes) == [X, Y]
    assert notes == ["Skipped comments in row 4."] * (name == "comments")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(encoding, tmp_path):
    (path := tmp_path / "data.csv").write_bytes(SAME["dressed header"].encode(encoding))
    assert read(path, "conc", "rate") == [X, Y]


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_files_are_refused(message, tmp_path):
    (path := tmp_path / "data.csv").write_text(REFUSED[message])
    with pytest.raises(ValueError, match=message):
        read(path, "conc", "rate")


def test_one_column_and_no_header(tmp_path):
    (path := tmp_path / "data.csv").write_text("conc\n0,5\n1,25\n3\n")
    assert read(path, "conc") == [X]
    path.write_text("0.5 76\n1.25 1047.5\n3 -9\n")
    assert read(path, "2", "1") == [Y, X]
    path.write_text("a;b\n1;1,234\n")
    assert read(path, "b", decimal=",") == [[1.234]] and read(path, "b", decimal=".") == [[1234]]


def test_excel_and_parquet(tmp_path):
    frame = pd.DataFrame({"Conc": X, "rate": Y})
    frame.to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"notes": ["first sheet"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    for name in ("data.parquet", "data.xlsx"):
        assert read(tmp_path / name, "conc", "rate") == [X, Y]


def test_a_parquet_column_that_was_the_index_is_read(tmp_path):
    pd.DataFrame({"conc": X, "rate": Y}).set_index("conc").to_parquet(tmp_path / "data.parquet")
    assert read(tmp_path / "data.parquet", "conc", "rate") == [X, Y]


@pytest.mark.parametrize("separator", [",", " "])
def test_what_lies_far_below_the_top_is_still_seen(separator, tmp_path):
    rows = ["id conc rate", *(f"r{i} {i}.5 {i}" for i in range(30_000))]
    rows[20_000:20_000] = ["# refilled", ""]
    path, notes = tmp_path / "data.csv", []

    def written(*more):
        path.write_text("\n".join([*rows, *more]).replace(" ", separator))
        return path

    assert read(written("x 1 2"), "rate", notes=notes) == [[*range(30_000), 2]]
    assert notes == ["Skipped comments in row 20001."]
    for last, message in (
        ("x 1 2O", "is not a number"),
        ("x 1 2 3", "more cells"),
        ("x 1", "missing"),
    ):
        with pytest.raises(ValueError, match=f"Row 30004.*{message}"):
            read(written(last), "rate")


def test_a_quoted_cell_after_a_space(tmp_path):
    (path := tmp_path / "data.csv").write_text('conc, rate\n0.5, "76"\n1.25,  "1,047.5"\n3, -9\n')
    assert read(path, "conc", "rate") == [X, Y]


def table_of(text, tmp_path, *wanted):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    return read_table(str(path), wanted, None, None, [].append)


def test_a_row_of_errors_in_a_sheet_is_not_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in [["conc", "rate"], [1, 2.1], [], ["#REF!", "#REF!"], [4, 4.8]]:
        book.active.append(row)
    book.save(path := tmp_path / "data.xlsx")
    with pytest.raises(ValueError, match="Row 4, column 'conc': '#REF!' is not a number"):
        read(path, "conc", "rate")


def test_a_spreadsheet_error_is_not_a_level(tmp_path):
    with pytest.raises(ValueError, match=r"Row 3.*is a spreadsheet error"):
        table_of("y,site\n1,a\n2,#REF!\n3,b\n", tmp_path, "site").labels("site")


def test_only_a_missing_label_is_left_out(tmp_path):
    text = "dose,grade,y\nNone,None,1\n-,1,2\nNA,2,3\nLow,2,None\n"
    table = table_of(text, tmp_path, "dose", "grade", "y")
    assert table.without_missing(["dose", "grade", "y"], labels=["grade"])[1] == [4, 5]


def test_labels_that_look_alike_are_one_level(tmp_path):
    spellings = ["North field", "North\u00a0field", "North  field", "North field\u200b"]
    table = table_of("site,y\n" + "".join(f"{s},1\n" for s in spellings), tmp_path, "site", "y")
    assert set(table.labels("site")) == {"North field"}
