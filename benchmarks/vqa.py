"""Generated questions on Fashion-MNIST scenes, with GOT: python benchmarks/vqa.py FASHION"""

from functools import cache

import numpy as np
import scenes
import torch
import training
from torch import nn

from pot_kpg.nn import GOTLoss

ROWS = {"without": None, "+WD": GOTLoss(lam=1), "+GWD": GOTLoss(lam=0), "+GOT": GOTLoss()}
TYPES = ["colour", "kind", "place", "count", "presence", "neighbour"]
SIDES = {"left of": (0, -1), "right of": (0, 1), "above": (-1, 0), "below": (1, 0)}
ANSWERS = [*scenes.KINDS, *scenes.COLOURS, *scenes.ROWS, *"0123456", "yes", "no"]


def ask(scene, topic, rng):
    """A question and its answer, or None where the item that is drawn allows none."""
    (kind, colour, row, column), other = (scene[i] for i in rng.integers(len(scene), size=2))
    kinds, colours, pairs = zip(*((k, c, (k, c)) for k, c, *_ in scene), strict=True)
    alone = pairs.count((kind, colour)) == 1
    if topic == "colour" and kinds.count(kind) == 1:
        return f"what colour is the {kind}", colour
    if topic == "kind" and colours.count(colour) == 1:
        return f"what is the {colour} item", kind
    if topic == "place" and alone:
        return f"in which row is the {colour} {kind}", scenes.ROWS[row]
    if topic == "count":
        kind = scenes.KINDS[rng.integers(len(scenes.KINDS))]
        return f"how many items are a {kind}", str(kinds.count(kind))
    if topic == "presence":
        colour = other[1] if rng.random() < 0.75 else colour  # about half of the answers are yes
        return f"is there a {colour} {kind}", "yes" if (kind, colour) in pairs else "no"
    if topic == "neighbour" and alone:
        for side, step in SIDES.items():
            if (other[2] - row, other[3] - column) == step:
                return f"what is just {side} the {colour} {kind}", other[0]
    return None


@cache
def load(folder, device):
    """The vocabulary's size, and each split's regions, questions, scenes, types and answers."""
    rng, splits, texts = np.random.default_rng(0), [], []
    for _, regions, facts in scenes.generate(folder, (10000, 2000, 2000)):
        texts.append([])
        labels = []
        for i, scene in enumerate(facts):
            for t, topic in enumerate(TYPES):
                if found := next(filter(None, (ask(scene, topic, rng) for _ in range(10))), None):
                    texts[-1].append(found[0].split())
                    labels.append((i, t, ANSWERS.index(found[1])))
        splits.append((torch.tensor(regions, device=device), torch.tensor(labels, device=device)))
    questions, words = training.number_words(texts, device)
    return words, [(r, q, *labels.T) for (r, labels), q in zip(splits, questions, strict=True)]


class Model(nn.Module):
    """Two glimpses of bilinear attention over pairs of a region and a word, as in BAN."""

    def __init__(self, features, words, width, glimpses=2):
        super().__init__()
        self.regions = mlp(features, 2 * width, width)
        self.words = training.WordEncoder(words, width)
        self.norm = nn.LayerNorm(width)
        self.glimpses = nn.ModuleList(
            nn.ModuleList(nn.Linear(width, width) for _ in range(4)) for _ in range(glimpses)
        )
        self.head = mlp(width, 2 * width, len(ANSWERS))

    def forward(self, regions, questions):
        x, (y, real) = self.regions(regions), self.words(questions)
        state = y
        for key, query, region, word in self.glimpses:
            state = self.norm(state)
            logits = key(x) @ query(state).mT / x.shape[2] ** 0.5 - 1e4 * ~real[:, None]
            attention = logits.flatten(1).softmax(1).view_as(logits)
            state = state + (attention.mT @ region(x) * word(state)).sum(1, keepdim=True)
        pooled = (state * real[..., None]).sum(1) / real.sum(1, keepdim=True)
        return self.head(pooled), x, y, real


def mlp(features, hidden, out):
    return nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, out))


@torch.no_grad()
def accuracies(model, regions, questions, scene, types, answers):
    right = 100.0 * (model(regions[scene], questions)[0].argmax(1) == answers)
    return [right[types == t].mean().item() for t in range(len(TYPES))] + [right.mean().item()]


def train(args, row, weight, seed):
    words, ((regions, questions, scene, _, answers), validation, test) = load(
        args.folder, args.device
    )
    model = Model(regions.shape[2], words, args.width).to(args.device)
    batches = training.batches(len(questions), args.batch)

    def loss(progress):
        i = next(batches)
        logits, x, y, real = model(regions[scene[i]], questions[i])
        value = nn.functional.cross_entropy(logits, answers[i])
        if weight and progress >= args.warmup:
            value = value + weight * ROWS[row](x, y, y_mask=real)
        return value

    training.fit(model, loss, args.steps, args.rate)
    return accuracies(model, *validation)[-1], accuracies(model, *test)


if __name__ == "__main__":
    parser = training.options(__doc__, steps=2500, rate=0.002, weights=[0.01, 0.1, 1])
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=64)
    training.compare(train, parser.parse_args(), ROWS, [*TYPES, "all"])
