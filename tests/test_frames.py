"""One frame gives one result: as a file of any format, and in pandas, polars or pyarrow."""

import datetime as dt
import uuid
import warnings
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from autoenc import Autoencoder, load
from conftest import assert_close, read_csv
from sklearn.decomposition import PCA as ReferencePCA

PCA = "--method pca --dim 2 --force --out"
ROWS = 40


def fit(frame, **options):
    """Without the warning that names the ids."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "left out .* as ids")
        return Autoencoder(2, method="pca", **options).fit(frame)


def numbers(rng, rows=ROWS):
    return pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])


def random_frame(rng):
    """Columns of random types in a random order, most of them with gaps."""
    rows = int(rng.integers(25, 60))

    def pick(values):
        return [values[at] for at in rng.integers(len(values), size=rows)]

    def whole(low, high):
        return rng.integers(low, high, rows)

    moments = pd.Timestamp("2024-03-01") + pd.to_timedelta(whole(0, 10**7), "s")
    typed = {
        "double": pd.Series(rng.normal(size=rows).round(6)),
        "three_decimals": pd.Series(whole(1000, 9999) / 1000),
        # Eighths are the same number in every width, and in decimal text.
        "single": pd.Series(whole(-99, 99) / 8, dtype="float32"),
        "half": pd.Series(whole(-99, 99) / 8, dtype="float16"),
        "long": pd.Series(whole(-(10**9), 10**9)),
        "byte": pd.Series(whole(0, 255), dtype="uint8"),
        "nullable": pd.Series(whole(-50, 50), dtype="Int32"),
        "arrow_backed": pd.Series(whole(0, 500) / 4, dtype="float64[pyarrow]"),
        "flag": pd.Series(pick([True, False])),
        "nullable_flag": pd.Series(pick([True, False]), dtype="boolean"),
        "money": pd.Series([Decimal(int(it)).scaleb(-2) for it in whole(0, 99_999)]),
        "town": pd.Series(pick(["Zürich", "Oslo", "São Paulo, SP", 'The "Hub"'])),
        "boxed_text": pd.Series(pick(["yes", "no", "maybe"]), dtype=object),
        "grade": pd.Series(pick(["low", "mid", "high"]), dtype="category"),
        "size": pd.Series(pick([10, 20, 30]), dtype="category"),
        "wait": pd.Series(pd.to_timedelta(whole(1, 10**6), "s")).dt.as_unit(pick(["s", "ns"])[0]),
        "seen": pd.Series(moments).dt.as_unit(pick(["ms", "us", "ns"])[0]),
        "born": pd.Series(moments.date),
        "opens": pd.Series(moments.time),
        "hash_id": pd.Series(whole(2**60, 2**62)),
        "token": pd.Series([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(rows)]),
        "species": pd.Series(pick(["cat", "dog"]), dtype=pick(["category", "str"])[0]),
        "nothing": pd.Series([None] * rows),
    }
    frame = numbers(rng, rows)
    for name in rng.permutation(list(typed))[: rng.integers(8, len(typed) + 1)]:
        column = typed[name]
        if rng.random() < 0.6 and name not in ("flag", "hash_id"):
            column = column.mask(rng.random(rows) < 0.15)
        frame.insert(int(rng.integers(len(frame.columns) + 1)), str(name), column)
    return frame


@pytest.mark.parametrize("seed", range(8))
def test_a_random_frame_gives_the_same_codes_however_it_arrives(autoenc, seed):
    frame = random_frame(np.random.default_rng(seed))
    frame.to_csv("x.csv", index=False)
    frame.to_parquet("x.parquet", row_group_size=16)
    # A workbook has no type for durations, and pandas would write them as bare fractions of a day.
    frame.astype({"wait": "string"} if "wait" in frame else {}).to_excel("x.xlsx", index=False)
    table = pa.Table.from_pandas(frame)
    in_polars = pl.from_arrow(table.replace_schema_metadata())
    # Text files cannot say that numbers are categories, and polars has only categories of text.
    told = "--categorical size" if "size" in frame else ""
    settings = {"data.categorical": ["size"]} if told else None
    in_polars.write_parquet("polars.parquet")

    model = fit(frame)
    codes = model.transform(frame)
    model.save("m")
    ids = {"seen", "born", "opens", "hash_id", "token", "species", "nothing"}
    assert list(model.feature_names_in_) == [name for name in frame if name not in ids]
    files = {"x.csv": told, "x.xlsx": told, "x.parquet": "", "polars.parquet": told}
    for name, flags in files.items():
        autoenc(f"fit {name} {flags} {PCA} other")
        assert np.array_equal(np.load("other/codes.npy"), codes), name
        assert np.array_equal(autoenc.array(f"encode m {name}"), codes), name
    chunked = pa.concat_tables([table[:7], table[7:]])
    for other, given in [(table, None), (chunked, None), (in_polars, settings)]:
        assert np.array_equal(fit(other, settings=given).transform(frame), codes)
        assert np.array_equal(model.transform(other), codes)
        assert np.array_equal(model.transform(other[3:4]), codes[3:4])


def test_whole_number_categories_with_a_gap_are_one_level_each(autoenc, rng):
    frame = numbers(rng).assign(size=pd.Categorical([10, 20, None, 30] * 10))
    whole = frame.dropna()
    frame.astype({"size": float}).to_csv("x.csv", index=False)
    frame.to_parquet("x.parquet")
    autoenc(f"fit x.csv --categorical size {PCA} csv")
    autoenc(f"fit x.parquet {PCA} parquet")
    codes = np.load("csv/codes.npy")[whole.index]
    assert autoenc.json("inspect parquet")["data"]["columns"][3]["levels"] == ["10", "20", "30"]
    for model in (fit(frame), load("csv"), load("parquet")):
        for dtype in ("category", int, float, "float32", "Int64", str, object):
            with warnings.catch_warnings(action="error"):
                assert np.array_equal(model.transform(whole.astype({"size": dtype})), codes)


def test_a_category_is_found_by_its_value(autoenc, rng):
    frame = numbers(rng).assign(dose=["0.10", "1.25"] * 20, treated=["True"] * 9 + ["False"] * 31)
    frame.to_csv("x.csv", index=False)
    autoenc(f"fit x.csv --categorical dose --categorical treated {PCA} m")
    typed = pd.read_csv("x.csv")
    singles = typed.astype({"dose": "f4"})
    for same in (typed, typed.astype({"treated": int}), singles, singles.astype({"dose": "f8"})):
        assert np.array_equal(load("m").transform(same), np.load("m/codes.npy"))


KEY = uuid.UUID("d73e1f00-0000-4000-8000-00000000beef")
NOON = dt.datetime(2024, 7, 1, 12, 30, 5, 250_000)
IDS = {
    "decimal": (pa.array([Decimal(1000)], pa.decimal128(20, 0)), "1000"),
    "long decimal": (pa.array([Decimal(10**25 + 1)]), "1" + "0" * 24 + "1"),
    "unsigned": (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
    "uuid": (pa.array([KEY.bytes], pa.uuid()), str(KEY)),
    "binary": (pa.array([b"\xd7\x3e\x00"]), "d73e00"),
    "text as binary": (pa.array(["Zürich".encode()]), "Zürich"),
    "naive": (pa.array([NOON], pa.timestamp("ns")), "2024-07-01 12:30:05.250"),
    "utc": (pa.array([NOON], pa.timestamp("ms", "UTC")), "2024-07-01 12:30:05.250+00:00"),
    "zone": (pa.array([NOON], pa.timestamp("us", "Europe/Oslo")), "2024-07-01 14:30:05.250+02:00"),
    "midnight": (pa.array([dt.datetime(2024, 7, 1)]), "2024-07-01"),
    "date": (pa.array([NOON.date()], pa.date64()), "2024-07-01"),
    "time of day": (pa.array([dt.time(9, 5)], pa.time64("ns")), "09:05:00"),
    "month": (pa.array(pd.period_range("2024-07", periods=1, freq="M").array), "2024-07"),
    "quarter": (pa.array(pd.period_range("2024-07", periods=1, freq="Q").array), "2024Q3"),
}


@pytest.mark.parametrize("kind", IDS)
def test_an_id_comes_out_as_it_is_written(autoenc, rng, kind):
    cell, text = IDS[kind]
    table = pa.table(numbers(rng)).append_column("id", cell.take([0] * (ROWS - 1) + [None]))
    pq.write_table(table, "x.parquet")
    autoenc(f"fit x.parquet {PCA} file")
    fit(table).save("frame")
    for folder in ("file", "frame"):
        ids = [row["id"] for row in read_csv(f"{folder}/codes.csv")]
        assert ids == [text] * (ROWS - 1) + [""]


@pytest.mark.parametrize(
    ("index", "name", "second"),
    [
        (pd.RangeIndex(100, 100 + 2 * ROWS, 2, name="visit"), "visit", "102"),
        (pd.Index(np.arange(ROWS)[::-1] ** 2), "__index_level_0__", "1444"),
        (pd.date_range("2024-01-01", periods=ROWS, name="on"), "on", "2024-01-02"),
    ],
)
def test_the_index_names_the_rows_and_is_no_feature(autoenc, rng, index, name, second):
    frame = numbers(rng).set_index(index)
    frame.to_parquet("x.parquet")
    autoenc(f"fit x.parquet {PCA} file")
    with warnings.catch_warnings(action="error"):
        Autoencoder(2, method="pca").fit(frame).save("pandas")
    fit(pa.table(frame)).save("arrow")
    for folder in ("file", "pandas", "arrow"):
        assert read_csv(f"{folder}/codes.csv")[1][name] == second
        assert list(load(folder).feature_names_in_) == ["a", "b", "c"]
    # A frame that was made from an array has no names, and its index is no column of the array.
    bare = frame.set_axis(range(3), axis=1)
    assert fit(bare).n_features_in_ == 3
    of_array = fit(frame.to_numpy())
    assert np.array_equal(of_array.transform(bare), of_array.transform(frame.to_numpy()))


@pytest.mark.parametrize(
    "values", [[1.5, 2.5], [True, False], [b"x", b"y"], [Decimal(7), Decimal(9)]]
)
def test_categories_of_any_type_stay_categories_in_parquet(autoenc, rng, values):
    frame = numbers(rng).assign(kind=pd.Categorical([*values, None, values[0]] * 10))
    frame.to_parquet("x.parquet")
    autoenc(f"fit x.parquet {PCA} m")
    assert len(autoenc.json("inspect m")["data"]["columns"][3]["levels"]) == 2
    assert np.array_equal(fit(frame).transform(frame), np.load("m/codes.npy"))


def test_durations_are_seconds_in_every_unit(autoenc, rng):
    seconds = rng.integers(1, 10**6, ROWS)
    frame = numbers(rng).assign(wait=pd.to_timedelta(seconds, "s"))
    model = Autoencoder(4, method="pca").fit(frame)
    model.save("m")
    for unit in ("s", "ms", "us", "ns"):
        same = frame.assign(wait=frame.wait.dt.as_unit(unit))
        same.to_parquet("x.parquet")
        assert_close(autoenc.array("reconstruct m x.parquet")[:, 3], seconds)
        assert_close(model.reconstruct(same)[:, 3], seconds)


def test_a_model_of_plain_counts_gets_the_counts_of_a_duration(rng):
    frame = numbers(rng).assign(wait=rng.integers(1, 10**6, ROWS))
    model = fit(frame)
    with pytest.warns(UserWarning, match='"wait" holds durations.* a second is read as 1000$'):
        codes = model.transform(frame.astype({"wait": "timedelta64[ms]"}))
    assert np.array_equal(codes, model.transform(frame))


def test_duckdbs_intervals_keep_their_months(autoenc):
    query = """select sin(i) as a, cos(i) as b, uuid() as id,
        to_months((i % 3)::int) + to_days((i % 5)::int) + to_seconds(i) as wait
        from range(40) t(i)"""
    duckdb.sql(query).write_parquet("x.parquet")
    seconds = duckdb.sql(query).df().wait.dt.total_seconds()
    autoenc("fit x.parquet --method pca --dim 3 --out m")
    assert_close(autoenc.array("reconstruct m x.parquet")[:, 2], seconds)
    assert np.array_equal(load("m").transform(duckdb.sql(query)), np.load("m/codes.npy"))
    assert uuid.UUID(read_csv("m/codes.csv")[0]["id"]).version == 4


def test_a_wide_frame_gives_one_result_in_a_batch_of_any_size(rng):
    frame = pd.DataFrame(rng.normal(size=(10_000, 30))).add_prefix("c")
    frame = frame.assign(c0=rng.integers(0, 9, 10_000), c1=frame.c1.astype("f4"))
    model = fit(frame)
    codes = model.transform(frame)
    for same in (frame, frame.assign(note="x").iloc[:, ::-1], frame.astype({"c0": "Int64"})):
        assert np.array_equal(model.transform(same[:5]), codes[:5])
    with pytest.warns(UserWarning, match='"c2" has no values'):
        model.transform(frame[:5].assign(c2=np.nan))


def test_a_cell_of_no_type_is_missing(rng):
    frame = numbers(rng) + 5
    model = fit(frame)
    wanted = model.transform(frame[:1].assign(b=np.nan))
    for row in (frame[:1].assign(b=None), pl.from_pandas(frame[:1]).with_columns(b=None)):
        assert np.array_equal(model.transform(row), wanted)


def test_a_full_stop_or_padding_makes_no_new_category(rng):
    clean = numbers(rng).assign(home=["rent", "owner"] * 20)
    typed = clean.assign(home=["rent", "owner", "Rent.", "owner\0"] * 10)
    assert np.array_equal(fit(typed).transform(typed), fit(clean).transform(clean))


def test_arrows_tables_are_matched_by_name(rng):
    frame = numbers(rng)
    model = fit(frame)
    moved = pa.table(frame[["c", "a", "b"]])
    for same in (moved, moved.to_batches()[0], moved.to_reader(), pl.from_arrow(moved)):
        assert np.array_equal(model.transform(same), model.transform(frame))
    with pytest.raises(ValueError, match='lacks 1 column that the model needs: "a"'):
        model.transform(moved.drop_columns("a"))
    with pytest.raises(ValueError, match="no rows"):
        model.transform(moved[:0])


def test_columns_that_arrow_has_no_type_for(rng):
    frame = numbers(rng)
    plain = frame.assign(
        mixed=[1.5, 2, 3.5, np.nan] * 10,
        words=["1", "two", "3.5", "two"] * 10,
        sparse=[0, 0, 0, 2.5] * 10,
        swapped=frame.a**2,
        band=pd.cut(frame.b, 3).astype(str),
    )
    odd = plain.assign(
        mixed=pd.Series([1.5, "2", Decimal("3.5"), pd.NA] * 10, dtype=object),
        words=pd.Series([1, "two", 3.5, "two"] * 10, dtype=object),
        sparse=plain["sparse"].astype("Sparse[float]"),
        swapped=plain.swapped.to_numpy().astype(">f8"),
        band=pd.cut(frame.b, 3),
    )
    told = {"data.categorical": ["words"]}
    codes = fit(plain, settings=told).transform(plain)
    assert np.array_equal(fit(odd, settings=told).transform(odd), codes)
    assert np.array_equal(fit(odd, settings=told).transform(odd[::3]), codes[::3])


def test_polars_own_types(rng, tmp_path):
    keys = [uuid.UUID(bytes=rng.bytes(16)) for _ in range(ROWS)]
    frame = numbers(rng).assign(count=rng.integers(0, 9, ROWS), level=["low", "high"] * 20)
    typed = pl.from_pandas(frame).with_columns(
        pl.col("count").cast(pl.Int128),
        pl.col("level").cast(pl.Enum(["high", "low", "unused"])),
        id=pl.Series(keys, dtype=pl.Object),
        nothing=None,
    )
    model = fit(typed)
    assert np.array_equal(model.transform(typed), fit(frame).transform(frame))
    model.save(tmp_path / "m")
    assert read_csv(tmp_path / "m/codes.csv")[0]["id"] == str(keys[0])


def test_a_column_of_vectors_gives_a_feature_for_each_place(autoenc, rng):
    vectors = rng.normal(size=(ROWS, 6)).astype("f4") * np.arange(1, 7, dtype="f4")
    frame = pd.DataFrame({"id": range(ROWS), "embedding": list(vectors)})
    frame.to_parquet("x.parquet", row_group_size=16)
    autoenc(f"fit x.parquet --scale none {PCA} m")
    codes = np.load("m/codes.npy")
    assert_close(abs(codes), abs(ReferencePCA(2).fit_transform(vectors)))
    model = load("m")
    assert list(model.feature_names_in_) == [f"embedding[{at}]" for at in range(6)]
    arrays = pl.DataFrame({"embedding": vectors})
    for same in (frame, arrays, arrays.cast(pl.List(pl.Float64)), pa.table(frame)):
        assert np.array_equal(model.transform(same), codes)
        assert np.array_equal(model.transform(same[5:9]), codes[5:9])
    matrices = pl.DataFrame({"embedding": vectors.reshape(ROWS, 2, 3)})
    assert np.array_equal(fit(matrices, settings={"data.scale": "none"}).transform(matrices), codes)
    with pytest.raises(ValueError, match='"embedding" has longer vectors'):
        model.transform(pl.DataFrame({"embedding": np.tile(vectors, 2)}))
    with pytest.raises(ValueError, match=r'lacks 1 column .*"embedding\[5\]"'):
        model.transform(pl.DataFrame({"embedding": vectors[:, :5]}))


def test_missing_dropped_and_ragged_vectors(autoenc, rng):
    frame = numbers(rng)
    pairs = [None, [None, 2.5], *rng.normal(size=(ROWS - 2, 2)).tolist()]
    spread = pd.DataFrame([pair or [None, None] for pair in pairs], columns=["v[0]", "v[1]"])
    frame.join(spread).to_csv("x.csv", index=False)
    others = {"ragged": [[1], [1, 2]] * 20, "tags": [["x"]] * ROWS, "record": [{"x": 1}] * ROWS}
    frame.assign(v=pairs, **others).to_parquet("x.parquet")
    autoenc(f"fit x.csv {PCA} flat")
    assert 'left out "ragged", "tags", "record"' in autoenc(f"fit x.parquet {PCA} m").stderr
    assert np.array_equal(np.load("m/codes.npy"), np.load("flat/codes.npy"))
    codes = np.load("m/codes.npy")
    typed = pl.read_parquet("x.parquet", columns=["a", "b", "c", "v"])
    for batch in (frame.assign(v=pairs)[:1], typed[:1]):
        assert np.array_equal(load("m").transform(batch), codes[:1])
    autoenc(f"fit x.parquet --drop v {PCA} m")
    assert list(load("m").feature_names_in_) == ["a", "b", "c"]


def test_partitions_are_read_as_pandas_reads_them(autoenc, rng):
    frame = numbers(rng).assign(site=["a/b", "São Paulo"] * 20, year=[2023] * 15 + [2024] * 25)
    frame.to_parquet("d", partition_cols=["year", "site"])
    part = next(Path("d").rglob("*.parquet"))
    attempt = Path("d/_temporary/0", part.relative_to("d"))
    attempt.parent.mkdir(parents=True)
    attempt.write_bytes(part.read_bytes())
    pq.write_table(pq.ParquetFile(part).read()[:0], part.with_name("empty.parquet"))
    whole = pd.read_parquet("d")
    assert len(whole) == ROWS
    codes = fit(whole).transform(whole)
    for source in ("d", "./d/", "d/**/*.parquet", "./d/year=*/*/*.parquet"):
        autoenc(f"fit {source} {PCA} m")
        assert np.array_equal(np.load("m/codes.npy"), codes), source
    levels = [column.get("levels") for column in autoenc.json("inspect m")["data"]["columns"]]
    assert levels[3] == ["2024", "2023"] and sorted(levels[4]) == ["São Paulo", "a/b"]
    autoenc(f"fit d/year=2024 {PCA} m")
    assert list(load("m").feature_names_in_) == ["a", "b", "c", "site"]


def test_a_partition_of_nulls_and_one_that_the_files_repeat(autoenc, rng):
    frame = pl.from_pandas(numbers(rng).assign(label=["x"] * 30 + [None] * 10))
    frame.write_parquet("polars", partition_by="label")
    frame.to_pandas().to_parquet("pandas", partition_cols=["label"])
    for folder in ("polars", "pandas"):
        autoenc(f"fit {folder} {PCA} m")
        assert sorted(row["label"] for row in read_csv("m/codes.csv")) == [""] * 10 + ["x"] * 30


def test_shards_with_no_rows(autoenc, rng):
    Path("d").mkdir()
    frame = numbers(rng)
    frame[:0].to_csv("d/0.csv", index=False)
    frame[:0].to_parquet("d/1.parquet")
    autoenc.fails("fit d --out m", says="none of its files has rows")
    frame.to_csv("d/2.csv", index=False)
    autoenc(f"fit d {PCA} m")
    assert np.array_equal(np.load("m/codes.npy"), fit(frame).transform(frame))


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "a Delta table"), ("metadata/v1.metadata.json", "an Iceberg table")],
)
def test_a_table_with_a_log_is_refused_by_name(autoenc, rng, log, name):
    numbers(rng).assign(site="x").to_parquet("d", partition_cols=["site"])
    Path("d", log).parent.mkdir()
    Path("d", log).write_text("{}")
    for source in ("d", "d/site=x", "d/*/*.parquet"):
        autoenc.fails(f"fit {source} --out m", says=name)


def test_a_damaged_parquet_file_is_an_error_and_no_panic(autoenc):
    rng = np.random.default_rng(3)
    frame = random_frame(rng)
    frame.assign(v=[[1.0, 2.0]] * len(frame)).to_parquet("x.parquet", compression=None)
    sound = np.fromfile("x.parquet", np.uint8)
    footer = int.from_bytes(sound[-8:-4].tobytes(), "little")
    refused = 0
    for _ in range(20):
        damaged = sound.copy()
        damaged[rng.integers(4, len(sound) - footer, 8)] = rng.integers(0, 256, 8)
        damaged.tofile("y.parquet")
        done = autoenc.call(f"fit y.parquet {PCA} m")
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr
        refused += done.returncode
    assert refused > 0
