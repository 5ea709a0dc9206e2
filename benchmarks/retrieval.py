"""Retrieval with SCAN (Lee et al., 2018) and GOT: python benchmarks/retrieval.py FOLDER

FOLDER holds Multi30k's tokenised train, val and test_2016_flickr, each as .en and .de. Or it holds,
for train, dev and test, SPLIT_ims.npy of shape (images, regions, features) and SPLIT_caps.txt, with
one caption a line, in the images' order and equally many for each.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
import torch
import training
from torch import nn
from torch.nn.functional import leaky_relu, normalize

from pot_kpg.nn import GOTLoss

ROWS = {
    "SCAN": None,
    "+WD": GOTLoss(lam=1),
    "+GWD": GOTLoss(lam=0),
    "+GOT shared": GOTLoss(),
    "+GOT separate": GOTLoss(shared=False),
}
COLUMNS = [f"{wanted} R@{k}" for wanted in ("text", "image") for k in (1, 5, 10)] + ["Rsum"]
MARGIN, SHARPNESS = 0.2, 9  # SCAN's


class RegionEncoder(nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(features, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, regions):
        x = self.layers(torch.tensor(regions).to(self.layers[0].weight))
        return x, x.new_ones(x.shape[:2], dtype=torch.bool)


@cache
def load(folder, device, pairs=None):
    """The images' encoder and its input size, the vocabulary's size, and each (images, captions).

    In Multi30k the German sentence is the image, and its words are the regions. Only the first
    `pairs` captions are trained on, and the vocabulary is theirs.
    """

    def sentences(names):
        splits = [read_sentences(Path(folder, name)) for name in names]
        return training.number_words(splits, device, pairs)

    if Path(folder, "train.de").exists():
        names = ("train", "val", "test_2016_flickr")
        (images, size), (captions, words) = (
            sentences(f"{name}.{language}" for name in names) for language in ("de", "en")
        )
        return training.WordEncoder, size, words, list(zip(images, captions, strict=True))
    names = ("train", "dev", "test")
    captions, words = sentences(f"{name}_caps.txt" for name in names)
    images = [read_regions(folder, *split) for split in zip(names, map(len, captions), strict=True)]
    return RegionEncoder, images[0].shape[2], words, list(zip(images, captions, strict=True))


def read_sentences(path):
    lines = path.read_text("utf-8").lower().rstrip().split("\n")
    sentences = [re.findall(r"[\w&;-]+|\S", line) for line in lines]
    if [] in sentences:
        raise SystemExit(f"Line {sentences.index([]) + 1} of {path} is empty.")
    return sentences


def read_regions(folder, split, captions):
    images = np.load(Path(folder, f"{split}_ims.npy"), mmap_mode="r")
    if images.ndim != 3 or captions % len(images):
        raise SystemExit(
            f"{split}_ims.npy must have the shape (images, regions, features), with equally many "
            f"captions for each image. It has {images.shape}, and there are {captions} captions."
        )
    # Some files repeat an image for each of its captions. The copies would count as wrong answers.
    copies = next((i for i, image in enumerate(images) if (image != images[0]).any()), 1)
    return images[::copies] if len(images) == captions and captions % copies == 0 else images


def scan(x, x_real, y, y_real):
    """Scores (images, captions): the mean cosine of a word with the regions that it attends to.

    Tokens have unit length. The attended vectors are never formed: their products with the words
    and their lengths follow from the cosines.
    """
    cosines = (x.flatten(0, 1) @ y.flatten(0, 1).T).view(*x.shape[:2], *y.shape[:2])
    logits = SHARPNESS * normalize(leaky_relu(cosines, 0.1), dim=3, eps=1e-6).flatten(2)
    attention = (logits - 1e4 * ~x_real[..., None]).softmax(1)
    squares = (x @ x.mT @ attention * attention).sum(1)
    words = (attention * cosines.flatten(2)).sum(1) / (squares + 1e-8).sqrt()
    return words.view(len(x), *y_real.shape).sum(2) / y_real.sum(1)


def triplet(scores, same, hardest):
    hinges = [
        (MARGIN + s - scores.diag()[:, None]).relu().masked_fill(same, 0)
        for s in (scores, scores.T)
    ]
    return sum((hinge.amax(1) if hardest else hinge.mean(1)).mean() for hinge in hinges)


def encode(encoder, batch):
    tokens, real = encoder(batch)
    return normalize(tokens, dim=2), real


def blocks(encoder, data, size=50):
    """Encoded blocks, and each item's place in them. Sorting sentences by length saves padding."""
    order = (data > 0).sum(1).argsort().cpu() if data.ndim == 2 else torch.arange(len(data))
    return [encode(encoder, data[i.numpy()]) for i in order.split(size)], order.argsort()


@torch.no_grad()
def recalls(model, images, captions):
    """R@1, 5 and 10 in both directions, and their sum. A tie counts as a miss."""
    (xs, rows), (ys, columns) = blocks(model[0], images), blocks(model[1], captions)
    scores = torch.cat([torch.cat([scan(*x, *y) for y in ys], 1) for x in xs]).cpu()
    scores = scores[rows][:, columns]
    owners = torch.arange(len(captions)) // (len(captions) // len(images))
    true = torch.arange(len(images))[:, None] == owners
    found = []
    for axis in (1, 0):
        best = scores.masked_fill(~true, -torch.inf).amax(axis, keepdim=True)
        ahead = (~true & ~(scores < best)).sum(axis)
        found += [100 * (ahead < k).float().mean().item() for k in (1, 5, 10)]
    return [*found, sum(found)]


def train(args, row, weight, seed):
    encoder, size, words, splits = load(args.folder, args.device, args.pairs)
    (images, captions), validation, test = splits
    model = nn.ModuleList([encoder(size, args.width), training.WordEncoder(words, args.width)])
    batches = training.batches(min(len(captions), args.pairs or len(captions)), args.batch)

    def loss(progress):
        lines = next(batches)
        owners = lines // (len(captions) // len(images))
        x, x_real = encode(model[0], images[owners.numpy()])
        y, y_real = encode(model[1], captions[lines])
        same = (owners[:, None] == owners).to(args.device)
        # From a random start, the hardest negatives and GOT each make all tokens equal.
        warm = progress >= args.warmup
        value = triplet(scan(x, x_real, y, y_real), same, hardest=warm)
        return value + weight * ROWS[row](x, y, x_real, y_real) if weight and warm else value

    training.fit(model.to(args.device), loss, args.steps, args.rate)
    if seed == training.TUNING_SEED:
        return recalls(model, *validation)[-1], None
    return None, recalls(model, *test)


if __name__ == "__main__":
    parser = training.options(__doc__, steps=1000, rate=0.003, weights=[0.01, 0.03, 0.1, 0.3])
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--pairs", type=int, help="to train on; all by default")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS)[1:], default=list(ROWS)[1:])
    args = parser.parse_args()
    training.compare(train, args, ["SCAN", *args.rows], COLUMNS)
