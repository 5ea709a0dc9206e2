"""Word alignment with multilingual BERT, untrained: python benchmarks/word_alignment.py FOLDER

FOLDER holds PAIR.src-tgt, with lines of "source ||| target", and PAIR.gold, with each line's links
counted from 1: i-j is sure and ipj possible. Every fifth line is validation data, the rest is test.
"""

import argparse
import re
from collections import namedtuple
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer

import pot_kpg as kpg

MODEL, LAYER = "google-bert/bert-base-multilingual-cased", 8
REGS, LAMS, GUIDANCES = (0.025, 0.05, 0.1), (0.5, 0.8), (0, 0.1)
CUTOFFS = (0, 0.1, 0.15, 0.2, 0.25, 0.3)

Sentence = namedtuple("Sentence", "words pieces owners")  # each word piece's vector and word


def read(folder, pair, embed):
    """Each line's two sentences, its sure links, and all links that are sure or possible."""
    files = (Path(folder, f"{pair}.{kind}").read_text("utf-8") for kind in ("src-tgt", "gold"))
    for text, gold in zip(*map(str.splitlines, files), strict=True):
        sure, possible = (
            {(int(i) - 1, int(j) - 1) for i, j in re.findall(rf"(\d+){mark}(\d+)", gold)}
            for mark in ("-", "[-p]")
        )
        yield *(embed(side.split()) for side in text.split("|||")), sure, possible


@torch.no_grad()
def embed(tokenizer, model, words):
    pieces = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    vectors = model(**pieces).last_hidden_state[0, 1:-1].double().numpy()
    return Sentence(words, vectors, pieces.word_ids()[1:-1])


def mutual(scores):
    """The pairs that are best in both their row and their column."""
    return (scores == scores.max(0)) & (scores == scores.max(1, keepdims=True))


def by_argmax(x, y):
    return mutual(normalize(x.pieces) @ normalize(y.pieces).T)


def by_softmax(x, y):
    """The rule behind awesome-align's published figures."""
    products = x.pieces @ y.pieces.T
    return np.minimum(softmax(products, 0), softmax(products, 1)) > 1e-3


def by_transport(x, y, **options):
    """The share of a piece's mass in each mutual pair. The others are what has no translation."""
    K = identical_strings(x, y) if "guidance" in options else None
    plan = kpg.graph_ot(x.pieces, y.pieces, K=K, tol=1e-4, **options).plan
    return mutual(plan) * plan * min(plan.shape)


def identical_strings(x, y):
    """The pieces of the words that each sentence has exactly once."""
    pairs = []
    for i, word in enumerate(x.words):
        if x.words.count(word) == y.words.count(word) == 1:
            places = np.equal(x.owners, i), np.equal(y.owners, y.words.index(word))
            pairs += zip(*map(np.flatnonzero, places), strict=True)
    return pairs


def grid(**values):
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


ROWS = {
    "softmax": (by_softmax, grid()),
    "argmax": (by_argmax, grid()),
    "WD": (by_transport, grid(lam=[1], reg=REGS)),
    "GOT": (by_transport, grid(lam=LAMS, reg=REGS)),
    "GOT, keypoints": (by_transport, grid(lam=LAMS, reg=REGS, guidance=GUIDANCES)),
}


def error_rate(lines, scores, cutoff):
    """The alignment error rate in percent. Two words are linked if any of their pieces are."""
    hits = total = 0
    for (x, y, sure, possible), score in zip(lines, scores, strict=True):
        links = {(x.owners[i], y.owners[j]) for i, j in np.argwhere(score > cutoff)}
        hits += len(links & sure) + len(links & possible)
        total += len(links) + len(sure)
    return 100 * (1 - hits / total)


def evaluate(lines, align, settings):
    """The errors on validation, test and all lines, and the setting and cutoff that were chosen."""
    validation, test = lines[::5], [line for i, line in enumerate(lines) if i % 5]
    trials = []
    for setting in settings:
        scores = [align(x, y, **setting) for x, y, *_ in validation]
        trials += [(error_rate(validation, scores, c), setting, c) for c in CUTOFFS]
    _, setting, cutoff = min(trials, key=lambda trial: trial[0])
    errors = [
        error_rate(part, [align(x, y, **setting) for x, y, *_ in part], cutoff)
        for part in (validation, test, lines)
    ]
    return errors, setting, cutoff


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--pairs", nargs="+", default=["enfr", "roen"])
    args = parser.parse_args()
    model = AutoModel.from_pretrained(MODEL, num_hidden_layers=LAYER, add_pooling_layer=False)
    encoder = partial(embed, AutoTokenizer.from_pretrained(MODEL), model.eval())
    for pair in args.pairs:
        lines = list(read(args.folder, pair, encoder))
        print(f"{pair:16}validation       test        all")
        for row, (align, settings) in ROWS.items():
            errors, setting, cutoff = evaluate(lines, align, settings)
            print(f"{row:15}", *(f"{e:10.1f}" for e in errors), setting, cutoff, flush=True)


if __name__ == "__main__":
    main()
