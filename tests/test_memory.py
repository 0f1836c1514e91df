"""A job that the memory cannot hold is refused before it starts, with its need."""

import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, SHARING

HUGE = "--set model.hidden=[15000,15000]"


def capped(line, gigabytes, limit=resource.RLIMIT_DATA):
    """Each thread reserves address space of its own, so their number is fixed."""
    cap = int(gigabytes * 1e9)
    return subprocess.run(
        [BINARY, *line.split(), "--threads", "2"],
        env=SHARING,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(limit, (cap, cap)),
    )


def stated_need(done):
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    return float(re.search(r"needs about ([\d.]+) GB of memory", done.stderr)[1])


@pytest.fixture(autouse=True)
def rows(autoenc, rng):
    np.save("x.npy", rng.normal(size=(300, 10)).astype("f4"))


@pytest.mark.parametrize(
    ("limit", "name"), [(resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")]
)
def test_a_network_that_is_too_large_is_refused_and_the_old_model_stays(autoenc, limit, name):
    autoenc("fit x.npy --method pca --dim 2 --out m")
    weights = Path("m/weights.safetensors").read_bytes()
    done = capped(f"fit x.npy --dim 3 {HUGE} --out m --force", 6, limit)
    # Its 450 million weights and Adam's two moments alone take 5.4 GB.
    assert stated_need(done) > 5.4
    assert name in done.stderr and "model.hidden" in done.stderr
    assert Path("m/weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize("engine", ["dense", "autograd"])
def test_the_stated_need_is_enough(engine):
    line = "fit x.npy --config plain --dim 3 --set model.hidden=[3000,3000] --set train.epochs=4"
    line += f" --set train.engine={engine} --out m"
    refused = capped(line, 0.7)
    in_use = 0.7 - float(re.search(r"has ([\d.]+) GB left", refused.stderr)[1])
    done = capped(line, in_use + 1.05 * stated_need(refused))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("fit tall.npy --method isomap --set model.landmarks=20000 --out n", "model.landmarks"),
        ("fit tall.npy --method lle --set model.neighbors=200 --out n", "model.neighbors"),
        ("fit text.txt --config cbow --dim 5000000 --out n", "model.dim"),
        ("probe m x.npy --labels y.npy --set probe.hidden=[15000,15000]", "probe.hidden"),
        ("sample m --count 100000000 --out new.npy", "draw fewer"),
    ],
)
def test_other_large_jobs_are_refused(autoenc, rng, line, advice):
    np.save("tall.npy", rng.normal(size=(30_000, 20)))
    np.save("y.npy", rng.integers(0, 2, 300))
    Path("text.txt").write_text(" ".join("abcdefghijklmnopqrstuvwxyz"))
    autoenc("fit x.npy --config variational --dim 2 --set train.epochs=1 --out m")
    done = capped(line, 1.5)
    assert stated_need(done) > 1.5 and advice in done.stderr


def test_python_raises_memory_error_and_goes_on():
    script = """
import resource, numpy as np, pytest
from autoenc import Autoencoder
resource.setrlimit(resource.RLIMIT_DATA, (6 * 10**9, 6 * 10**9))
x = np.load("x.npy")
with pytest.raises(MemoryError, match="needs about .* GB"):
    Autoencoder(3, settings={"model.hidden": [15000, 15000]}).fit(x)
assert Autoencoder(3, method="pca").fit_transform(x).shape == (300, 3)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
