"""Read Fashion-MNIST (Xiao et al., 2017) from the four gzipped IDX files that Zalando publishes."""

import gzip
from pathlib import Path

import numpy as np


def load(folder):
    """Return uint8 images (70000, 28, 28) and their labels; the 60000 training images are first."""

    def read(kind, header):
        files = [Path(folder, f"{part}-{kind}-ubyte.gz") for part in ("train", "t10k")]
        return np.concatenate(
            [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
        )

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8).astype(np.int64)
