"""Scenes of Fashion-MNIST items with generated captions: python benchmarks/scenes.py FASHION OUT

A scene has six items, each in a random colour and cell of a 3×3 grid. OUT gets the files that
retrieval.py reads. No item's image is in two splits.
"""

import argparse
from pathlib import Path

import fashion
import numpy as np
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier

KINDS = "t-shirt trousers pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905
COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "purple": (1, 0, 1),
    "white": (1, 1, 1),
}
ROWS, COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")
ITEMS, CAPTIONS = 6, 2
POOLS = {"train": (0, 55000), "dev": (55000, 60000), "test": (60000, 70000)}


def describe(images, labels):
    """16 features of each image: the hidden layer of a classifier of the training items.

    It stands in for the pretrained detector that gives the papers their region features.
    """
    known = slice(*POOLS["train"])
    pixels = images.reshape(len(images), -1).astype(np.float32) / 255
    X = PCA(64, svd_solver="covariance_eigh").fit(pixels[known]).transform(pixels)
    network = MLPClassifier((16,), "tanh", learning_rate_init=0.005, random_state=0)
    for _ in range(5):
        network.partial_fit(X[known], labels[known], classes=range(len(KINDS)))
    return np.tanh(X @ network.coefs_[0] + network.intercepts_[0])


def generate(folder, counts):
    """For each split, the regions (scenes, 6, 25) and each scene's (kind, colour, row, column)s.

    A region holds the features of its item's image, a noisy colour, and its cell.
    """
    images, labels = fashion.load(folder)
    shapes, names, rgb = describe(images, labels), list(COLOURS), np.array(list(COLOURS.values()))
    for (split, pool), count in zip(POOLS.items(), counts, strict=True):
        rng = np.random.default_rng(pool)
        items = rng.integers(*pool, (count, ITEMS))
        colours = rng.integers(len(names), size=items.shape)
        rows, columns = np.divmod(rng.random((count, 9)).argsort(1)[:, :ITEMS], 3)
        tints = 2 * rng.normal(rgb[colours], 0.15) - 1
        regions = np.dstack([shapes[items], tints, 2 * np.eye(3)[rows], 2 * np.eye(3)[columns]])
        facts = np.dstack([labels[items], colours, rows, columns]).tolist()
        scenes = [[(KINDS[k], names[c], *cell) for k, c, *cell in scene] for scene in facts]
        yield split, regions.astype(np.float32), scenes


def caption(scene, rng):
    """Three or four of the items, most with their colour and some with their row or column."""
    phrases = []
    for i in rng.permutation(ITEMS)[: rng.integers(3, 5)]:
        kind, colour, row, column = scene[i]
        place = ["", "", f" at the {ROWS[row]}", f" on the {COLUMNS[column]}"][rng.integers(4)]
        phrases.append((f"a {colour} {kind}" if rng.random() < 0.7 else f"a {kind}") + place)
    return " , ".join(phrases[:-1]) + " and " + phrases[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion")
    parser.add_argument("out", type=Path)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    args.out.mkdir(parents=True, exist_ok=True)
    for split, regions, scenes in generate(args.fashion, (15000, 1000, 1000)):
        np.save(args.out / f"{split}_ims.npy", regions)
        lines = [caption(scene, rng) + "\n" for scene in scenes for _ in range(CAPTIONS)]
        (args.out / f"{split}_caps.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
