"""What the training benchmarks share: options, a word encoder, the loop, the choice of weights."""

import argparse
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from scipy.stats import sem

TUNING_SEED = 0  # chooses the weights, and counts in no result


def options(description, steps, rate, weights):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, of one thread each")
    parser.add_argument("--seeds", type=int, default=3, help="beside the one that tunes")
    parser.add_argument("--steps", type=int, default=steps, help="of every run")
    parser.add_argument("--rate", type=float, default=rate, help="Adam's, at the start")
    parser.add_argument("--warmup", type=float, default=0.25, help="share of the steps before OT")
    parser.add_argument("--weights", type=float, nargs="+", default=weights, help="to choose from")
    return parser


def number_words(splits, device, count=None):
    """Each split's sentences as padded rows, and the size of the first split's vocabulary.

    0 is padding, and 1 a word that the first split, or its first `count` sentences, have less
    than twice.
    """
    counts = Counter(word for sentence in splits[0][:count] for word in sentence)
    index = {word: i for i, word in enumerate((w for w in counts if counts[w] > 1), start=2)}

    def table(sentences):
        width = max(map(len, sentences))
        rows = [[index.get(word, 1) for word in s] + [0] * (width - len(s)) for s in sentences]
        return torch.tensor(rows, device=device)

    return [table(sentences) for sentences in splits], len(index) + 2


class WordEncoder(torch.nn.Module):
    """A bidirectional LSTM. It returns a feature for each word, 0 on padding, and the mask."""

    def __init__(self, vocabulary, width):
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary, width)
        torch.nn.init.normal_(self.embedding.weight, std=0.3)  # smaller ones are slow to start
        self.ahead, self.back = (torch.nn.LSTM(width, width, batch_first=True) for _ in range(2))

    def forward(self, words):
        lengths = (words > 0).sum(1, keepdim=True)
        places = torch.arange(int(lengths.max()), device=words.device)
        x, real = self.embedding(words[:, : len(places)]), places < lengths
        # Mirroring each sentence within its length is faster than a packed sequence.
        mirror = ((lengths - 1 - places) % len(places))[..., None].expand_as(x)
        both = self.ahead(x)[0] + self.back(x.gather(1, mirror))[0].gather(1, mirror)
        return both * real[..., None], real


def batches(count, size):
    """Shuffled epochs without end."""
    size = min(size, count)
    while True:
        yield from torch.randperm(count).split(size)[: count // size]


def fit(model, loss, steps, rate):
    """Minimise ``loss(progress)`` by Adam, at a rate that falls linearly to 0."""
    optimiser = torch.optim.Adam(model.parameters(), rate, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        loss(step / steps).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimiser.step()
    model.eval()


def run_all(train, args, runs):
    """``{run: train(args, *run)}``. The last item of a run is its seed."""
    started = time.perf_counter()
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        each = pool.map if args.jobs > 1 else map
        results, seconds = zip(*each(partial(_run, train, args), runs), strict=True)
    wall = time.perf_counter() - started
    print(f"{len(runs)} runs: {wall:.0f} s, {sum(seconds):.0f} s of processor time", flush=True)
    return dict(zip(runs, results, strict=True))


def _run(train, args, run):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(run[-1])
    started = time.process_time()
    return train(args, *run), time.process_time() - started


def compare(train, args, rows, columns):
    """Choose each row's weight on the tuning seed's validation score, and print the test scores.

    ``train(args, row, weight, seed)`` returns a validation score and the test scores. The first row
    is the baseline, which has no weight. Rows of one seed share their start and their batches, so
    the gain in the last column is taken seed by seed.
    """
    grid = {row: args.weights if i else [0] for i, row in enumerate(rows)}
    results = run_all(train, args, [(row, w, TUNING_SEED) for row in rows for w in grid[row]])
    best = {}
    for row in rows:
        scores = {w: results[row, w, TUNING_SEED][0] for w in grid[row]}
        best[row] = max(scores, key=scores.get)
        print(f"  validation, {row}:", ", ".join(f"{s:.1f} at {w:g}" for w, s in scores.items()))
    results = run_all(train, args, [(row, best[row], s) for row in rows for s in seeds(args)])
    tests = {row: np.array([results[row, best[row], s][1] for s in seeds(args)]) for row in rows}
    baseline = next(iter(tests.values()))
    print(f"{'test':16}{'weight':>7}", *(f"{name:>13}" for name in (*columns, "gain")))
    for row, scores in tests.items():
        gains = (scores - baseline)[:, -1]
        print(f"{row:16}{best[row]:7g}", *map(with_error, (*scores.T, gains)))


def seeds(args):
    return range(TUNING_SEED + 1, TUNING_SEED + 1 + args.seeds)


def with_error(scores):
    """The mean and its standard error."""
    return f"{np.mean(scores):.1f} ± {sem(scores):.1f}".rjust(13)
