"""Arrays, images and named data sets."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close, read_csv
from PIL import Image


def as_read(autoenc, source, *flags, columns):
    """PCA with every component gives back what was read."""
    autoenc(f"fit {source} --method pca --dim {columns} --out m --force", *flags)
    return autoenc.array(f"reconstruct m {source}")


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", ">u2", "i2", "u4", ">i4", "u8", "i8", "f2", ">f4", "f8"]
)
def test_every_dtype_in_fortran_order(autoenc, dtype):
    np.save("x.npy", x := np.arange(6).reshape(2, 3).astype(dtype).T)
    found = as_read(autoenc, "x.npy", columns=2)
    assert_close(found, x.astype(float))
    assert found.dtype == ("f8" if dtype == "f8" else "f4")


def test_shapes_are_kept(autoenc, rng):
    np.save("x.npy", x := np.asfortranarray(rng.random((9, 2, 3), "f4")))
    np.save("flat.npy", x.reshape(9, 6))
    assert_close(as_read(autoenc, "x.npy", columns=6), x)
    assert_close(autoenc.array("reconstruct m flat.npy"), x.reshape(9, 6))
    assert_close(autoenc.array("decode m m/codes.npy"), x)
    for shape in [(9, 3, 2), (9, 5)]:
        np.save("wrong.npy", np.zeros(shape))
        autoenc.fails("encode m wrong.npy --out c.npy", says=["wrong.npy", "2x3"])
    autoenc.fails("decode m wrong.npy --out c.npy", says=["wrong.npy", "5", "6"])


def test_npz_gzip_idx_and_standard_input(autoenc, rng):
    pixels = rng.integers(0, 256, (12, 2, 2), "u1")
    idx = bytes([0, 0, 8, 3]) + np.array(pixels.shape, ">u4").tobytes() + pixels.tobytes()
    Path("x.idx").write_bytes(idx)
    Path("x.gz").write_bytes(gzip.compress(idx))
    np.savez_compressed("x.npz", images=pixels / 255, labels=np.arange(12))
    for name in ("x.idx", "x.gz", "x.npz"):
        assert_close(as_read(autoenc, name, columns=4), pixels / 255)
    autoenc("encode m - --out c.npy", stdin=gzip.compress(idx))
    assert_close(np.load("c.npy"), np.load("m/codes.npy"))
    np.savez("two.npz", a=pixels, b=pixels + 0.5)
    autoenc.fails("fit two.npz --out n", says=['"a", "b"', "--sheet"])
    errors = autoenc.json("fit two.npz:a --test two.npz:b --method pca --dim 1 --out n")["error"]
    assert errors["test"] != errors["train"]


def labels_read(autoenc, source):
    autoenc(f"fit {source} --method pca --dim 1 --out m --force")
    autoenc(f"encode m {source} --out c.csv")
    return [row.get("label") for row in read_csv("c.csv")]


@pytest.mark.parametrize(
    "pair, dtype, wanted",
    [
        ([b"cat", "é".encode()], "S", ["cat", "é"]),
        ([b"\xe9", b"\xe8"], "S", ["\\xe9", "\\xe8"]),
        ([["cat"], ["é"]], ">U3", ["cat", "é"]),
        ([2**53, 2**53 + 1], "i8", ["9007199254740992", "9007199254740993"]),
        ([2**64 - 1, 2**64 - 2], ">u8", ["18446744073709551615", "18446744073709551614"]),
    ],
)
def test_labels_of_every_dtype_stay_apart(autoenc, rng, pair, dtype, wanted):
    np.savez("x.npz", x=rng.random((20, 3)), y=np.array(pair * 10, dtype))
    assert labels_read(autoenc, "x.npz") == wanted * 10
    autoenc("fit x.npz --method lda --dim 1 --out lda")


def test_labels_that_cannot_be_read_are_not_dropped_in_silence(autoenc, rng):
    x = rng.random((8, 3))
    np.savez("objects.npz", x=x, y=np.array(["a", "b"] * 4, object))
    autoenc.fails("fit objects.npz --out m", says=['"y"', ".astype(str)", "--label none"])
    autoenc("fit objects.npz --label none --method pca --dim 1 --out m")
    assert "dtype object" in autoenc("encode m objects.npz --out c.npy").stderr
    np.savez("short.npz", x=x, y=np.arange(7))
    said = autoenc("fit short.npz --method pca --dim 1 --out n").stderr
    assert "its shape is [7], and there are 8 rows" in said


def test_an_array_takes_the_labels_of_its_own_name_first(autoenc, rng):
    np.savez("x.npz", y=np.zeros(4, int), x_test=rng.random((4, 3)), y_test=np.arange(4))
    assert labels_read(autoenc, "x.npz") == ["0", "1", "2", "3"]


def test_damaged_arrays_are_named(autoenc, rng):
    np.save("x.npy", x := rng.random((10, 4)))
    whole = Path("x.npy").read_bytes()
    for name, content, says in [
        ("cut.npy", whole[:-8], ["320 bytes", "312"]),
        ("cut.npy.gz", gzip.compress(whole)[:-30], ["truncated"]),
        ("head.npy", whole[:40], ["truncated"]),
        (
            "huge.npy",
            whole.replace(b"(10, 4), }" + b" " * 11, b"(1000000000000, 4), }"),
            ["32000000000000 bytes"],
        ),
        ("empty.npy", b"", ["empty"]),
        ("cut.idx", bytes([0, 0, 8, 2, 0, 0, 0, 9, 0, 0, 0, 9, 1]), ["81 bytes"]),
    ]:
        Path(name).write_bytes(content)
        autoenc.fails(f"fit {name} --out m", says=[name, *says])
    for array, says in [
        (x[0], "[4]"),
        (x[:0], "[0, 4]"),
        (x.astype(complex), "c16"),
        (x.astype(object), "dtype"),
    ]:
        np.save("odd.npy", array)
        autoenc.fails("fit odd.npy --out m", says=["odd.npy", says])


@pytest.mark.parametrize("value", [np.nan, np.inf, 3.4e38])
def test_a_cell_that_is_not_finite_is_located(autoenc, rng, value):
    np.save("x.npy", x := rng.random((300, 4)))
    autoenc("fit x.npy --method pca --dim 2 --out m")
    x[[206, 290], 2] = value
    np.save("bad.npy", x)
    for line in (
        "fit bad.npy --out n",
        "encode m bad.npy --out c.npy",
        "fit x.npy --test bad.npy --out n",
    ):
        autoenc.fails(line, says=["bad.npy", "row 207, column 3"])
    assert (
        autoenc.call("fit bad.npy --missing fill --method pca --out n").returncode == 0
    ) == np.isnan(value)


def test_a_folder_of_images(autoenc, rng):
    pixels = rng.integers(0, 256, (14, 2, 2, 3), "u1")
    for at, image in enumerate(pixels):
        Path("photos", label := "cat" if at < 7 else "dog").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{at:02}.PNG")
    Image.new("RGB", (40, 30), (255, 0, 0)).save("photos/dog/99.jpg")
    Path("photos/.DS_Store").write_text("x")
    found = as_read(autoenc, "photos", columns=12)
    assert_close(found[:14], pixels / 255)
    assert_close(found[14], np.tile([1, 0, 0], (2, 2, 1)), 0.02)
    assert [(row["file"], row["label"]) for row in read_csv("m/codes.csv")][6:8] == [
        ("cat/06.PNG", "cat"),
        ("dog/07.PNG", "dog"),
    ]
    assert as_read(autoenc, "photos", "--resize=1x3", columns=9).shape == (15, 1, 3, 3)
    Path("photos/cat/bad.png").write_bytes(b"\x89PNG")
    autoenc.fails("fit photos --out n", says="bad.png")


def test_labels_find_their_images_by_name(autoenc, rng):
    Path("photos").mkdir()
    for at in range(12):
        Image.fromarray(rng.integers(0, 256, (2, 2), "u1")).save(f"photos/{at}.png")
    Path("labels.csv").write_text(
        "file,kind\n" + "".join(f"{at},L{at}\n" for at in range(11, -1, -1))
    )
    autoenc("fit photos --labels labels.csv --method pca --out m")
    assert [(row["file"], row["label"]) for row in read_csv("m/codes.csv")] == [
        (f"{at}.png", f"L{at}") for at in range(12)
    ]


def test_sixteen_bit_grey_keeps_its_depth(autoenc, rng):
    Path("scans").mkdir()
    for at, image in enumerate(pixels := rng.integers(0, 4096, (5, 1, 2), "u2")):
        Image.fromarray(image).save(f"scans/{at}.png")
    assert_close(as_read(autoenc, "scans", columns=2), pixels / 65535)


def test_the_test_digits_are_bundled(autoenc, digits):
    autoenc("fit mnist:test --method pca --dim 2 --out m")
    np.save("x.npy", digits)
    assert_close(np.load("m/codes.npy"), autoenc.array("encode m x.npy"))


def test_a_damaged_cache_is_named(autoenc):
    Path("cache/mnist").mkdir(parents=True)
    Path("cache/mnist/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"other"))
    autoenc.fails(
        "fit mnist --out m", env={"AUTOENC_DATA": "cache"}, says=["train-images", "checksum"]
    )
