"""Damaged files get a result or an error: no panic, no hang and no runaway allocation.

Each parser gets a few seeded mutations here, and `make fuzz` gives it FUZZ_SECONDS of them.
"""

import gzip
import io
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile
import zlib
from pathlib import Path

import pytest

PCA = "--method=pca --dim=1 --set=report=false --force --out=out"
WORD_VECTORS = "--config=skip-gram --dim=2 --set=report=false --force --out=out"
LINEAR = "--set=model.code_activation=linear --set=model.output=linear"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Each file's mode and options for Pillow.
IMAGES = {
    "x.png": ("RGBA", {}),
    "x.jpg": ("RGB", {}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "x.tif": ("RGB", {}),
    "lzw.tif": ("L", {"compression": "tiff_lzw"}),
    "fax.tif": ("1", {"compression": "group4"}),
    "jpeg.tif": ("RGB", {"compression": "jpeg"}),
    "x.bmp": ("P", {}),
    "x.webp": ("RGBA", {}),
    "lossless.webp": ("RGB", {"lossless": True}),
}
# Each file's container and encoding for libsndfile.
SOUNDS = {
    "x.wav": ("WAV", "PCM_16"),
    "extensible.wav": ("WAVEX", "FLOAT"),
    "adpcm.wav": ("WAV", "MS_ADPCM"),
    "ima.wav": ("WAV", "IMA_ADPCM"),
    "gsm.wav": ("WAV", "GSM610"),
    "rf64.wav": ("RF64", "PCM_24"),
    "wave64.wav": ("W64", "ULAW"),
}
# The file that is damaged, and the command that reads it.
PARSERS = {
    "table": ("x.csv", f"fit x.csv {PCA}"),
    "utf16": ("utf16.csv", f"fit utf16.csv {PCA}"),
    "gzip": ("x.csv.gz", f"fit x.csv.gz {PCA}"),
    **{
        kind: (f"x.{kind}", f"fit x.{kind} {PCA}")
        for kind in ("xlsx", "xls", "ods", "parquet", "npy", "npz", "idx", "ark", "scp")
    },
    **{name: (f"images/{name}", f"encode pictures images/{name} --out=out.npy") for name in IMAGES},
    **{name: (name, f"fit {name} {PCA}") for name in SOUNDS},
    "vectors": ("vectors.ark", f"fit vectors.ark {PCA}"),
    "labels": ("y.txt", f"fit x.npy --labels=y.txt {PCA}"),
    "labels-by-id": ("y.csv", f"fit x.csv --labels=y.csv {PCA}"),
    "labels-npy": ("y.npy", f"fit x.npy --labels=y.npy {PCA}"),
    "labels-idx": ("y.idx", f"fit x.idx --labels=y.idx {PCA}"),
    "alignments": ("x.ali", f"fit x.ark --labels=x.ali {PCA}"),
    "corpus": ("corpus.txt", f"fit corpus.txt {WORD_VECTORS}"),
    **{
        name: (name, f"import {name} {LINEAR} --force --out=out")
        for name in ("net.pt", "net.safetensors", "net.npz")
    },
    "word2vec": ("w.txt", "import w.txt --force --out=out"),
    "module": ("w.pt", "import w.pt --config=w.yaml --force --out=out"),
    "listed": ("w.pt", "import w.pt --config=layers.yaml --force --out=out"),
    **{name: (name, f"import {name} --force --out=out") for name in ("images.onnx", "gru.onnx")},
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


def mutated_member(original, rng):
    """Damage within a zip file's member, under a checksum that lets it reach the parser."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(original)) as old, zipfile.ZipFile(packed, "w") as new:
        # Much of a workbook is themes and properties, which are never read.
        parts = [name for name in old.namelist() if not re.search("theme|docProps|meta", name)]
        chosen = rng.choices(parts, [old.getinfo(name).file_size for name in parts])[0]
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return packed.getvalue()


def mutated_chunk(original, rng):
    """Damage within a chunk of a PNG file, under a checksum that lets it reach the parser."""
    chunks = []
    at = len(PNG_SIGNATURE)
    while at < len(original):
        size = int.from_bytes(original[at : at + 4])
        chunks.append((original[at + 4 : at + 8], original[at + 8 : at + 8 + size]))
        at += size + 12
    chosen = rng.choice(chunks)[0]
    result = PNG_SIGNATURE
    for kind, body in chunks:
        if kind == chosen:
            body = mutated(body, rng)
        result += len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
    return result


def mutated_byte(original, rng):
    """Damage that keeps the lengths of a protobuf's fields, and so reaches the operators."""
    data = bytearray(original)
    small = [at for at, byte in enumerate(data) if byte < 8]
    for at in rng.choices(small, k=rng.choice([1, 1, 3])):
        data[at] = rng.choice([0, 1, 2, 3, 4, 127, 255])
    return data


def damaged(original, rng):
    if original.startswith(b"\x08") and rng.random() < 0.8:
        return mutated_byte(original, rng)
    if original.startswith(b"PK") and rng.random() < 0.8:
        return mutated_member(original, rng)
    if original.startswith(PNG_SIGNATURE) and rng.random() < 0.8:
        return mutated_chunk(original, rng)
    return mutated(original, rng)


def write_tables(rows):
    import pandas as pd
    from test_workbooks import write_workbook

    lines = [
        f'r{at};{a:.2f};"{b:.2f} kg";{at % 3}0%;{"ab"[at % 2]}' for at, (a, b, _) in enumerate(rows)
    ]
    text = "\n".join(["A title", "id;a;b;c;kind", *lines, "Source: a survey"])
    Path("x.csv").write_text(text)
    Path("utf16.csv").write_text(text, "utf-16")
    Path("x.csv.gz").write_bytes(gzip.compress(text.encode()))
    Path("y.txt").write_text("label\n" + "a\nb\n" * 6)
    Path("y.csv").write_text("id,label\n" + "".join(f"r{at},{at % 2}\n" for at in range(12)))
    cells = [["a", "b", "c", "label"]]
    cells += [[*row, "cat"] for row in rows.astype(float).round(3).tolist()]
    pd.DataFrame(cells[1:], columns=cells[0]).to_parquet("x.parquet")
    cells[5][0] = "=1+1"
    cells[2][3] = cells[3][3] = None
    for name in ("x.xlsx", "x.xls", "x.ods"):
        write_workbook(name, cells, merged=[(1, 3, 3)])


def write_arrays(rows, rng):
    import numpy as np

    np.save("x.npy", rows)
    np.save("y.npy", ["cat", "dog"] * 6)
    np.savez("x.npz", x=rows, y=[b"cat", b"dog"] * 6)
    Path("x.idx").write_bytes(
        bytes([0, 0, 8, 3, 0, 0, 0, 6, 0, 0, 0, 2, 0, 0, 0, 2]) + rng.bytes(24)
    )
    Path("y.idx").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 6]) + rng.bytes(6))


def write_images(autoenc, rng):
    from PIL import Image

    Path("images").mkdir()
    for name, (mode, options) in IMAGES.items():
        image = Image.fromarray(rng.integers(0, 256, (18, 20, 4), "u1"))
        image.convert(mode).save(f"images/{name}", **options)
    autoenc("fit images --resize 4x4 --method pca --dim 1 --set report=false --out pictures")


def write_speech(rows, rng):
    import kaldiio
    import soundfile

    for name, (container, encoding) in SOUNDS.items():
        soundfile.write(name, rng.uniform(-1, 1, 1200), 8000, encoding, format=container)
    ways = [{}, {"compression_method": 2}, {"compression_method": 3}, {"text": True}]
    for at, options in enumerate(ways):
        key = f"u{at}"
        kaldiio.save_ark("x.ark", {key: rows[:9]}, scp="x.scp", append=True, **options)
        kaldiio.save_ark("vectors.ark", {key: rows[at]}, append=True, text=at > 1)
        kaldiio.save_ark("x.ali", {key: rng.integers(0, 3, 9, "i4")}, append=True, text=at > 1)


def write_networks(rows):
    import numpy as np
    import torch
    from safetensors.numpy import save_file

    weights = {"encoder.0.weight": rows[:2], "decoder.0.weight": rows[2:4].T.copy()}
    save_file(weights, "net.safetensors")
    np.savez("net.npz", **weights)
    torch.save({name: torch.tensor(array) for name, array in weights.items()}, "net.pt")
    # The older format has no checksums, so damage reaches the pickle.
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(), torch.nn.Linear(2, 3))
    torch.save(module, "w.pt", _use_new_zipfile_serialization=False)
    Path("w.yaml").write_text("model: {code_activation: relu, output: linear}")
    layers = "model: {encoder: [{Linear: {out_features: 2}}, ReLU], decoder: [Linear]}"
    Path("layers.yaml").write_text(layers)


def write_graph(name):
    import test_import_layers as networks

    network, shape = getattr(networks, Path(name).stem)()
    networks.export(*networks.prepared(network, shape), name)


def write_samples(autoenc, rng):
    rows = rng.normal(size=(12, 3)).astype("f4")
    write_tables(rows)
    write_arrays(rows, rng)
    write_images(autoenc, rng)
    write_speech(rows, rng)
    write_networks(rows)
    Path("corpus.txt").write_text(
        "The cat sat on the mat.\nA dog, too, sat on the café's mat!\n" * 6
    )
    Path("w.txt").write_text("3 2\nthe 0.1 0.2\ncat -1 3\nsat 1e-3 4\n")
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
        Path(name).write_bytes(damaged(original, rng))
        signal.alarm(20)
        statuses.append(_native.main(arguments))
    assert set(statuses) > {0}
    Path(name).write_bytes(original)
    Path("count").write_text(str(len(statuses)))


@pytest.mark.parametrize("parser", PARSERS)
def test_damage_is_survived(autoenc, rng, parser):
    write_samples(autoenc, rng)
    if parser.endswith(".onnx"):
        write_graph(parser)
    done = subprocess.run([sys.executable, __file__, parser], capture_output=True)
    assert done.returncode == 0, (Path.cwd(), done.stderr[-1500:].decode(errors="replace"))
    print(parser, Path("count").read_text(), "inputs")


if __name__ == "__main__":
    fuzz(sys.argv[1], float(os.environ.get("FUZZ_SECONDS", 0)))
