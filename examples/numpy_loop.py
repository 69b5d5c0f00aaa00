"""Plain NumPy, with no framework installed: a small network learns to tell two rings apart."""

import argparse

import numpy as np

from beholder_hooks import Beholder

parser = argparse.ArgumentParser(description="Watch it with: tensorboard --logdir logs")
parser.add_argument("--logdir", default="logs/numpy_loop")
parser.add_argument("--steps", type=int, default=200_000)
args = parser.parse_args()

random = np.random.default_rng(0)
hidden, bias, output = random.normal(size=(2, 32)), random.normal(size=32), np.zeros(32)
plane = np.stack(np.meshgrid(*[np.linspace(-3, 3, 96)] * 2), axis=-1)


def predict(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    features = np.tanh(points @ hidden + bias)
    return features, 1 / (1 + np.exp(-features @ output))


with Beholder(args.logdir) as beholder:
    for _ in range(args.steps):
        points = random.normal(size=(256, 2))
        features, chance = predict(points)
        error = (chance - (np.hypot(*points.T) < 1.2)) / len(points)
        back = np.outer(error, output) * (1 - features**2)
        output -= 0.05 * features.T @ error
        hidden -= 0.05 * points.T @ back
        bias -= 0.05 * back.sum(axis=0)
        # The function draws the decision surface, and runs only when that picture is wanted.
        beholder.update(arrays={"hidden": hidden, "bias": bias, "output": output}, frame=lambda: predict(plane)[1])
