"""No row of a file is lost without a word, and each row of the output can be traced to its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import read_csv

PCA = "--method pca --dim 2 --force --out"

WRITERS = {
    "pandas.csv": lambda frame, name: frame.to_csv(name, index=False),
    "windows.csv": lambda frame, name: frame.to_csv(name, index=False, lineterminator="\r\n"),
    "polars.csv": lambda frame, name: pl.from_pandas(frame).write_csv(name),
    "x.xlsx": lambda frame, name: frame.to_excel(name, index=False),
}


def series(rng, columns):
    """1,000 steps, of which 20 are empty."""
    steps = np.sin(np.arange(1000)[:, None] / 9 + np.arange(columns)).round(4)
    steps[rng.choice(np.arange(1, 999), 20, replace=False)] = np.nan
    return pd.DataFrame(steps).add_prefix("heat")


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_row_in_a_series_is_a_step(autoenc, rng, name, columns):
    frame = series(rng, columns)
    frame.to_parquet("x.parquet")
    WRITERS[name](frame, name)
    autoenc(f"fit x.parquet --window 16 {PCA} typed")
    assert "kept 20 rows of empty cells" in autoenc(f"fit {name} --window 16 {PCA} m").stderr
    codes = np.load("m/codes.npy")
    assert codes.shape == (1000, 2) and np.array_equal(codes, np.load("typed/codes.npy"))
    assert np.array_equal(autoenc.array(f"encode m {name}"), codes)


def test_a_counter_and_a_clock_with_gaps_are_no_features(autoenc, rng):
    frame = series(rng, 2)
    stamps = pd.DataFrame({"n": np.arange(1000), "time": np.arange(1000) / 2})
    frame.join(stamps.mask(frame.heat0.isna())).to_csv("x.csv", index=False)
    autoenc(f"fit x.csv --window 16 {PCA} m")
    rows = read_csv("m/codes.csv")
    assert len(rows) == 1000 and list(rows[0]) == ["n", "time", "code_1", "code_2"]


def test_the_ends_and_the_spacing_of_a_series(autoenc, rng):
    frame = series(rng, 1).fillna(0.5)
    text = frame.to_csv(index=False)
    Path("spaced.csv").write_text(text.replace("\n", "\n\n"))
    frame.iloc[[0, -1]] = np.nan
    frame.to_csv("ends.csv", index=False)
    Path("padded.csv").write_text(series(rng, 2).to_csv(index=False) + ",\n" * 30)
    for name in ("spaced.csv", "ends.csv", "padded.csv"):
        warnings = autoenc(f"fit {name} --window 16 {PCA} m").stderr
        assert len(np.load("m/codes.npy")) == 1000
    assert "left out the series' last 30 rows" in warnings


def test_rows_carry_their_lines_where_empty_ones_were_left_out(autoenc):
    Path("d").mkdir()
    Path("d/1.csv").write_text("Sales\na,b\n1,2.5\n,\n3,4.5\n\n,\n5,9.5\n,\n")
    Path("d/2.csv").write_text("a,b\n7,1.5\n")
    assert "left out 2 rows of empty cells" in autoenc(f"fit d/1.csv {PCA} m").stderr
    assert [row["source_line_id"] for row in read_csv("m/codes.csv")] == ["3", "5", "8"]
    autoenc("encode m d --out codes.csv")
    lines = [row["source_line_id"] for row in read_csv("codes.csv")]
    assert lines == ["d/1.csv:3", "d/1.csv:5", "d/1.csv:8", "d/2.csv:2"]
    autoenc("decode m codes.csv --out rows.csv")
    assert [row["source_line_id"] for row in read_csv("rows.csv")] == lines
    autoenc("encode m d/2.csv --out codes.csv")
    assert list(read_csv("codes.csv")[0]) == ["code_1", "code_2"]


@pytest.mark.parametrize("first", ["rising", "falling", "counting"])
def test_a_sorted_first_row_is_not_lost_in_silence(autoenc, rng, first):
    rows = rng.normal(size=(50, 8)).round(4)
    rows[0] = np.sort(rows[0])[:: -1 if first == "falling" else 1]
    if first == "counting":
        rows = np.vstack([np.arange(1, 9), rng.integers(0, 10, (49, 8))])
    np.savetxt("x.csv", rows, "%g", ",")
    warning = autoenc(f"fit x.csv --quiet {PCA} m").stderr
    assert "line 1" in warning and "--header false" in warning
    assert "--header" not in autoenc(f"fit x.csv --quiet --header false {PCA} m").stderr
    assert len(np.load("m/codes.npy")) == len(autoenc.array("encode m x.csv")) == 50


@pytest.mark.parametrize("names", [range(8), range(400, 480, 10), range(2016, 2024)])
def test_a_scale_above_the_columns_is_a_header_beyond_doubt(autoenc, rng, names):
    pd.DataFrame(rng.normal(size=(50, 8)), columns=names).to_csv("x.csv", index=False)
    assert "--header" not in autoenc(f"fit x.csv --quiet {PCA} m").stderr
    assert len(np.load("m/codes.npy")) == 50


def test_the_name_that_pandas_gives_a_single_column(autoenc, rng):
    pd.Series(rng.normal(size=100)).to_csv("x.csv", index=False)
    assert "--header true" in autoenc(f"fit x.csv --quiet --window 4 {PCA} m").stderr
    autoenc(f"fit x.csv --header true --window 4 {PCA} m")
    assert len(np.load("m/codes.npy")) == 100
