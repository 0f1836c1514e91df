"""Tables as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import assert_close, read_csv

CLEAN = """id,site,mass,price
001,NA,1.5,1234.5
002,Zürich,-2.25,980
003,NA,NA,2100.25
004,Zürich,4,15
"""
PCA = "--method pca --dim 2 --force --out"

SPELLINGS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "line ends and empty rows": CLEAN.replace("\n", "\r\n\r\n") + ",,,\r\n",
    "european": "Sales 2024\n\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "comment": "# Station: a, lat 4, lon 5, height 6, unit m, year 7\n" + CLEAN,
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "space after separator": CLEAN.replace(",", ", "),
    "export details": "Exported:,2024-01-31,,\nRows:,4,,\n" + CLEAN,
    "groups and units": ",,Measures,\n" + CLEAN.replace("price\n", "price\n,,kg,EUR\n"),
    "dashes for units": CLEAN.replace("price\n", "price\n-,-,-,-\n"),
    "dashes over the numbers": CLEAN.replace("price\n", "price\n,,-,-\n"),
    "total and remark": CLEAN + "Total,,3.25,4329.75\nSource: our shop\n",
    "formatted": CLEAN.replace("1234.5", '"$1,234.50"')
    .replace("-2.25", "(2.25)")
    .replace("980", "$980"),
    "letter case": CLEAN.replace("mass", "MASS ").replace("4,Zürich", "4,zu\u0308rich"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spreadsheet error": CLEAN.replace("NA,2100", "#DIV/0!,2100"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_files_result(autoenc, spelling):
    Path("clean.csv").write_text(CLEAN)
    content = SPELLINGS[spelling]
    Path("other.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    autoenc(f"fit clean.csv {PCA} a")
    autoenc(f"fit other.csv {PCA} b")
    assert np.array_equal(np.load("b/codes.npy"), np.load("a/codes.npy"))
    assert np.array_equal(autoenc.array("encode a other.csv"), np.load("a/codes.npy"))


def test_cells_come_back_as_what_they_are(autoenc):
    Path("x.csv").write_text(CLEAN)
    autoenc("fit x.csv --method pca --dim 4 --out m")
    for line in ("reconstruct m x.csv", "decode m m/codes.csv"):
        autoenc(line, "--out=back.csv")
        rows = read_csv("back.csv")
        assert [(row["id"], row["site"]) for row in rows[:2]] == [("001", "NA"), ("002", "Zürich")]
        masses = [float(row["mass"]) for row in rows]
        assert -2.25 < masses.pop(2) < 4
        assert_close(masses, [1.5, -2.25, 4])


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,2\n3,4\n5,7\n", 3),
        ("0,1\n0,1\n-1,2\n5,7\n", 4),
        ("a,1,2\nb,3,4\nc,5,7\n", 3),
        ("1,\n3,4\n5,7\n", 3),
        ("0,1\n0.5,1.5\n3.5,4\n5,7\n", 3),
        (",0,1\n0,1,2\n1,3,4\n2,5,7\n", 3),
        ("land,2021,2020\nA,1,2\nB,3,4\nC,5,7\n", 3),
        ("e,x\np,x\ne,y\np,y\ne,x\n", 5),
        ("a,b,tags\n1,2,p|q\n3,4,q|r\n5,7,r|s\n", 3),
        ("name,a,b\nAl,1,2\nBo,3,4\naverage,50,7\n", 3),
        ("name,a,b\nAl,1,2\nBo,3,4\nAnn Lee,,\n", 3),
        ("land,2020,2021\nA,1,2\nB,3,4\nC,5,7\n", 3),
        ('"x","y"\n"r1",1,2\n"r2",3,4\n"r3",5,7\n', 3),
    ],
)
def test_the_header_is_found_or_found_absent(autoenc, text, rows):
    Path("x.csv").write_text(text)
    autoenc("fit x.csv --dim 1 --out m")
    assert np.load("m/codes.npy").shape == (rows, 1)
    assert autoenc.json("inspect m")["data"]["shape"] == [2]
    assert np.array_equal(autoenc.array("encode m x.csv"), np.load("m/codes.npy"))


def test_the_label_behind_a_byte_order_mark(autoenc):
    Path("x.csv").write_text("\ufefflabel,x,y\n1,1,2\n0,3,4\n1,5,7\n")
    autoenc("fit x.csv --label label --dim 1 --out m")
    assert [row["label"] for row in read_csv("m/codes.csv")] == ["1", "0", "1"]
    autoenc.fails("fit x.csv --label lable --out n", status=2, says=['"lable"', '"label"'])


def test_every_format_gives_the_same_model(autoenc, wine):
    wine["day"] = pd.date_range("2024-01-01", periods=len(wine))
    wine["cellar"] = np.resize(["north", "south", None], len(wine))
    wine["hue"] = wine["hue"].round(3).where(wine.index != 5)
    wine.to_csv("x.csv", index=False)
    wine.to_parquet("x.parquet")
    with pd.ExcelWriter("x.xlsx") as book:
        pd.DataFrame({"About": ["Made by the lab"]}).to_excel(book, sheet_name="Notes")
        wine.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    results = []
    for name in ("x.csv", "x.parquet", "x.xlsx", "-"):
        autoenc(f"fit {name} {PCA} m", stdin=Path("x.csv").read_bytes())
        results.append(np.load("m/codes.npy"))
        first = read_csv("m/codes.csv")[1]
        assert list(first)[:3] == ["sample", "day", "target"] and first["sample"] == "00001"
        assert np.array_equal(results[-1], results[0])


def test_columns_are_matched_by_name(autoenc, wine):
    wine.to_csv("x.csv", index=False)
    autoenc(f"fit x.csv {PCA} m")
    wine[wine.columns[::-1]].drop(columns="target").assign(extra="x").to_csv(
        "moved.csv", index=False
    )
    assert np.array_equal(autoenc.array("encode m moved.csv"), np.load("m/codes.npy"))
    wine.drop(columns="ash").to_csv("less.csv", index=False)
    autoenc.fails("encode m less.csv --out c.npy", says=["less.csv", '"ash"'])


def test_a_new_category_or_unit_is_encoded_with_a_warning(autoenc, wine):
    wine["cellar"] = np.resize(["north", "south"], len(wine))
    wine.to_csv("x.csv", index=False)
    autoenc(f"fit x.csv {PCA} m")
    assert not autoenc("encode m x.csv --out c.npy").stderr
    wine.assign(ash=wine.ash * 100, proline=wine.proline / 100, cellar="east").to_csv(
        "new.csv", index=False
    )
    warnings = autoenc("encode m new.csv --out c.npy --quiet").stderr.splitlines()
    assert [line.split('"')[1] for line in warnings] == ["cellar", "ash", "proline"]
    assert np.isfinite(np.load("c.npy")).all()


def test_flags_override_what_is_inferred(autoenc):
    pd.DataFrame(
        {"n": range(12), "class": [1, 2] * 6, "code": [7, 8, 9] * 4, "x": np.arange(12.0) ** 2}
    ).to_csv("x.csv", index=False)

    def roles(flags):
        autoenc(f"fit x.csv {PCA} m {flags}")
        data = autoenc.json("inspect m")["data"]
        return data["ids"], data["label"], [(it["name"], "levels" in it) for it in data["columns"]]

    assert roles("") == (["n"], "class", [("code", False), ("x", False)])
    assert roles("--id none --label none --drop x --categorical code") == (
        [],
        None,
        [("n", False), ("class", False), ("code", True)],
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a,b\n1,2\n\n3,inf\n5,6\n", ['row 2 (line 4), column "b"', "not finite"]),
        ("a,b\n1,2.5\n3,about 4\n5,6.5\n", ['row 2 (line 3), column "b"', '"about 4"']),
        ("a,b\n1,2.5 kg\n3,900 g\n5,6.5 kg\n", ['"900 g"', "one unit"]),
        ("a\tb\n1,234\t2\n5,678\t4\n9\t6\n", ['"1,234"', "--decimal"]),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", ["line 4", "truncated"]),
        ("a,b\n1,2\n3,4,5\n6,7\n", ["line 3", "3 cells"]),
        ("a,b\n1,728\n3,6.38K\n5,12\n", ['"6.38K"', "one unit"]),
        ("n,a,b\ns0,<0.5,<0.1\ns1,1.5,2\ns2,2.5,3\n", ['"<0.5"']),
        ("name,age,pay\nBob,35,12,500\n", ["line 2", "4 cells"]),
        ('t,a\n"Open,1\nb,2\n"Again,3\nd,4\n', ["line 2", "quote"]),
        ("a,b\n", ["no rows"]),
        ("a,b\n1,Zürich\n".encode("cp1252"), ["UTF-8"]),
    ],
)
def test_what_cannot_be_read_is_located(autoenc, text, says):
    Path("x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    autoenc.fails("fit x.csv --out m", says=["x.csv", *says])


def test_margins_doses_and_empty_cells(autoenc, rng):
    frame = pd.DataFrame(rng.random((9, 3)).round(2), [f"c{at}" for at in range(9)], [0.1, 1, 10])
    frame.loc["All"] = frame.sum()
    frame.rename_axis("compound")[:9].to_csv("x.csv")
    autoenc(f"fit x.csv {PCA} m")
    assert np.load("m/codes.npy").shape == (9, 2)
    frame.to_csv("all.csv")
    assert '"All", as a row of totals' in autoenc("encode m all.csv --out c.npy").stderr
    assert np.array_equal(np.load("c.npy"), np.load("m/codes.npy"))
    Path("new.csv").write_text("0.1,1.0,10.0\n0.5,0.5,\n,,\n0.2,0.5,\n")
    warnings = autoenc("encode m new.csv --out c.npy").stderr
    assert "empty cells, the first on line 3" in warnings and '"10.0" has no values' in warnings


def test_a_model_remembers_how_its_table_was_written(autoenc):
    Path("x.tsv").write_text(
        "name\tcount\tmass\nAl\t7.598\t1,5 kg\nBo\t950\t2,25 kg\nCy\t12\t4 kg\n"
    )
    autoenc(f"fit x.tsv {PCA} m")
    for text in ("count\tmass\n5.125\t3\n", "Di\t5.125\t3 kg\n"):
        Path("new.tsv").write_text(text)
        assert_close(autoenc.array("reconstruct m new.tsv"), [[5125, 3]], 1e-4)
    Path("new.tsv").write_text("count\tmass\n5\t3 lb\n")
    autoenc.fails("encode m new.tsv --out c.npy", says=['"lb"', '"kg"'])
    Path("new.tsv").write_text("name\tcount\tmass\nA\t5\t3\nB\t6\t1\nTotal\t11\t4\n")
    assert 'line 4, "Total"' in autoenc("encode m new.tsv --out c.npy").stderr


def test_the_roles_of_real_columns(autoenc, rng):
    frame = pd.DataFrame(
        {
            "SK_ID_CURR": rng.permutation(1000)[:60],
            "time": 1_700_000_000 + 60 * np.arange(60),
            "day": 45300 + rng.integers(0, 300, 60),
            "Ticket": [f"PC {at}" if at % 4 == 0 else str(9000 + at) for at in range(60)],
            "when": pd.date_range("2024-01-01", periods=60, unit="ns"),
            "Dependents": ["3+"] * 3 + ["0", "1", "2"] * 19,
            "Pipe ID": rng.random(60),
            "pressure": ["0987", *map(str, range(950, 1068, 2))],
            "vector": [[1, 2], [3]] * 30,
        },
        pd.Index(rng.permutation(60), name="patient"),
    )
    frame.to_parquet("x.parquet", compression="brotli")
    assert '"vector"' in autoenc(f"fit x.parquet {PCA} m").stderr
    data = autoenc.json("inspect m")["data"]
    assert data["ids"] == ["SK_ID_CURR", "time", "day", "Ticket", "when", "patient"]
    assert [len(it.get("levels", [])) for it in data["columns"]] == [4, 0, 0]


def test_parquet_keeps_long_ids_and_nulls(autoenc):
    columns = {"id": [2**62 + 1, 2, 3, 4], "a": [1, None, 3, 7], "b": [1.5, 2.5, 0, 4]}
    types = [("id", pa.int64()), ("a", pa.int32()), pa.field("b", pa.float32(), nullable=False)]
    pq.write_table(pa.table(columns, pa.schema(types)), "x.parquet", row_group_size=3)
    pd.DataFrame(columns).to_csv("x.csv", index=False)
    autoenc(f"fit x.csv {PCA} a")
    autoenc(f"fit x.parquet {PCA} b")
    assert read_csv("b/codes.csv") == read_csv("a/codes.csv")


def test_merged_cells_hold_their_value(autoenc, rng):
    index = pd.MultiIndex.from_product(
        [["north", "south"], ["a", "b", "c"]], names=["site", "plot"]
    )
    frame = pd.DataFrame(rng.random((6, 2)).round(2), index, ["x", "y"])
    frame.to_excel("x.xlsx")
    frame.to_csv("x.csv")
    autoenc(f"fit x.csv {PCA} m")
    assert np.array_equal(autoenc.array("encode m x.xlsx"), np.load("m/codes.npy"))


def test_users_text_stays_text(autoenc):
    name = '"""); import os #'
    pd.DataFrame({"id": ["=1+1", "-5", "@x"], name: [1, 3, 4], "=b": [2, 4, 9]}).to_csv(
        "x.csv", index=False
    )
    autoenc(f"fit x.csv {PCA} m")
    autoenc("decode m m/codes.csv --out back.csv")
    rows = read_csv("back.csv")
    assert [row["id"] for row in rows] == ["'=1+1", "-5", "'@x"] and list(rows[0]) == [
        "id",
        name,
        "'=b",
    ]
    assert_close(autoenc.array("encode m back.csv"), np.load("m/codes.npy"))
    assert b"import os" not in Path("m/model.py").read_bytes() + Path("m/model.pt").read_bytes()


def test_a_table_past_the_limit_is_refused(autoenc):
    Path("x.csv").write_text(",".join(["1"] * (2**20 + 1)))
    autoenc.fails("fit x.csv --out m", says="limit of 1048576")
