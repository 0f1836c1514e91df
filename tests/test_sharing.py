"""Models, pickles and exports hold no ids, labels or rows, unless the method needs them."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from autoenc import Autoencoder, load
from conftest import ROOT, curved, read_csv

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
QUICK = {"train.steps": 20, "verdict.folds": 0}
SHAREABLE = {
    "model.json",
    "weights.safetensors",
    "model.py",
    "model.pt",
    "config.yaml",
    "history.csv",
    "metrics.json",
}


def patients(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(curved(rng, rows)).add_prefix("c")
    frame.insert(0, "patient_id", [f"SECRET-{row:06}" for row in range(rows)])
    return frame.assign(diagnosis=rng.choice(["SECRET-flu", "SECRET-gout"], rows))


def unpacked(path):
    """A file's bytes; for the zip files of PyTorch, those of their members."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def assert_holds_no_rows(stored, codes):
    assert b"SECRET" not in stored and b"digest" not in stored
    assert not any(code.tobytes() in stored for code in codes[:50])


@pytest.fixture
def frame(autoenc):
    patients(300).to_csv("x.csv", index=False)
    return pd.read_csv("x.csv")


@pytest.mark.parametrize("method", ["autoencoder", "pca", "lda"])
def test_a_pickle_holds_no_ids_labels_or_codes(autoenc, frame, method):
    autoenc(f"fit x.csv --method {method} --dim 1 --set train.steps=20 --out m")
    fitted = Autoencoder(1, method=method, settings=QUICK).fit(frame, frame.diagnosis)
    for model in fitted, load("m"):
        stored = pickle.dumps(model)
        codes = model.transform(frame)
        assert_holds_no_rows(stored, codes.reshape(-1, 2))
        copy = pickle.loads(stored)
        assert np.array_equal(copy.transform(frame), codes)
        assert (copy.verdict_, copy.metrics_) == (model.verdict_, model.metrics_)


def test_a_pickle_does_not_grow_with_the_rows(autoenc):
    sizes = []
    # The threshold rests on a sample of the rows, which is at its largest in both.
    for rows in 50_000, 200_000:
        model = Autoencoder(3, method="pca").fit(patients(rows))
        model.save(f"m{rows}")
        sizes += [len(pickle.dumps(model)), len(pickle.dumps(load(f"m{rows}")))]
    assert max(sizes) < 1.1 * min(sizes) and max(sizes) < 50_000


def test_an_old_pickle_loses_its_rows_when_it_is_stored_again():
    stored = (ROOT / "tests/stored/affb241/estimator/model.pickle").read_bytes()
    assert b"codes.csv" in stored
    assert b"codes.csv" not in pickle.dumps(pickle.loads(stored))


def test_save_writes_the_codes_unless_the_model_came_from_a_pickle(frame):
    model = Autoencoder(2, method="pca").fit(frame)
    copy = pickle.loads(pickle.dumps(model))
    model.save("whole")
    assert np.array_equal(np.load("whole/codes.npy"), model.transform(frame))
    assert [row["patient_id"] for row in read_csv("whole/codes.csv")] == list(frame.patient_id)
    copy.save("of_pickle")
    model.save("public", shareable=True)
    for folder in "of_pickle", "public":
        assert {path.name for path in Path(folder).iterdir()} == SHAREABLE
        assert load(folder).verdict_ == model.verdict_


def test_exports_hold_no_rows_and_the_shareable_folder_is_a_model(autoenc, frame):
    autoenc("fit x.csv --config network --dim 2 --set train.steps=20 --out m")
    codes = np.load("m/codes.npy")
    assert b"SECRET" in Path("m/report.html").read_bytes()
    for form in "shareable", "onnx", "torchscript", "state-dict":
        assert autoenc(f"export m --format {form} --out out/{form}").stderr == ""
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert_holds_no_rows(unpacked(path), codes)
    assert {path.name for path in Path("out/shareable").iterdir()} == SHAREABLE
    assert np.array_equal(autoenc.array("encode out/shareable x.csv"), codes)
    assert np.array_equal(
        autoenc.array("score out/shareable x.csv"), autoenc.array("score m x.csv")
    )
    assert autoenc("inspect out/shareable").stdout == autoenc("inspect m").stdout
    assert np.array_equal(load("out/shareable").transform(frame), codes)


def test_a_shareable_export_replaces_only_another_model_and_leaves_none_of_its_rows(autoenc, frame):
    for folder in "m", "other":
        autoenc(f"fit x.csv --method pca --dim 2 --out {folder}")
    autoenc.fails("export m --format shareable --out ./m/ --force", status=2, says="own folder")
    autoenc.fails("export m --format shareable --out other", says="--force")
    assert Path("m/codes.csv").exists() and Path("other/codes.csv").exists()
    autoenc("export m --format shareable --out other --force")
    assert {path.name for path in Path("other").iterdir()} == SHAREABLE


@pytest.mark.parametrize("method", ["lle", "isomap"])
def test_a_neighbour_map_says_that_it_holds_its_rows(autoenc, frame, method):
    done = autoenc(f"fit x.csv --method {method} --quiet --out m")
    assert "holds its 300 training rows" in done.stderr
    autoenc.fails("export m --format shareable --out public", status=2, says="training rows")
    with pytest.warns(UserWarning, match="holds its 300 training rows"):
        model = Autoencoder(method=method).fit(frame)
    assert b"SECRET" not in pickle.dumps(model)
    with pytest.raises(ValueError, match="training rows"):
        model.save("public", shareable=True)
    assert not Path("public").exists()


def test_vectors_of_a_tables_cells_say_that_they_hold_them(autoenc, frame):
    wards = np.resize(["east", "west"], len(frame))
    frame.assign(ward=wards, doctor=np.sort(wards)).to_csv("x.csv", index=False)
    for line in "fit x.csv --config cbow --out m", "export m --format shareable --out public":
        assert 'holds the values of "ward", "doctor"' in autoenc(line).stderr


def test_a_prototype_is_not_the_code_of_a_copied_row(autoenc, rng):
    np.save("x.npy", np.repeat(curved(rng, 20), 60, 0))
    autoenc("fit x.npy --config contractive --dim 2 --set train.epochs=1 --out m")
    prototypes = np.array(json.loads(Path("m/model.json").read_text())["prototypes"])
    distances = np.linalg.norm(prototypes[:, None] - np.load("m/codes.npy"), axis=2)
    assert distances.min() > 1e-4
