"""The Python package."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from autoenc import Autoencoder, load
from conftest import BINARY, ROOT, assert_close, curved
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

QUICK = {"train.steps": 100, "verdict.folds": 0, "verdict.fallback": False}


@parametrize_with_checks([Autoencoder(), Autoencoder(1, config="plain")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_python_and_the_command_give_the_same_model(autoenc, wine):
    wine["cellar"] = np.resize(["north", "south", None], len(wine))
    wine.to_csv("x.csv", index=False)
    autoenc("fit x.csv --dim 3 --seed 4 --out m")
    with pytest.warns(UserWarning, match="sample.*target"):
        model = Autoencoder(3, random_state=4).fit(wine)
    codes = np.load("m/codes.npy")
    assert np.array_equal(model.transform(wine[wine.columns[::-1]]), codes)
    assert np.array_equal(model.score_samples(wine), -autoenc.array("score m x.csv"))
    assert set(model.inverse_transform(codes)[:, -1]) <= {"north", "south"}
    assert_close(model.transform(wine[model.feature_names_in_].to_numpy()), codes)
    assert np.array_equal(clone(load("m")).fit_transform(wine[model.feature_names_in_]), codes)
    model.save("p")
    assert np.array_equal(autoenc.array("encode p x.csv"), codes)
    for copy in (load("m"), load("p"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.transform(wine), codes) and copy.verdict_ == model.verdict_
    with pytest.raises(ValueError, match="force"):
        model.save("m")
    with pytest.raises(ValueError, match='"ash"'):
        model.transform(wine.drop(columns="ash"))
    with pytest.warns(UserWarning, match='"ash"'):
        model.transform(wine.assign(ash=wine.ash * 100))


def test_tensors_lists_and_to_torch(rng):
    x = curved(rng, 200).reshape(200, 2, 4)
    model = Autoencoder(2, settings=QUICK).fit(torch.tensor(x, requires_grad=True))
    codes = model.transform(x.tolist())
    assert_close(model.to_torch().encode(torch.from_numpy(x)), codes)
    assert_close(model.transform(torch.from_numpy(x).bfloat16()), codes, 0.02)
    assert -model.score(x) == pytest.approx(
        ((model.inverse_transform(codes) - x) ** 2).sum((1, 2)).mean(), rel=1e-4
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "f2", "u1", "i8"])
def test_an_arrays_type_and_layout_change_no_code(rng, dtype):
    x = rng.integers(0, 200, (331, 7))
    model = Autoencoder(3, method="pca").fit(x)
    codes, typed = model.transform(x.astype(float)), x.astype(dtype)
    shifted = np.frombuffer(b" " + typed.tobytes(), dtype, offset=1).reshape(x.shape)
    for rows in typed, np.asfortranarray(typed), typed.repeat(2, 1)[:, ::2], shifted:
        assert np.array_equal(model.transform(rows), codes)
        assert np.array_equal(model.transform(rows[:5].copy("F")), codes[:5])


def test_a_frame_of_numbers_gives_what_its_text_does(rng):
    frame = pd.DataFrame(curved(rng, 300).astype(float)).add_prefix("c")
    frame = frame.assign(c0=rng.integers(0, 9, 300), c1=frame.c1.mask(frame.index % 7 == 3))
    model = Autoencoder(3, method="pca").fit(frame)
    codes = model.transform(frame.astype(object))
    for same in frame, frame.assign(note="x").iloc[:, ::-1], frame.rename(columns=str.upper):
        assert np.array_equal(model.transform(same), codes)
    with pytest.warns(UserWarning, match='"c2" has no values'):
        model.transform(frame.assign(c2=np.nan))
    with pytest.raises(ValueError, match=r'row 5, column "c2" is .*not finite'):
        model.transform(frame.assign(c2=frame.c2.mask(frame.index == 4, np.inf)))
    with pytest.raises(ValueError, match="same name"):
        model.transform(pd.concat([frame, frame.c2], axis=1))


def test_a_grid_search_over_a_pipeline():
    x, y = load_digits(return_X_y=True, as_frame=True)
    steps = (
        Autoencoder(settings=QUICK).set_output(transform="pandas"),
        StandardScaler(),
        LogisticRegression(),
    )
    search = GridSearchCV(
        make_pipeline(*steps), {"autoencoder__n_components": np.array([1, 12])}, cv=2, n_jobs=2
    )
    assert (
        search.fit(x, y).best_params_ == {"autoencoder__n_components": 12}
        and search.best_score_ > 0.85
    )


def test_warm_start_goes_on_training(rng):
    x = curved(rng, 300)
    model = Autoencoder(2, config="plain", warm_start=True).fit(x)
    error = -model.score(x)
    assert model.fit(x).history_[0]["train_loss"] == pytest.approx(error, rel=1e-5)


def test_the_users_torch_and_floats_are_left_alone():
    script = """
import numpy as np, torch, autoenc
torch.set_num_threads(2)
state = torch.get_rng_state()
for engine in ("dense", "autograd"):
    model = autoenc.Autoencoder(2, config="plain", n_jobs=1, settings={"train.engine": engine})
    model.fit(np.random.rand(200, 5)).to_torch()
assert torch.get_num_threads() == 2 and torch.equal(state, torch.get_rng_state())
assert np.float32(1e-38) / np.float32(100) > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fit_releases_the_gil_and_stops_on_ctrl_c(rng):
    def interrupt():
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    # A job in the background inherits a handler that ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = Autoencoder(2, config="plain", settings={"train.epochs": 200_000})
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(curved(rng, 5000))
    signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "metrics_")


def test_the_module_is_the_command():
    done = subprocess.run(
        [sys.executable, "-m", "autoenc", "inspect", "absent"], capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stderr.startswith("error: absent")


@pytest.mark.parametrize("name", ["inspect", "compare", "round_trip", "your_network"])
def test_notebook(name, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PATH", f"{BINARY.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    )
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    command = [sys.executable, "-m", "IPython", "--quick", ROOT / f"notebooks/{name}.ipynb"]
    monkeypatch.setenv("MPLBACKEND", "agg")
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)


def test_another_torch_than_that_of_the_build_is_refused_with_the_command(tmp_path):
    def imported_with(pin):
        record = tmp_path / "autoenc-0.1.0.dist-info/METADATA"
        record.parent.mkdir(exist_ok=True)
        record.write_text(f"Name: autoenc\nVersion: 0.1.0\nRequires-Dist: torch=={pin}\n")
        command = [sys.executable, "-c", "import autoenc"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert imported_with(torch.__version__.partition("+")[0]).returncode == 0
    refusal = imported_with("2.0.1").stderr
    assert "built against torch 2.0.1" in refusal
    assert "pip install --no-build-isolation ." in refusal
