"""WAV files, Kaldi archives and sliding windows, against kaldi-native-fbank and kaldiio."""

import gzip
import io
import shutil
import tarfile
import threading
import wave
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import kaldi_native_fbank as knf
import kaldiio
import numpy as np
import pandas as pd
import pytest
from autoenc import Autoencoder
from conftest import ROOT, assert_close, read_csv, sets
from safetensors.numpy import save_file


def voice(rng, rate, seconds=0.4):
    time = np.arange(int(rate * seconds)) / rate
    tones = sum(np.sin(2 * np.pi * hz * time * (1 + time)) for hz in rng.uniform(100, 1500, 4))
    return (3000 * tones * np.sin(7 * time) + 300 * rng.normal(size=len(time)) + 50).astype("i2")


def write_wav(target, samples, rate, channels=1):
    with wave.open(target, "wb") as file:
        file.setparams((channels, samples.itemsize, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def kaldi_mfcc(samples, rate):
    options = knf.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    mfcc = knf.OnlineMfcc(options)
    mfcc.accept_waveform(rate, samples.astype("f4").tolist())
    mfcc.input_finished()
    return np.array([mfcc.get_frame(at) for at in range(mfcc.num_frames_ready)])


def around(frames, reach):
    """[frames, 2 * reach + 1, features], with the ends repeated."""
    places = np.arange(len(frames))[:, None] + np.arange(-reach, reach + 1)
    return frames[places.clip(0, len(frames) - 1)]


def spliced(frames):
    slope = np.arange(-2, 3) / 10
    first = np.einsum("t,ntf->nf", slope, around(frames, 2))
    second = np.einsum("t,ntf->nf", np.convolve(slope, slope), around(frames, 4))
    return around(np.hstack([frames, first, second]), 4).reshape(len(frames), -1)


def rows_read(autoenc, data, width=351):
    """The rows as the command reads them, through a model that changes nothing."""
    save_file(
        {f"{half}.0.weight": np.eye(width, dtype="f4") for half in ("encoder", "decoder")}, "i.st"
    )
    autoenc(
        "import i.st --out identity --force",
        *sets(model__code_activation="linear", model__output="linear"),
    )
    return autoenc.array("encode identity", data)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_features_are_kaldis(autoenc, rng, rate):
    samples = voice(rng, rate)
    samples[: rate // 20] = 0
    write_wav("a.wav", samples, rate)
    assert_close(rows_read(autoenc, "a.wav"), spliced(kaldi_mfcc(samples, rate)), 2e-5)


def test_stereo_and_32_bits_give_the_same_features(autoenc, rng):
    samples = voice(rng, 8000)
    write_wav("mono.wav", samples, 8000)
    write_wav("STEREO.WAV", np.repeat(samples.astype("i4") << 16, 2), 8000, channels=2)
    assert_close(rows_read(autoenc, "STEREO.WAV"), rows_read(autoenc, "mono.wav"))


def test_a_folder_has_labels_and_one_rate(autoenc, rng):
    for word in ("yes", "no"):
        Path("calls", word).mkdir(parents=True)
        for take in range(5):
            write_wav(f"calls/{word}/{take}.wav", voice(rng, 8000), 8000)
    write_wav("calls/no/click.wav", np.zeros(9, "i2"), 8000)
    assert "click.wav" in autoenc("fit calls --method pca --dim 3 --out m").stderr
    first = read_csv("m/codes.csv")[1]
    assert (first["utterance"], first["frame"], first["label"]) == ("no/0.wav", "1", "no")
    write_wav("calls/yes/9.wav", voice(rng, 16000), 16000)
    autoenc.fails("fit calls --dim 3 --out m2", says=["9.wav", "16000", "8000"])
    autoenc.fails("encode m calls/yes/9.wav --out c.npy", says=["16000", "8000"])
    Path("cut.wav").write_bytes(Path("calls/no/0.wav").read_bytes()[:999])
    autoenc.fails("encode m cut.wav --out c.npy", says="truncated")


def utterances(rng, count=3, dtype="f4"):
    return {f"utt{at}": rng.normal(0, 9, (20 + at, 13)).astype(dtype) for at in range(count)}


@pytest.mark.parametrize("way", ["float", "double", "text", 2, 3, 5])
def test_archives_are_read_as_kaldiio_reads_them(autoenc, rng, way):
    options = {"compression_method": way} if isinstance(way, int) else {"text": way == "text"}
    matrices = utterances(rng, dtype="f8" if way == "double" else "f4")
    kaldiio.save_ark("f.ark", matrices, scp="f.scp", **options)
    Path("f.ark.gz").write_bytes(gzip.compress(Path("f.ark").read_bytes()))
    wanted = np.vstack([spliced(frames) for _, frames in kaldiio.load_ark("f.ark")])
    for name in ("f.ark", "f.scp", "f.ark.gz"):
        assert_close(rows_read(autoenc, name), wanted)


def test_codes_are_written_as_an_archive(autoenc, rng):
    kaldiio.save_ark("f.ark", utterances(rng))
    autoenc("fit f.ark --method pca --dim 4 --window 3 --set data.deltas=false --out m")
    autoenc("encode m f.ark --out codes.ark")
    codes = dict(kaldiio.load_ark("codes.ark"))
    assert [it.shape for it in codes.values()] == [(20, 4), (21, 4), (22, 4)]
    assert np.array_equal(np.vstack(list(codes.values())), np.load("m/codes.npy"))
    kaldiio.save_ark("f.ark", utterances(rng), scp="f.scp")
    autoenc.fails("encode m f.scp --out f.ark", status=2, says="replace the input")
    assert autoenc.array("reconstruct m f.ark").shape == (63, 3, 13)


def test_damaged_archives_and_commands_are_refused(autoenc, rng):
    kaldiio.save_ark("f.ark", utterances(rng))
    whole = Path("f.ark").read_bytes()
    Path("cut.ark").write_bytes(whole[:-5])
    autoenc.fails("fit cut.ark --dim 2 --out m", says=["utt2", "truncated"])
    Path("huge.ark").write_bytes(whole[:11] + (2**31 - 1).to_bytes(4, "little") + whole[15:])
    autoenc.fails("fit huge.ark --dim 2 --out m", says="truncated")
    Path("pipe.scp").write_text("utt0 touch ran |\n")
    autoenc.fails("fit pipe.scp --dim 2 --out m", says="not run")
    assert not Path("ran").exists()


@pytest.mark.parametrize("text", [False, True])
def test_alignments_are_matched_by_utterance(autoenc, rng, text):
    kaldiio.save_ark("f.ark", utterances(rng))
    phones = {"utt2": np.arange(22, dtype="i4"), "utt0": np.full(20, 7, "i4")}
    kaldiio.save_ark("ali", phones, text=text)
    assert "utt1" in autoenc("fit f.ark --labels ali --method pca --dim 2 --out m").stderr
    wanted = ["7"] * 20 + [""] * 21 + [str(at) for at in range(22)]
    assert [row["label"] for row in read_csv("m/codes.csv")] == wanted
    kaldiio.save_ark("ali", {"utt0": np.zeros(19, "i4")}, text=text)
    autoenc.fails("fit f.ark --labels ali --dim 2 --out m2", says="20 frames and 19 labels")


def test_the_ami_experiment_runs_on_a_small_corpus(autoenc, rng):
    Path("ami").mkdir()
    shutil.copy(ROOT / "experiments/ami.yaml", ".")
    means = rng.normal(0, 3, (4, 13))
    for part in ("train", "eval"):
        phones = {f"{part}{at}": np.repeat(rng.permutation(4), 15).astype("i4") for at in range(20)}
        frames = {key: means[it] + rng.normal(size=(60, 13)) for key, it in phones.items()}
        kaldiio.save_ark(f"ami/{part}.ark", frames, scp=f"ami/{part}.scp", compression_method=2)
        kaldiio.save_ark(f"ami/{part}.ali", phones)
    runs = autoenc.json(
        "run ami.yaml --out runs", *sets(train__epochs=1, probe__epochs=8, probe__hidden=[])
    )
    assert len(runs) == 15 and min(run["accuracy"] for run in runs) > 60
    assert runs[0]["error_per_value"] == pytest.approx(runs[0]["error"] / 351)


def test_the_spoken_digits_are_downloaded_and_split_by_take(autoenc, rng):
    sound = io.BytesIO()
    write_wav(sound, voice(rng, 8000, 0.03), 8000)
    with tarfile.open("fsdd.tar.gz", "w:gz") as archive:
        for digit, speaker, take in np.ndindex(10, 6, 50):
            entry = tarfile.TarInfo(f"fsdd-master/recordings/{digit}_s{speaker}_{take}.wav")
            entry.size = len(sound.getvalue())
            archive.addfile(entry, io.BytesIO(sound.getvalue()))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="."))
    threading.Thread(target=server.handle_request, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/fsdd.tar.gz"
    env = {"AUTOENC_DATA": "cache", "AUTOENC_FSDD_URL": url}
    for name, count, take in [("fsdd", 2700, 5), ("fsdd:test", 300, 0)]:
        autoenc(f"fit {name} --method pca --dim 1 --out m --force", env=env)
        rows = read_csv("m/codes.csv")
        assert (len(rows), rows[0]["utterance"], rows[-1]["label"]) == (count, f"0_s0_{take}", "9")
    server.server_close()


@pytest.fixture
def sensors(rng):
    time = np.arange(600)
    values = {"speed": np.sin(time / 5), "heat": 20 + 3 * np.cos(time / 8)}
    frame = pd.DataFrame(values) + 0.1 * rng.normal(size=(600, 2))
    frame.insert(0, "time", pd.date_range("2020-01-01", periods=600, freq="h").astype(str))
    return frame


def test_a_table_is_cut_into_windows_that_end_at_each_row(autoenc, sensors):
    sensors.to_csv("s.csv", index=False)
    values = sensors[["speed", "heat"]].to_numpy()
    windows = np.stack([values[max(end - 8, 0) :][:8] for end in range(1, 601)])
    np.save("windows.npy", windows)
    autoenc("fit s.csv --window 8 --method pca --dim 16 --out m")
    assert_close(autoenc.array("encode m windows.npy"), np.load("m/codes.npy"))
    assert_close(autoenc.array("decode m m/codes.npy"), windows)
    autoenc("reconstruct m s.csv --out back.csv")
    pd.testing.assert_frame_equal(pd.read_csv("back.csv"), sensors, atol=1e-4)
    model = Autoencoder(16, method="pca", settings={"data.window": 8})
    with pytest.warns(UserWarning, match="time"):
        assert_close(model.fit_transform(sensors), np.load("m/codes.npy"))
    assert_close(model.transform(values), np.load("m/codes.npy"))


def test_held_out_windows_share_no_step_with_training(autoenc, sensors):
    sensors.to_csv("s.csv", index=False)
    flags = sets(train__steps=20, verdict__refit="false", verdict__folds=0, verdict__holdout=0.1)
    fit = "fit s.csv --window 8 --dim 4 --force --out m"
    metrics = autoenc.json(fit, "--ordered=false", *flags)
    # A tenth, then a tenth of the rest, each after a gap of seven windows.
    assert (metrics["verdict"]["rows"], metrics["training_rows"]) == (53, 600 - 60 - 7 - 53 - 7)
    # By default the gaps also span the memory of the series.
    assert autoenc.json(fit, *flags)["training_rows"] < metrics["training_rows"]
    autoenc.fails("fit s.csv --window 601 --dim 4 --out n", says="600 rows")


def test_a_spike_is_blamed_on_its_column_and_step(autoenc, sensors):
    sensors.to_csv("s.csv", index=False)
    autoenc("fit s.csv --window 8 --method pca --dim 4 --out m")
    sensors.loc[300, "heat"] += 6
    sensors.to_csv("new.csv", index=False)
    autoenc("score m new.csv --out scores.csv")
    assert [row["blame_1"] for row in read_csv("scores.csv")[300:302]] == ["heat[t]", "heat[t-1]"]


def test_held_out_speech_is_whole_utterances(autoenc, rng):
    kaldiio.save_ark("f.ark", {f"u{at}": rng.normal(size=(50, 13)).astype("f4") for at in range(8)})
    flags = sets(data__validation=0.15, train__epochs=0)
    metrics = autoenc.json("fit f.ark --config plain --dim 2 --out m", *flags)
    assert (metrics["training_rows"], metrics["verdict"]["rows"]) == (300, 100)
