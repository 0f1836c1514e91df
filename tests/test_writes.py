"""What a write does to a file that is already there: its mode, its links, its use as an input."""

import errno
import os
import stat
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from autoenc import load
from conftest import BINARY, SHARING, curved

FIT = "fit x.csv --method pca --dim 2"
# A command, and one of the files that it writes.
WRITERS = {
    "encode": ("encode m x.csv --out o/a.csv", "o/a.csv"),
    "reconstruct": ("reconstruct m x.csv --out o/a.npy", "o/a.npy"),
    "score": ("score m x.csv --out o/a.csv", "o/a.csv"),
    "decode": ("decode m m/codes.npy --out o/a.csv", "o/a.csv"),
    "dim": ("dim x.csv --out o/a.svg", "o/a.svg"),
    "export": ("export m --format onnx --force --out o", "o/decoder.onnx"),
    "fit": (f"{FIT} --force --out o", "o/codes.csv"),
    "import": ("import m/weights.safetensors --config m --force --out o", "o/weights.safetensors"),
    "compare": ("compare x.csv --methods pca --dim 2 --force --out o", "o/comparison.csv"),
}


@pytest.fixture(autouse=True)
def model(autoenc, rng):
    pd.DataFrame(curved(rng, 60, 4), columns=list("abcd")).to_csv("x.csv", index=False)
    autoenc(f"{FIT} --out m")


@pytest.fixture(params=WRITERS)
def written(autoenc, request):
    """A command, and a file of it that has been written once and then overwritten with `old`."""
    line, name = WRITERS[request.param]
    autoenc(line)
    Path(name).write_bytes(b"old")
    return line, Path(name)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_replaced_file_keeps_its_mode(autoenc, written):
    line, path = written
    # The second is wider than the usual umask lets a new file be.
    for wanted in (0o600, 0o666):
        path.write_bytes(b"old")
        path.chmod(wanted)
        autoenc(line)
        assert path.read_bytes() != b"old"
        assert mode(path) == wanted


def test_a_read_only_file_is_refused_before_anything_is_written(autoenc, written):
    line, path = written
    path.chmod(0o444)
    inodes = [file.stat().st_ino for file in sorted(Path("o").iterdir())]
    autoenc.fails(line, says=f"{path} is read-only")
    assert path.read_bytes() == b"old"
    assert [file.stat().st_ino for file in sorted(Path("o").iterdir())] == inodes


def test_a_link_has_its_target_written(autoenc, written):
    line, path = written
    target = path.rename("target")
    target.chmod(0o640)
    path.symlink_to("../target")
    autoenc(line)
    assert path.is_symlink()
    assert target.read_bytes() != b"old"
    assert mode(target) == 0o640


def test_links_are_followed_to_a_file_that_is_not_there_yet(autoenc):
    Path("first.npy").symlink_to("second.npy")
    Path("second.npy").symlink_to("codes.npy")
    autoenc("encode m x.csv --out first.npy")
    assert np.array_equal(np.load("codes.npy"), np.load("m/codes.npy"))
    Path("loop.npy").symlink_to("loop.npy")
    autoenc.fails("encode m x.csv --out loop.npy", says="loop")


def test_a_named_pipe_is_written_and_stays_a_pipe(autoenc):
    os.mkfifo("pipe.csv")
    with open(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        autoenc("encode m x.csv --out pipe.csv")
        assert pipe.read() == Path("m/codes.csv").read_bytes()
    assert Path("pipe.csv").is_fifo()


def test_python_saves_by_the_same_rules(autoenc):
    model = load("m")
    model.save("o")
    Path("o/codes.npy").chmod(0o600)
    model.save("o", force=True)
    assert mode("o/codes.npy") == 0o600
    Path("o/model.json").chmod(0o444)
    with pytest.raises(Exception, match="read-only"):
        model.save("o", force=True)


def with_standard_input(line, path):
    with open(path, "rb") as file:
        command = [BINARY, *line.split()]
        return subprocess.run(command, stdin=file, env=SHARING, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command", ["encode m", "reconstruct m", "score m", "sample m --count 3 --near"]
)
@pytest.mark.parametrize("data", ["-", "/dev/stdin", "soft.csv", "hard.csv"])
def test_the_input_is_not_the_output_under_any_name(autoenc, command, data):
    Path("soft.csv").symlink_to("x.csv")
    Path("hard.csv").hardlink_to("x.csv")
    rows = Path("x.csv").read_bytes()
    done = with_standard_input(f"{command} {data} --out x.csv", "x.csv")
    assert done.returncode == 2 and "would replace the input" in done.stderr
    assert Path("x.csv").read_bytes() == rows


def test_standard_input_from_another_file_is_read(autoenc):
    Path("out.csv").write_bytes(Path("x.csv").read_bytes())
    assert with_standard_input("encode m - --out out.csv", "x.csv").returncode == 0
    assert Path("out.csv").read_bytes() == Path("m/codes.csv").read_bytes()


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [
        ("fit - --method pca --dim 1", "m", "codes.csv"),
        ("fit m/code*.csv --method pca --dim 1", "m", "codes.csv"),
        ("import - --config m", "m", "weights.safetensors"),
        ("compare - --methods pca --dim 1", "c", "comparison.csv"),
    ],
)
def test_a_folder_is_not_written_over_its_input(autoenc, line, folder, name):
    autoenc("compare x.csv --methods pca --dim 2 --out c")
    before = contents(folder)
    done = with_standard_input(f"{line} --force --out {folder}", f"{folder}/{name}")
    assert done.returncode != 0 and "would replace the input" in done.stderr
    assert contents(folder) == before


def failing_flock(code):
    """The environment of a process in which every `flock` fails with the error `code`."""
    Path("flock.c").write_text(
        f"#include <errno.h>\nint flock(int file, int how) {{ errno = {code}; return -1; }}\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "flock.c", "-o", "flock.so"], check=True)
    return {"LD_PRELOAD": str(Path("flock.so").absolute())}


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_is_written(autoenc, code):
    autoenc(f"{FIT} --out o", env=failing_flock(code))
    assert contents("o").keys() == contents("m").keys()
    assert Path("o/codes.npy").read_bytes() == Path("m/codes.npy").read_bytes()


def test_another_failure_to_lock_is_an_error(autoenc):
    autoenc.fails(f"{FIT} --out o", env=failing_flock(errno.EIO), says="cannot lock o")
