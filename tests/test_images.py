"""Image files of every format, against Pillow."""

import io
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close
from PIL import Image

PCA = "--method pca --set report=false --force --out m"


def as_read(autoenc, folder, *flags):
    """PCA with a component for all but one image gives back what was read."""
    count = len(list(Path(folder).iterdir()))
    autoenc(f"fit {folder} --dim {count - 1} {PCA}", *flags)
    return autoenc.array(f"reconstruct m {folder}")


def photo(rng, side=32):
    coarse = Image.fromarray(rng.integers(0, 256, (4, 4, 3), "u1"))
    return coarse.resize((side, side), Image.Resampling.BICUBIC)


def save_all(images, extension, **options):
    Path("photos").mkdir()
    paths = [Path(f"photos/{at}.{extension}") for at in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path, **options)
    return paths


@pytest.mark.parametrize(
    "extension, mode, options, tolerance",
    [
        ("tif", "RGB", {}, 1e-4),
        ("TIFF", "L", {"compression": "tiff_lzw"}, 1e-4),
        ("tiff", "RGB", {"compression": "tiff_adobe_deflate"}, 1e-4),
        ("tif", "1", {"compression": "group4"}, 1e-4),
        ("bmp", "RGB", {}, 1e-4),
        ("bmp", "P", {}, 1e-4),
        ("bmp", "L", {}, 1e-4),
        ("webp", "RGB", {"lossless": True}, 1e-4),
        ("webp", "RGB", {}, 0.02),
        ("jpg", "RGB", {}, 0.03),
        ("jpg", "RGB", {"progressive": True}, 0.03),
        ("jpg", "RGB", {"restart_marker_blocks": 1}, 0.03),
        ("jpg", "L", {}, 0.01),
        ("jpg", "CMYK", {}, 0.03),
    ],
)
def test_pixels_are_pillows(autoenc, rng, extension, mode, options, tolerance):
    paths = save_all([photo(rng).convert(mode) for _ in range(5)], extension, **options)
    shown = "L" if mode in ("1", "L") else "RGB"
    wanted = np.array([Image.open(path).convert(shown) for path in paths]) / 255
    assert_close(as_read(autoenc, "photos"), wanted, tolerance)


@pytest.mark.parametrize(
    "extension, options, ending",
    [
        ("jpg", {}, b""),
        ("jpg", {}, b"\xff\xd9"),
        ("jpg", {"progressive": True}, b""),
        *[(extension, {}, b"") for extension in ("png", "tif", "bmp", "webp")],
    ],
)
def test_half_a_file_is_refused_by_name(autoenc, rng, extension, options, ending):
    paths = save_all([photo(rng, 128) for _ in range(4)], extension, **options)
    whole = paths[2].read_bytes()
    paths[2].write_bytes(whole[: len(whole) // 2] + ending)
    autoenc.fails(f"fit photos --dim 1 {PCA}", says=[str(paths[2]), "truncated"])


@pytest.mark.parametrize("mode", ["P", "F"])
def test_a_tiff_that_is_not_read_is_not_called_damaged(autoenc, rng, mode):
    save_all([photo(rng).convert(mode) for _ in range(4)], "tif")
    autoenc.fails(f"fit photos --dim 1 {PCA}", says=[".tif: this kind of image is not read", "PNG"])


def test_bytes_around_a_jpegs_parts_do_no_harm(autoenc, rng):
    paths = save_all([photo(rng) for _ in range(4)], "jpg")
    wanted = as_read(autoenc, "photos")
    whole = paths[0].read_bytes()
    paths[0].write_bytes(whole.replace(b"\xff\xdb", b"\1\2\3\4\5\xff\xdb", 1) + b"a trailer")
    assert_close(as_read(autoenc, "photos"), wanted)


@pytest.mark.parametrize("extension, mode", [("png", "RGBA"), ("png", "LA"), ("tif", "RGBA")])
def test_the_colour_of_transparent_pixels_does_not_bleed(autoenc, rng, extension, mode):
    shape = np.zeros((32, 32, 4), "u1")
    shape[7:21, 9:23] = 255
    images = [Image.fromarray(shape), photo(rng), photo(rng), photo(rng)]
    save_all([image.convert(mode) for image in images], extension)
    white = as_read(autoenc, "photos", "--resize=8x8")[0]
    assert_close(white, np.ones_like(white), 1e-4)


def test_partial_transparency_is_blended_with_white(autoenc, rng):
    pixels = rng.integers(0, 256, (5, 3, 3, 4), "u1")
    save_all([Image.fromarray(image) for image in pixels], "png")
    colour, alpha = pixels[..., :3] / 255, pixels[..., 3:] / 255
    assert_close(as_read(autoenc, "photos"), colour * alpha + 1 - alpha, 0.51 / 255)


def test_score_says_that_it_shrinks(autoenc, rng):
    save_all([photo(rng, 256).convert("L") for _ in range(6)], "png")
    warning = "shrank 6 images of up to 256x256 to 64x64"
    assert warning in autoenc(f"fit photos --dim 2 {PCA} -q").stderr
    assert warning in autoenc("score m photos --out s.csv -q").stderr
    np.save("x.npy", rng.random((6, 256, 256), "f4"))
    assert warning in autoenc("score m x.npy --resize 64x64 --out s.csv -q").stderr
    photo(rng, 64).save("small.png")
    assert "shrank" not in autoenc("score m small.png --out s.csv").stderr
    assert "shrank" not in autoenc(f"fit photos --dim 2 --resize 8x8 {PCA}").stderr


@pytest.mark.parametrize("extension", ["tif", "webp"])
def test_further_pages_are_not_dropped_in_silence(autoenc, rng, extension):
    paths = save_all([photo(rng) for _ in range(4)], extension)
    photo(rng).save(paths[1], save_all=True, append_images=[photo(rng)])
    said = autoenc(f"fit photos --dim 1 {PCA}").stderr
    assert f'only the first page or frame of "1.{extension}"\n' in said


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
def test_an_image_is_not_taken_for_text(autoenc, rng, kind):
    photo(rng).save(content := io.BytesIO(), kind)
    autoenc.fails(f"fit - {PCA}", stdin=content.getvalue(), says=["an image", "WebP"])
