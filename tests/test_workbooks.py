"""One sheet gives one table, whether it is saved as xlsx, xls or ods."""

import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import xlwt
from conftest import assert_close, read_csv
from odf import opendocument, table, text

PCA = "--method pca --dim 1 --set report=false --force --out m"
every_format = pytest.mark.parametrize("name", ["x.xlsx", "x.xls", "x.ods"])


def is_formula(value):
    return isinstance(value, str) and value.startswith("=")


def write_xlsx(name, rows, merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, column in merged:
        book.active.merge_cells(None, top + 1, column + 1, bottom + 1, column + 1)
    book.save(name)


def write_xls(name, rows, merged):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet")
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            if value is not None:
                sheet.write(row, column, xlwt.Formula(value[1:]) if is_formula(value) else value)
    for top, bottom, column in merged:
        sheet.merge(top, bottom, column, column)
    book.save(name)


def ods_cell(value):
    if value is None:
        return table.TableCell()
    if is_formula(value):
        return table.TableCell(formula=f"of:{value}")
    if not isinstance(value, str):
        return table.TableCell(valuetype="float", value=value)
    cell = table.TableCell(valuetype="string")
    cell.addElement(text.P(text=value))
    return cell


def write_ods(name, rows, merged):
    cells = [[ods_cell(value) for value in row] for row in rows]
    for top, bottom, column in merged:
        cells[top][column].setAttribute("numberrowsspanned", bottom - top + 1)
        for row in range(top + 1, bottom + 1):
            cells[row][column] = table.CoveredTableCell()
    sheet = table.Table(name="R&D")
    for row in cells:
        sheet.addElement(element := table.TableRow())
        for cell in row:
            element.addElement(cell)
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save(name)


def write_workbook(name, rows, merged=()):
    """Each of `merged` is a first row, a last row and a column. None is an empty cell."""
    writers = {".xlsx": write_xlsx, ".xls": write_xls, ".ods": write_ods}
    writers[Path(name).suffix](name, rows, merged)


def as_read(autoenc, name, *flags, columns=2):
    autoenc(f"fit {name} --method pca --dim {columns} --force --out m", *flags)
    return autoenc.array(f"reconstruct m {name}", *flags)


@every_format
def test_a_merged_label_belongs_to_each_of_its_rows(autoenc, rng, name):
    labels = ["cat", None, None, "dog", None, None, None, None, "owl", None]
    rows = [
        [None, *values, label]
        for values, label in zip(rng.random((10, 2)).tolist(), labels, strict=True)
    ]
    rows = [[None], [None, "a", "b", "label"], *rows]
    write_workbook(name, rows, merged=[(2, 4, 3), (5, 8, 3), (10, 11, 3)])
    autoenc(f"fit {name} {PCA}")
    wanted = ["cat"] * 3 + ["dog"] * 4 + [""] + ["owl"] * 2
    assert [row["label"] for row in read_csv("m/codes.csv")] == wanted


def test_merged_cells_are_found_past_repeated_rows_and_columns(autoenc, rng):
    sheet = table.Table(name="Data")
    sheet.addElement(table.TableRow(numberrowsrepeated=3))
    last = [ods_cell("label"), ods_cell("cat"), *(table.CoveredTableCell() for _ in range(5))]
    last[1].setAttribute("numberrowsspanned", 6)
    for values, label in zip([["a", "b"], *rng.random((6, 2)).tolist()], last, strict=True):
        sheet.addElement(row := table.TableRow())
        for cell in [table.TableCell(numbercolumnsrepeated=4), *map(ods_cell, values), label]:
            row.addElement(cell)
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save("x.ods")
    autoenc(f"fit x.ods {PCA}")
    assert [row["label"] for row in read_csv("m/codes.csv")] == ["cat"] * 6


@every_format
def test_names_and_labels_with_three_decimals_stay_as_typed(autoenc, rng, name):
    wavelengths = [400.125 + at for at in range(8)]
    doses = [1.125, 0.375] * 5
    rows = [
        [dose, *values] for dose, values in zip(doses, rng.random((10, 8)).tolist(), strict=True)
    ]
    write_workbook(name, [["label", *wavelengths], *rows])
    autoenc(f"fit {name} {PCA}")
    autoenc(f"reconstruct m {name} --out back.csv")
    back = read_csv("back.csv")
    assert list(back[0]) == ["label", *map(str, wavelengths)]
    assert [row["label"] for row in back] == list(map(str, doses))


@every_format
@pytest.mark.parametrize("flags", [[], ["--decimal=comma"]])
def test_a_stored_number_is_never_taken_for_thousands(autoenc, name, flags):
    values = np.array([[1.125 + at, 9.375 - at * at, at % 3 + 0.5] for at in range(8)])
    rows = [[a, b, str(c).replace(".", ",")] for a, b, c in values.tolist()]
    rows[3][1] = "0,375"
    write_workbook(name, [["numbers", "mixed", "texts"], *rows])
    assert_close(as_read(autoenc, name, *flags, columns=3), values)


@every_format
def test_formulas_with_no_stored_value_are_named(autoenc, rng, name):
    rows = [[a, b, "=1+1"] for a, b in rng.random((9, 2)).tolist()]
    write_workbook(name, [["a", "b", "c"], *rows])
    said = autoenc(f"fit {name} {PCA} -q").stderr
    assert "9 formulas with no stored value, the first in C2" in said
    write_workbook(name, [["a", "b"], *[["=1+1", "=2+2"]] * 9])
    autoenc.fails(f"fit {name} {PCA}", says="18 formulas with no stored value")


def edit_member(name, member, old, new):
    with zipfile.ZipFile(name) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    members[member], count = re.subn(old, new, members[member])
    assert count > 0
    with zipfile.ZipFile(name, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)


def test_a_decoders_panic_is_an_error_of_one_line(autoenc):
    write_workbook("x.xls", [["a", "b"], [1, 2], [None, 3], [4, 7]], merged=[(1, 2, 0)])
    # The record of merged cells: its type, its 10 bytes, and how many areas they hold.
    record = struct.pack("<HHH", 0xE5, 10, 1)
    content = Path("x.xls").read_bytes()
    assert content.count(record) == 1
    Path("x.xls").write_bytes(content.replace(record, struct.pack("<HHH", 0xE5, 10, 2)))
    autoenc.fails(f"fit x.xls {PCA}", says=["x.xls", "damaged"])


def test_zeros_that_stand_for_formulas_are_not_data(autoenc, rng):
    """XlsxWriter stores 0 for every formula, and asks for a calculation on opening."""
    rows = [[a, b, "=1-1"] for a, b in rng.random((9, 2)).tolist()]
    write_workbook("x.xlsx", [["a", "b", "c"], *rows])
    edit_member("x.xlsx", "xl/worksheets/sheet1.xml", rb"<v ?/>|<v></v>", b"<v>0</v>")
    assert "9 formulas with no stored value" in autoenc(f"fit x.xlsx {PCA} -q").stderr
    edit_member("x.xlsx", "xl/workbook.xml", b'fullCalcOnLoad="1"', b"")
    assert "formula" not in autoenc(f"fit x.xlsx {PCA}").stderr
    assert_close(autoenc.array("reconstruct m x.xlsx")[:, 2] + 1, np.ones(9))


def test_a_model_that_knows_four_decimals_finds_its_columns_and_categories(autoenc, rng):
    rows = [[at % 3 + 0.125, a, b] for at, (a, b) in enumerate(rng.random((12, 2)).tolist())]
    write_workbook("x.xlsx", [["dose", 400.125, 401.125], *rows])
    lines = [f"{dose:.4f},{a},{b}\n" for dose, a, b in rows]
    Path("x.csv").write_text("dose,400.1250,401.1250\n" + "".join(lines))
    autoenc(f"fit x.csv --header true --categorical dose {PCA}")
    assert_close(autoenc.array("encode m x.xlsx"), np.load("m/codes.npy"))


@pytest.mark.parametrize("word", ["#SPILL!", "#CALC!", "#DIV/0!", "#EXTERNAL!"])
def test_any_error_is_a_missing_cell(autoenc, rng, word):
    rows = [["a", "b", "c"], *rng.random((12, 3)).tolist()]
    rows[5][1] = None
    write_workbook("gap.xlsx", rows)
    book = openpyxl.load_workbook("gap.xlsx")
    book.active["B6"] = word
    book.active["B6"].data_type = "e"
    book.save("error.xlsx")
    autoenc(f"fit error.xlsx {PCA}")
    assert np.array_equal(autoenc.array("encode m gap.xlsx"), np.load("m/codes.npy"))
