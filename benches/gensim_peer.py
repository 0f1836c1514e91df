"""Trains gensim's word2vec, and judges its vectors and ours on the test sets that gensim bundles.

    gensim_peer.py TEXT skip-gram|cbow OUR_VECTORS

Prints its seconds, our scores and its scores.
"""

import json
import os
import sys
import time
from typing import Any

from gensim.models import KeyedVectors, Word2Vec
from gensim.test.utils import datapath


def scores(vectors: Any) -> list[float]:
    """Two Spearman correlations with people's ratings, and the share of analogies solved."""
    pairs = [
        vectors.evaluate_word_pairs(datapath(it)) for it in ("wordsim353.tsv", "simlex999.txt")
    ]
    analogies = vectors.evaluate_word_analogies(
        datapath("questions-words.txt"), restrict_vocab=20_000
    )
    return [*(float(it[1].statistic) for it in pairs), analogies[0]]


text, method, ours = sys.argv[1:]
start = time.perf_counter()
# From a file, gensim trains without the GIL. The rates are word2vec's, as ours are.
model = Word2Vec(
    corpus_file=text,
    sg=int(method == "skip-gram"),
    alpha=0.025 if method == "skip-gram" else 0.05,
    workers=len(os.sched_getaffinity(0)),
)
seconds = time.perf_counter() - start
print(json.dumps([seconds, scores(KeyedVectors.load_word2vec_format(ours)), scores(model.wv)]))
