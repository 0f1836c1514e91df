"""Kills, Ctrl-C, full disks and second writers."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, ROOT, curved, read_csv

CHECKPOINTS = Path("m/.autoenc-checkpoints")
MODEL = ["model.json", "weights.safetensors", "model.pt", "codes.npy"]
# About three seconds each. The first stops early, and the second has folds and pretraining.
FITS = {
    "patience": "--config plain --set data.validation=500 --set model.hidden=[256,256] "
    "--set train.epochs=400 --set train.patience=40 --set train.lr=0.003",
    "folds": "--set model.init=greedy --set train.steps=4000 --set model.hidden=[256,128]",
    "critic": "--config adversarial --set train.steps=1500 --set train.engine=autograd",
    "muon": "--config map --set objective.shift=0 --set model.architecture=dense "
    "--set model.channels=auto --set model.hidden=[128,128] --set train.steps=800",
}


@pytest.fixture(autouse=True)
def data(autoenc, rng):
    np.save("x.npy", curved(rng, 2000, 20))


def fit(kind="patience"):
    return f"fit x.npy --dim 2 --threads 1 {FITS[kind]} --out m"


@contextlib.contextmanager
def started(line, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BINARY, *line.split()], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until_checkpoint(process, folder=CHECKPOINTS):
    """Pauses it for a second once it trains, so that even a fast machine saves."""
    while not list(folder.glob("*-*")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.4)
        process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.1)


def contents(folder="m"):
    history = [{**row, "seconds": 0} for row in read_csv(f"{folder}/history.csv")]
    return [history, *(Path(folder, name).read_bytes() for name in MODEL)]


def test_killed_at_random_moments_it_resumes_to_the_same_bytes(autoenc, rng):
    start = time.perf_counter()
    autoenc(fit())
    whole, seconds, kills, resumed = contents(), time.perf_counter() - start, 0, 0
    assert len(whole[0]) < 400, "it should stop early"
    while kills < 20:
        shutil.rmtree("m")
        while True:
            resumed += CHECKPOINTS.exists()
            with started(fit() + " --resume") as process:
                try:
                    assert process.wait(rng.uniform(0, min(seconds * 1.1, 2.2))) == 0
                    break
                except subprocess.TimeoutExpired:
                    kills += 1
        assert contents() == whole
        assert not list(Path("m").glob(".*"))
    assert resumed or seconds < 2


@pytest.mark.parametrize("kind", ["folds", "critic", "muon"])
def test_every_kind_of_state_is_in_the_checkpoint(autoenc, kind):
    with started(fit(kind).replace("--out m", "--out whole")) as unbroken:
        with started(fit(kind)) as process:
            until_checkpoint(process)
        assert "going on" in autoenc(fit(kind), "--resume").stderr
        assert unbroken.wait() == 0
    assert contents() == contents("whole")


def test_word_vectors_resume(autoenc, rng):
    Path("t.txt").write_text(
        "\n".join(" ".join(it) for it in rng.choice(list("abcdefgh"), (9999, 9)))
    )
    line = "fit t.txt --config skip-gram --set train.epochs=30 --out "
    with started(line + "m") as process:
        until_checkpoint(process)
    assert "going on" in autoenc(line + "m --resume").stderr
    autoenc(line + "whole")
    assert Path("m/vectors.txt").read_text() == Path("whole/vectors.txt").read_text()


def test_a_checkpoint_is_neither_lost_nor_misused(autoenc):
    with started(fit()) as process:
        until_checkpoint(process)
        autoenc.fails(fit(), "--force", says="another autoenc is writing")
    autoenc.fails(fit(), says="--resume")
    autoenc.fails(
        fit(), "--resume", "--set=train.lr=0.5", says="train.lr was 0.003, and is now 0.5"
    )
    rows = np.load("x.npy")
    np.save("x.npy", rows[::-1])
    autoenc.fails(fit(), "--resume", says="the data changed")
    np.save("x.npy", rows)
    saved = bytearray((CHECKPOINTS / "0-0").read_bytes())
    saved[-5] ^= 1
    (CHECKPOINTS / "0-0").write_bytes(saved)
    autoenc.fails(fit(), "--resume", "--quiet", says="damaged")
    autoenc(fit(), "--force", "--set=train.epochs=1")
    assert not CHECKPOINTS.exists()


def snapshot():
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in Path("m").iterdir()}


@pytest.mark.parametrize("method", ["--set train.steps=5", "--method pca", "--method lle"])
def test_resuming_leaves_a_finished_model_alone(autoenc, method):
    rows = np.load("x.npy")
    np.save("x.npy", rows[:200])
    np.save("other.npy", rows[200:400])
    rest = f"{method} --out m"
    seconds = autoenc.json(f"fit x.npy --dim 2 {rest}")["seconds"]
    finished = snapshot()

    assert "Nothing to do" in autoenc(f"fit x.npy --dim 2 {rest} --resume --threads 1").stdout
    assert autoenc.json(f"fit x.npy --dim 2 {rest} --resume")["seconds"] == seconds
    autoenc.fails(f"fit other.npy --dim 2 {rest} --resume", says=["the data changed", "--force"])
    autoenc.fails(f"fit x.npy --dim 3 {rest} --resume", says="model.dim was 2, and is now 3")
    autoenc.fails(f"fit x.npy --dim 2 --test other.npy {rest} --resume", says="test data changed")
    assert snapshot() == finished

    Path("m/codes.npy").unlink()
    autoenc(f"fit x.npy --dim 2 {rest} --resume")
    assert Path("m/codes.npy").read_bytes() == finished["codes.npy"][1]
    assert autoenc.json(f"fit other.npy --dim 3 {rest} --resume --force")["dim"] == 3


def test_resuming_leaves_finished_word_vectors_alone(autoenc):
    Path("t.txt").write_text("the cat sat on the mat\n" * 50)
    line = "fit t.txt --config skip-gram --out m --resume"
    autoenc(line)
    finished = snapshot()
    assert "Nothing to do" in autoenc(line).stdout
    Path("t.txt").write_text("the dog sat on the log\n" * 50)
    autoenc.fails(line, says="the data changed")
    assert snapshot() == finished


def test_resuming_spares_a_model_with_no_record_of_its_run(autoenc):
    shutil.copytree(ROOT / "tests/stored/format-1", "m")
    stored = snapshot()
    autoenc.fails("fit x.npy --method pca --out m --resume", says=["no record", "--force"])
    assert snapshot() == stored


def test_resuming_does_not_turn_a_failed_run_into_a_success(autoenc):
    line = "fit x.npy --config plain --dim 2 --set train.optimizer=sgd --set train.lr=1e6 --out m"
    for flags in ("", "--resume"):
        done = autoenc.call(f"{line} {flags}")
        assert done.returncode == 1 and "diverged" in done.stderr


def interrupt(line):
    with started(line) as process:
        until_checkpoint(process)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1 and "--resume goes on" in process.stderr.read()


def test_ctrl_c_keeps_the_best_model_so_far_and_spares_a_finished_one(autoenc):
    interrupt(fit())
    least = min(float(row["validation_error"]) for row in read_csv("m/history.csv"))
    rebuilt = autoenc.array("reconstruct m x.npy")
    assert np.square(rebuilt - np.load("x.npy"))[-500:].sum(1).mean() == pytest.approx(least, 1e-3)
    autoenc(fit(), "--resume")
    resumed = contents()
    interrupt(fit() + " --force")
    assert contents() == resumed and Path("m/interrupted/model.pt").exists()
    autoenc(fit(), "--force")
    assert contents() == resumed


def test_failed_writes_lose_nothing(autoenc):
    def full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    autoenc("fit x.npy --method pca --dim 2 --out m")
    old = contents()
    with started(fit() + " --force") as process:
        until_checkpoint(process)
    saved = (CHECKPOINTS / "0-0").read_bytes()
    with started(fit() + " --resume", preexec_fn=full_disk) as process:
        assert process.wait() == 1 and "cannot write m" in process.stderr.read()
    assert contents() == old and (CHECKPOINTS / "0-0").read_bytes() == saved
    assert "going on" in autoenc(fit(), "--resume").stderr


def test_a_writer_killed_while_it_moves_files_leaves_a_whole_model(autoenc):
    autoenc("fit x.npy --method pca --dim 2 --out old")
    autoenc("fit x.npy --method pca --dim 3 --out new")
    old, new = (
        sorted(os.listdir(it), key=lambda name: name == "model.json") for it in ("old", "new")
    )
    for done in (0, 3, len(old), len(old) + len(new) - 1):
        shutil.rmtree("m", ignore_errors=True)
        shutil.copytree("new", shutil.copytree("old", Path("m")) / ".autoenc-ready")
        for name in old[:done]:
            Path("m", name).unlink()
        for name in new[: max(done - len(old), 0)]:
            Path("m/.autoenc-ready", name).rename(f"m/{name}")
        assert np.array_equal(autoenc.array("encode m x.npy"), np.load("new/codes.npy"))
        autoenc.fails("fit x.npy --method pca --dim 1 --out m", says="not empty")
        assert contents() == contents("new")
