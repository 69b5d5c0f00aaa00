"""What the examples share: scikit-learn's handwritten digits, which need no download, and the command line."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

_digits = load_digits()
IMAGES = (_digits.images[..., None] / 16).astype(np.float32)  # [1797, 8, 8, 1]
LABELS = _digits.target.astype(np.int64)
_random = np.random.default_rng(0)


def batch(size: int = 64) -> tuple[np.ndarray, np.ndarray]:
    rows = _random.integers(len(IMAGES), size=size)
    return IMAGES[rows], LABELS[rows]


def arguments(name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Watch it with: tensorboard --logdir logs")
    parser.add_argument("--logdir", default=f"logs/{name}")
    parser.add_argument("--steps", type=int, default=20_000)
    return parser.parse_args()
