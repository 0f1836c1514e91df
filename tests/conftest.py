import csv
import functools
import json
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from autoenc import reference
from interfaces import Command, Estimator
from sklearn.datasets import load_wine

ROOT = Path(__file__).parent.parent
BINARY = ROOT / "target/release/autoenc"
# Tests run side by side, where the idle threads of one libtorch would spin and starve another.
SHARING = {"OMP_WAIT_POLICY": "passive"}


class Shell:
    """Runs the real binary in a test's own folder, with no other environment."""

    def __init__(self, folder):
        self.folder = folder

    def call(self, line, *more, stdin=None, env=None):
        command = [BINARY, *line.split(), *map(str, more)]
        done = subprocess.run(
            command, cwd=self.folder, env=SHARING | (env or {}), input=stdin, capture_output=True
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def __call__(self, line, *more, **options):
        done = self.call(line, *more, **options)
        assert done.returncode == 0, done.stderr
        return done

    def json(self, line, *more):
        return json.loads(self(line, *more, "--json").stdout)

    def fails(self, line, *more, status=1, says=(), **options):
        done = self.call(line, *more, **options)
        assert done.returncode == status, done.stderr
        assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1, done.stderr
        for words in [says] if isinstance(says, str) else says:
            assert words in done.stderr
        return done

    def array(self, line, *more):
        self(line, *more, "--out", "result.npy")
        return np.load("result.npy")


@pytest.fixture
def autoenc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path)


@pytest.fixture(params=[Command, Estimator])
def fit(request, autoenc):
    return functools.partial(request.param, autoenc)


def public(name):
    """A file of the data cache. The test is skipped on a machine that lacks it."""
    path = Path(os.environ.get("AUTOENC_DATA", ""), name)
    if not path.exists():
        pytest.skip(f"no {name} under AUTOENC_DATA")
    return path


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    return reference.read_rows(str(ROOT / "assets/mnist/t10k-images-idx3-ubyte.gz")).numpy()


@pytest.fixture
def wine():
    frame = load_wine(as_frame=True).frame
    frame.insert(0, "sample", [f"{row:05}" for row in range(len(frame))])
    return frame


def sets(**settings):
    """`sets(train__lr=1)` is `--set train.lr=1`."""
    return [
        f"--set={key.replace('__', '.')}={value}".replace(" ", "")
        for key, value in settings.items()
    ]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def python_model(folder):
    return runpy.run_path(str(Path(folder, "model.py").absolute()))["load"]()


def assert_close(found, wanted, tolerance=1e-5):
    """Relative to the largest value."""
    found, wanted = (np.asarray(x.detach() if torch.is_tensor(x) else x) for x in (found, wanted))
    assert found.shape == wanted.shape
    assert np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max()


def curved(rng, rows, columns=8):
    """Near a surface of two dimensions, which PCA cannot follow."""
    latent = rng.uniform(-2, 2, (rows, 2))
    mixing = np.random.default_rng(1).normal(size=(2, columns))
    return (np.sin(latent @ mixing + 1) + 0.02 * rng.normal(size=(rows, columns))).astype("f4")
