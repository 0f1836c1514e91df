"""WAV files against libsndfile, and Kaldi's vectors against kaldiio."""

import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from conftest import assert_close, read_csv
from test_speech import kaldi_mfcc, rows_read, spliced, voice

RATE = 8000
PCA = "--method pca --dim 2 --set report=false --force --out m"
PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")


def assert_read_as_libsndfile_reads(autoenc, name):
    with soundfile.SoundFile(name) as file:
        samples = file.read(file.frames, always_2d=True).mean(axis=1) * 32768
    assert_close(rows_read(autoenc, name), spliced(kaldi_mfcc(samples, RATE)), 1e-4)


def channels(rng, count):
    """Two seconds fill an even number of GSM's blocks. libsndfile adds one to an odd number."""
    return np.stack([voice(rng, RATE, 2) for _ in range(count)], axis=1) / 32768


@pytest.mark.parametrize(
    "container, encoding, endian, count",
    [
        *[("WAV", it, "FILE", 2) for it in ("PCM_U8", "PCM_24", "FLOAT", "DOUBLE", "ULAW", "ALAW")],
        *[("WAV", it, "FILE", 1) for it in ("IMA_ADPCM", "MS_ADPCM", "GSM610")],
        ("WAV", "PCM_16", "BIG", 2),
        ("WAV", "PCM_16", "FILE", 32),
        ("WAVEX", "FLOAT", "FILE", 64),
        ("WAVEX", "PCM_24", "FILE", 6),
        ("WAVEX", "DOUBLE", "FILE", 1),
        ("RF64", "PCM_16", "FILE", 2),
        ("RF64", "FLOAT", "FILE", 1),
        ("RF64", "PCM_24", "FILE", 32),
        ("W64", "PCM_32", "FILE", 1),
    ],
)
def test_what_libsndfile_writes(autoenc, rng, container, encoding, endian, count):
    soundfile.write("x.wav", channels(rng, count), RATE, encoding, endian, container)
    assert_read_as_libsndfile_reads(autoenc, "x.wav")


def chunk(name, body, size=None):
    return name + struct.pack("<I", size or len(body)) + body + b"\0" * (len(body) % 2)


def mono_format(tag, width, bits):
    return struct.pack("<HHIIHH", tag, 1, RATE, RATE * width, width, bits)


@pytest.mark.parametrize(
    "quirk",
    [
        "24 in 32",
        "24 in 32, plain",
        "12 in 16",
        "wrong size",
        "odd chunk",
        "stale count",
        "ffmpeg pipe",
        "sox pipe",
    ],
)
def test_what_other_programs_write(autoenc, rng, quirk):
    samples = voice(rng, RATE)
    layout = mono_format(1, 2, 16)
    extra = b""
    size = None
    file_size = None
    match quirk:
        case "24 in 32":
            samples = samples.astype("i4") << 16
            layout = mono_format(0xFFFE, 4, 32) + struct.pack("<HHI", 22, 24, 4) + PCM_GUID
        case "12 in 16":
            samples &= -16
            layout = mono_format(1, 2, 12)
        case "24 in 32, plain":
            samples = samples.astype("i4") << 16
            layout = mono_format(1, 4, 24)
        case "wrong size":
            file_size = samples.nbytes
        case "odd chunk":
            extra = chunk(b"note", b"odd")
        case "stale count":
            extra = chunk(b"fact", struct.pack("<I", len(samples) // 2))
        case "ffmpeg pipe":
            extra = chunk(b"LIST", b"INFO" + chunk(b"ISFT", b"Lavf59.27.100\0"))
            size = file_size = 0xFFFFFFFF
        case "sox pipe":
            size = 0x7FFFF000
            file_size = size + 36
    body = b"WAVE" + chunk(b"fmt ", layout) + extra + chunk(b"data", samples.tobytes(), size)
    Path("x.wav").write_bytes(chunk(b"RIFF", body, file_size))
    assert_read_as_libsndfile_reads(autoenc, "x.wav")
    from_file = np.load("result.npy")
    autoenc("encode identity - --out piped.npy", stdin=Path("x.wav").read_bytes())
    assert np.array_equal(np.load("piped.npy"), from_file)


@pytest.mark.parametrize(
    "container, endian", [("WAV", "FILE"), ("WAV", "BIG"), ("RF64", "FILE"), ("W64", "FILE")]
)
def test_half_a_recording_is_refused(autoenc, rng, container, endian):
    soundfile.write("x.wav", channels(rng, 1), RATE, "PCM_16", endian, container)
    Path("x.wav").write_bytes(Path("x.wav").read_bytes()[:3000])
    autoenc.fails(f"fit x.wav {PCA}", says=["x.wav", "truncated", "32000 bytes"])


@pytest.mark.parametrize(
    "container, sizes",
    [("WAV", {4: struct.pack("<I", 36), 40: bytes(4)}), ("RF64", {20: bytes(24)})],
)
def test_sizes_that_were_never_filled_in(autoenc, rng, container, sizes):
    """A recorder was cut off, or ffmpeg wrote RF64 to a pipe."""
    soundfile.write("x.wav", channels(rng, 1), RATE, "PCM_16", format=container)
    wanted = rows_read(autoenc, "x.wav")
    content = bytearray(Path("x.wav").read_bytes())
    for at, size in sizes.items():
        content[at : at + len(size)] = size
    Path("x.wav").write_bytes(content)
    assert np.array_equal(rows_read(autoenc, "x.wav"), wanted)


def test_the_start_of_a_huge_recording_is_refused(autoenc, rng):
    soundfile.write("x.wav", channels(rng, 1), RATE, "PCM_16", format="RF64")
    content = bytearray(Path("x.wav").read_bytes())
    content[28:36] = struct.pack("<Q", 5_000_000_000)
    Path("x.wav").write_bytes(content)
    autoenc.fails(f"fit x.wav {PCA}", says="truncated: it states 5000000000 bytes")


def test_an_unknown_encoding_is_named(autoenc, rng):
    soundfile.write("x.wav", channels(rng, 1), RATE, "NMS_ADPCM_16")
    autoenc.fails(f"fit x.wav {PCA}", says=["x.wav", "unsupported"])


@pytest.mark.parametrize("width", [13, 512])
@pytest.mark.parametrize("way", ["float", "double", "text", "matrices of one row"])
def test_each_vector_is_one_row(autoenc, rng, way, width):
    vectors = rng.normal(size=(9, width)).astype("f8" if way == "double" else "f4")
    saved = vectors[:, None] if way == "matrices of one row" else vectors
    entries = {f"utt{at}": vector for at, vector in enumerate(saved)}
    kaldiio.save_ark("v.ark", entries, scp="v.scp", text=way == "text")
    for name in ("v.ark", "v.scp"):
        assert_close(rows_read(autoenc, name, width), vectors)


def test_vectors_keep_their_keys_and_take_labels_by_them(autoenc, rng):
    keys = [f"utt{at}" for at in range(9)]
    kaldiio.save_ark("v.ark", dict(zip(keys, rng.normal(size=(9, 5)), strict=True)))
    Path("utt2spk").write_text("".join(f"{key} s{key[-1]}\n" for key in reversed(keys)))
    autoenc(f"fit v.ark --labels utt2spk {PCA}")
    found = [(row["utterance"], row["label"]) for row in read_csv("m/codes.csv")]
    assert found == [(key, f"s{key[-1]}") for key in keys]
    autoenc("encode m v.ark --out codes.ark")
    codes = dict(kaldiio.load_ark("codes.ark"))
    assert list(codes) == keys
    assert np.array_equal(list(codes.values()), np.load("m/codes.npy"))


def test_several_archives_of_vectors_are_one_data_set(autoenc, rng):
    vectors = {f"utt{at}": vector for at, vector in enumerate(rng.normal(size=(9, 5)))}
    for at, (key, vector) in enumerate(vectors.items()):
        kaldiio.save_ark(f"xvector.{at // 3}.ark", {key: vector}, append=True)
    autoenc(f"fit xvector.*.ark {PCA}")
    assert [row["utterance"] for row in read_csv("m/codes.csv")] == list(vectors)
    assert_close(rows_read(autoenc, "xvector.*.ark", 5), np.array(list(vectors.values())))


def test_vectors_do_not_mix_with_frames(autoenc, rng):
    frames = rng.normal(size=(30, 13))
    kaldiio.save_ark("mixed.ark", {"a": frames, "b": frames[0]})
    autoenc.fails(f"fit mixed.ark {PCA}", says="both vectors and matrices")
    kaldiio.save_ark("ragged.ark", {"a": frames[0], "b": frames[1, :5]})
    autoenc.fails(f"fit ragged.ark {PCA}", says=['"b" has 5 values', "13"])
    kaldiio.save_ark("frames.ark", {"a": frames})
    kaldiio.save_ark("vector.ark", {"a": frames[0]})
    autoenc(f"fit frames.ark {PCA}")
    autoenc.fails("encode m vector.ark --out c.npy", says=["shape 13", "9x39"])
