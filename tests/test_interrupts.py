"""Ctrl-C stops every command and every Python call, and a finished model stays."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, SHARING

# Each job here would run far longer than this. It is more than the 2 s that we promise, so
# that a busy machine fails no test.
PATIENCE = 6


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def interrupt_at_work(process, seconds=1.5):
    """Waits for `seconds` more of processor time, which means the same under any load."""

    def used():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    goal = used() + seconds
    while used() < goal:
        assert process.poll() is None, "the job ended before it could be interrupted"
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)


@pytest.fixture
def start():
    processes = []

    def start(*command, env=None):
        # A job in the background inherits a handler that ignores the signal.
        process = subprocess.Popen(
            command,
            env=env,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupts")
    rng = np.random.default_rng(0)
    np.save(folder / "tall.npy", rng.normal(size=(100_000, 40)).astype("f4"))
    np.save(folder / "small.npy", rng.normal(size=(50, 40)).astype("f4"))
    np.save(folder / "labels.npy", rng.integers(0, 3, 100_000))
    np.savez(folder / "square.npz", x=rng.normal(size=(3000, 3000)), y=rng.integers(0, 3, 3000))
    (folder / "grid.yaml").write_text("data: {train: tall.npy}\ntrain: {epochs: 100000}\n")
    greedy = "model: {hidden: [20], init: greedy}\ntrain: {pretrain_epochs: 100000}\n"
    (folder / "greedy.yaml").write_text(greedy)
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "fit {files}/tall.npy --method lle --out m --force",
        "fit {files}/tall.npy --method isomap --out m --force",
        "fit {files}/square.npz --method lda --out m --force",
        "fit {files}/square.npz --method pca --dim 2 --out m --force",
        "fit {files}/tall.npy --dim 2 --config {files}/greedy.yaml --out m --force",
        "probe m {files}/tall.npy --labels {files}/labels.npy --set probe.epochs=100000",
        "compare {files}/tall.npy --dim 2 --out c",
        "run {files}/grid.yaml --out runs",
    ],
)
def test_a_command_with_no_model_to_keep_quits(autoenc, files, start, line):
    autoenc(f"fit {files}/small.npy --method pca --dim 2 --out m")
    finished = contents("m")
    process = start(BINARY, *line.format(files=files).split(), env=SHARING)
    interrupt_at_work(process)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert contents("m") == finished and not Path("m/interrupted").exists()
    assert not Path("c").exists() and not list(Path().rglob(".autoenc-lock"))


def test_an_unfinished_output_leaves_the_old_file_and_nothing_else(autoenc, files, start):
    autoenc(f"fit {files}/small.npy --config variational --dim 2 --set train.epochs=1 --out m")
    Path("out").mkdir()
    Path("out/rows.csv").write_text("old")
    line = "sample m --count 2000000 --out out/rows.csv"
    process = start(BINARY, *line.split(), env=SHARING)
    while len(list(Path("out").iterdir())) == 1:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert contents("out") == {"rows.csv": b"old"}


def test_ctrl_c_after_the_last_epoch_spares_the_finished_model(autoenc, files, start):
    autoenc(f"fit {files}/small.npy --method pca --dim 2 --out m")
    finished = contents("m")
    # One epoch of training is followed by minutes of sampling for the likelihood.
    line = f"fit {files}/tall.npy --dim 2 --config variational --set train.epochs=1"
    line += " --set model.hidden=[32] --set likelihood.rows=9999 --set likelihood.samples=100000"
    line += " --out m --force"
    process = start(BINARY, *line.split(), env=SHARING)
    interrupt_at_work(process, seconds=3)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert contents("m") == finished


def test_ctrl_c_under_cross_validation_keeps_the_trained_network(autoenc, start, rng):
    latent = rng.uniform(-2, 2, (400, 2))
    np.save("x.npy", np.sin(latent @ rng.normal(size=(2, 8)) + 1))
    line = "fit x.npy --dim 2 --threads 1 --set train.epochs=20000 --out m"
    process = start(BINARY, *line.split(), env=SHARING)
    interrupt_at_work(process, seconds=3)
    assert process.wait(PATIENCE) == 1
    # Folds that had not begun would have judged networks of a single step, and chosen PCA.
    metrics = autoenc.json("inspect m")["metrics"]
    assert metrics["interrupted"] and metrics["method"] == "autoencoder"


CALLS = {
    "lle": "Autoencoder(method='lle').fit(tall)",
    "eigendecomposition": "Autoencoder(method='lda').fit(square, np.arange(len(square)) % 3)",
    "words": "Autoencoder(config='cbow', settings={'train.epochs': 10**7}).fit(['a b c d'] * 999)",
    "transform": "wide.transform(tall)",
    "score_samples": "wide.score_samples(tall)",
    "trustworthiness": "trustworthiness(tall, tall)",
}
SCRIPT = """
import numpy as np
from autoenc import Autoencoder, trustworthiness

rng = np.random.default_rng(0)
tall = rng.standard_normal((400_000, 40), "f4")
square = rng.standard_normal((3500, 3500), "f4")
settings = {"model.hidden": [2000, 2000], "train.epochs": 0}
wide = Autoencoder(2, config="plain", settings=settings).fit(tall[:50])
codes = wide.transform(tall[:200])
print("ready", flush=True)
try:
    %s
except KeyboardInterrupt:
    print("interrupted", flush=True)
    assert np.array_equal(wide.transform(tall[:200]), codes)
"""


@pytest.mark.parametrize("call", CALLS)
def test_a_python_call_raises_keyboard_interrupt_and_the_session_goes_on(start, call):
    process = start(sys.executable, "-c", SCRIPT % CALLS[call])
    assert process.stdout.readline() == "ready\n"
    interrupt_at_work(process, seconds=3)
    sent = time.monotonic()
    assert process.stdout.readline() == "interrupted\n"
    assert time.monotonic() - sent < PATIENCE
    assert process.wait() == 0
