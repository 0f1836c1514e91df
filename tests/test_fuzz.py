"""Damaged files get a result or an error: no panic, no hang and no runaway allocation.

Each parser gets a few seeded mutations here, and `make fuzz` gives it FUZZ_SECONDS of them.
"""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
import wave
from pathlib import Path

import pytest

PCA = "--method=pca --dim=1 --set=report=false --force --out=out"
# The file that is damaged, and the command that reads it.
PARSERS = {
    "table": ("x.csv", f"fit x.csv {PCA}"),
    "npy": ("x.npy", f"fit x.npy {PCA}"),
    "idx": ("x.idx", f"fit x.idx {PCA}"),
    "labels": ("y.txt", f"fit x.npy --labels=y.txt {PCA}"),
    "wav": ("x.wav", f"fit x.wav {PCA}"),
    "kaldi": ("x.ark", f"fit x.ark {PCA}"),
    "word2vec": ("w.txt", "import w.txt --force --out=out"),
    "torch": ("w.pt", "import w.pt --config=w.yaml --force --out=out"),
    "settings": ("e.yaml", "run e.yaml --list"),
    "description": ("m/model.json", "score m m/rows.csv --out=out.csv"),
    "weights": ("m/weights.safetensors", "reconstruct m m/rows.csv --out=out.csv"),
}
WORDS = [
    b"0",
    b"1",
    b"-1",
    b"2",
    b"1e999",
    b"4294967296",
    b"18446744073709551615",
    b"999999",
    b"nan",
]
WORDS += [
    b"null",
    b"[]",
    b"true",
    b'"',
    b"\n",
    b",",
    b";",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\0",
    "é".encode(),
]


def mutated(original, rng):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # Most structure is near the start.
        at, length = int(len(data) * rng.random() ** rng.choice([1, 4])), rng.choice([1, 2, 4, 30])
        word, tokens = rng.choice(WORDS), list(re.finditer(rb"[\w.]+", data))
        match rng.randrange(8):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + len(word)] = word
            case 2:
                del data[at : rng.choice([at + length, at + length, None])]
            case 3:
                data[at:at] = data[at : at + length] * rng.choice([1, 2, 100])
            case 4:
                data[at:at] = word
            case _ if tokens:
                data[slice(*rng.choice(tokens).span())] = rng.choice([word, rng.choice(tokens)[0]])
    return data


def write_samples(rng):
    import kaldiio
    import numpy as np
    import torch

    rows = rng.normal(size=(12, 3)).astype("f4")
    lines = [
        f'r{at};{a:.2f};"{b:.2f} kg";{at % 3}0%;{"ab"[at % 2]}' for at, (a, b, _) in enumerate(rows)
    ]
    Path("x.csv").write_text("\n".join(["A title", "id;a;b;c;kind", *lines, "Source: a survey"]))
    np.save("x.npy", rows)
    Path("x.idx").write_bytes(
        bytes([0, 0, 8, 3, 0, 0, 0, 6, 0, 0, 0, 2, 0, 0, 0, 2]) + rng.bytes(24)
    )
    Path("y.txt").write_text("label\n" + "a\nb\n" * 6)
    with wave.open("x.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(rng.bytes(2400))
    for key, options in enumerate(
        [{}, {"compression_method": 2}, {"compression_method": 3}, {"text": True}]
    ):
        kaldiio.save_ark("x.ark", {f"u{key}": rows[:9]}, append=True, **options)
    Path("w.txt").write_text("3 2\nthe 0.1 0.2\ncat -1 3\nsat 1e-3 4\n")
    # The older format has no checksums, so damage reaches the pickle.
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(), torch.nn.Linear(2, 3))
    torch.save(module, "w.pt", _use_new_zipfile_serialization=False)
    Path("w.yaml").write_text("model: {code_activation: relu, output: linear}")
    root = Path(__file__).parent
    shutil.copy(root.parent / "experiments/table1.yaml", "e.yaml")
    shutil.copytree(root / "stored/format-1", "m")


def fuzz(parser, seconds):
    """The input that fails stays in the file."""
    from autoenc import _native

    (name, line), rng, end = PARSERS[parser], random.Random(0), time.time() + seconds
    arguments, original, statuses = (
        ["autoenc", "--threads=1", *line.split()],
        Path(name).read_bytes(),
        [],
    )
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    assert _native.main(arguments) == 0
    while len(statuses) < 150 or time.time() < end:
        Path(name).write_bytes(mutated(original, rng))
        signal.alarm(20)
        statuses.append(_native.main(arguments))
    assert set(statuses) > {0}
    Path(name).write_bytes(original)
    Path("count").write_text(str(len(statuses)))


@pytest.mark.parametrize("parser", PARSERS)
def test_damage_is_survived(autoenc, rng, parser):
    write_samples(rng)
    done = subprocess.run([sys.executable, __file__, parser], capture_output=True)
    assert done.returncode == 0, (Path.cwd(), done.stderr[-1500:].decode(errors="replace"))
    print(parser, Path("count").read_text(), "inputs")


if __name__ == "__main__":
    fuzz(sys.argv[1], float(os.environ.get("FUZZ_SECONDS", 0)))
