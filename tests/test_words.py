"""Skip-gram and CBOW, on text and on a table's categories."""

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from autoenc import Autoencoder, load
from conftest import assert_close, python_model, read_csv, sets
from gensim.models import KeyedVectors

TOPICS = [[f"{stem}{at}" for at in range(12)] for stem in ("café", "river", "stone")]


@pytest.fixture
def lines(rng, autoenc):
    lines = [" ".join(rng.choice(TOPICS[at % 3], 8)) for at in range(600)]
    Path("text.txt").write_text("\n".join(lines))
    return lines


@pytest.mark.parametrize("negatives", [5, 0])
@pytest.mark.parametrize("recipe", ["skip-gram", "cbow"])
def test_words_of_one_topic_become_neighbours(autoenc, lines, recipe, negatives):
    autoenc(
        f"fit text.txt --config {recipe} --dim 10 --out m",
        *sets(words__negatives=negatives, train__epochs=10),
    )
    vectors = KeyedVectors.load_word2vec_format("m/vectors.txt")
    assert np.array_equal(vectors.vectors, np.load("m/codes.npy"))
    for topic in TOPICS:
        assert {word for word, _ in vectors.most_similar(topic[0], topn=11)} == set(topic[1:])
    losses = [float(row["train_loss"]) for row in read_csv("m/history.csv")]
    # Under the full softmax, the least is that of a guess among the topic's twelve words.
    assert (
        losses[-1] < 0.6 * losses[0]
        if negatives
        else losses[-1] == pytest.approx(np.log(12), rel=0.03)
    )


def test_word_vectors_encode_decode_export_and_import(autoenc, lines):
    autoenc("fit text.txt --config skip-gram --dim 10 --set train.epochs=5 --out m")
    vectors = KeyedVectors.load_word2vec_format("m/vectors.txt")
    Path("new.txt").write_text("CAFE\u03011\r\n“Stone2,” river3!\runheard\r\n")
    assert "unheard" in autoenc("encode m new.txt --out codes.npy").stderr
    wanted = [vectors["café1"], (vectors["stone2"] + vectors["river3"]) / 2, np.zeros(10)]
    assert_close(np.load("codes.npy"), np.array(wanted))
    autoenc("decode m m/codes.npy --out words.csv")
    assert [row["symbol"] for row in read_csv("words.csv")] == vectors.index_to_key

    indices = torch.tensor([5, 0])
    for module in (python_model("m"), torch.jit.load("m/model.pt")):
        assert_close(module.encode(indices), vectors.vectors[[5, 0]])
    autoenc("export m --format onnx --out onnx")
    assert_close(
        onnxruntime.InferenceSession("onnx/encoder.onnx").run(None, {"rows": indices.numpy()})[0],
        vectors.vectors[[5, 0]],
    )
    vectors.save_word2vec_format("gensim.txt")
    autoenc("import gensim.txt --out theirs")
    autoenc("import m/weights.safetensors --config m --out ours")
    for folder in ("theirs", "ours"):
        assert np.array_equal(load(folder).transform(["river3"])[0], vectors["river3"])

    Path("topics.txt").write_text("".join(f"t{at % 3}\n" for at in range(600)))
    assert autoenc.json("probe m text.txt --labels topics.txt")["accuracy"] == 100
    assert "36" in autoenc("inspect m").stdout
    autoenc.fails("score m new.txt --out s.npy", status=2, says="word vectors")


def test_python_fits_the_same_vectors_on_any_number_of_threads(autoenc, lines):
    autoenc("fit text.txt --config cbow --dim 10 --set train.epochs=3 --threads 1 --out m")
    model = Autoencoder(10, config="cbow", settings={"train.epochs": 3}).fit(lines)
    codes = pickle.loads(pickle.dumps(model)).transform(TOPICS[1])
    assert np.array_equal(codes, load("m").transform(TOPICS[1]))
    assert list(model.inverse_transform(codes)) == TOPICS[1]


def test_a_tables_categories_are_embedded(autoenc, rng):
    country = rng.integers(0, 3, 3000)
    cities = [f"St {it}-{rng.integers(60)}" for it in country]
    frame = pd.DataFrame(
        {
            "order": [f"o{at}" for at in range(3000)],
            "city": cities,
            "country": [f"c{it}" for it in country],
        }
    )
    frame.assign(price=rng.random(3000)).to_csv("sales.csv", index=False)
    autoenc("fit sales.csv --config skip-gram --out m")
    vectors = KeyedVectors.load_word2vec_format("m/vectors.txt")
    assert len(vectors) == 183
    assert all(
        word.startswith("city=st\u00a01-")
        for word, _ in vectors.most_similar("city=st\u00a01-7", topn=20)
    )
    frame.iloc[:2, ::-1].to_csv("new.csv", index=False)
    autoenc("encode m new.csv --categorical city --out codes.csv")
    assert read_csv("codes.csv")[1]["order"] == "o1"
    model = Autoencoder(config="skip-gram").fit(frame)
    labelled = frame.assign(species=frame["country"].astype("category"))
    assert np.array_equal(
        Autoencoder(config="skip-gram").fit_transform(labelled), model.transform(frame)
    )
    assert_close(model.transform(frame[:2]), autoenc.array("encode m new.csv"))


def test_what_is_not_text_is_refused(autoenc):
    np.save("x.npy", np.ones((9, 9)))
    Path("list.txt").write_text("one\ntwo\nthree\n")
    autoenc.fails("fit x.npy --config cbow --out m", says="text")
    autoenc.fails("fit list.txt --config cbow --out m", says="sentence")
    autoenc.fails("fit list.txt --config cbow+denoising --out m", status=2, says="one linear layer")
