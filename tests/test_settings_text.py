"""config.yaml means the same to PyYAML, which reads YAML 1.1, as it does to us."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from autoenc import load
from conftest import curved
from sklearn.base import clone

NAMES = [
    *["no", "Yes", "ON", "off", "y", "null", "True", "~", "=", "<<", ".inf", ".NaN"],
    *["12:30", "1:30:00.5", "2024-01-31", "2024-01-31 10:00:00", "1_000", "010", "0o7", "0x1F"],
    *["0b11", "1e3", "1e-7", "1.5", "+1", "rate: 1e-7", "a #b", "- a", "[a]", "{a}", "a, b"],
    *["*a", "&a", "!a", "|", "%a", "@a", "'a'", 'a "b"', "a\\n", "größe", "重量", "a😀"],
    *["a\nb: 1e-7", "a\tc", "a\u0085d", "a\u00a0e", "a\u2028f", "a\u007fg", "a\ufeffh"],
]


@pytest.fixture
def frame(autoenc, rng):
    frame = pd.DataFrame(curved(rng, 60)).add_prefix("c")
    frame = frame.join(pd.DataFrame(rng.normal(size=(60, len(NAMES))), columns=NAMES))
    frame.to_parquet("x.parquet")
    return frame


def test_any_column_name_stays_a_name(autoenc, frame):
    autoenc("fit x.parquet --method pca --dim 2 --out m", *[f"--drop={name}" for name in NAMES])
    settings = yaml.safe_load(Path("m/config.yaml").read_text())
    assert settings["data"]["drop"] == load("m").settings["data"]["drop"] == NAMES
    autoenc("fit x.parquet --config m/config.yaml --out again")
    assert load("again").settings["data"] == settings["data"]
    with pytest.warns(UserWarning, match="left out"):
        assert np.array_equal(clone(load("m")).fit_transform(frame), np.load("m/codes.npy"))


@pytest.mark.parametrize("number", [1e-7, 1.5e-9, 1e21, 2.5e30, 3.0])
def test_any_number_stays_a_number(autoenc, rng, number):
    np.save("x.npy", curved(rng, 60))
    autoenc(f"fit x.npy --method pca --dim 2 --set train.lr={number!r} --out m")
    settings = yaml.safe_load(Path("m/config.yaml").read_text())
    assert settings["train"]["lr"] == number
    # The same settings were recorded as JSON, before `auto` was resolved.
    given = json.loads(Path("m/metrics.json").read_text())["given"]
    assert settings["words"] == given["words"] and settings["compare"] == given["compare"]


def test_load_reads_the_bare_names_that_the_last_release_wrote(autoenc, frame):
    autoenc("fit x.parquet --method pca --dim 2 --drop no --drop 12:30 --out m")
    config = Path("m/config.yaml")
    quoted = 'drop: ["no", "12:30"]'
    assert quoted in config.read_text()
    config.write_text(config.read_text().replace(quoted, "drop:\n  - no\n  - 12:30"))
    assert load("m").settings["data"]["drop"] == ["no", "12:30"]
