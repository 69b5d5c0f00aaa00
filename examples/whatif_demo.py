"""Trains two models on the Wisconsin breast cancer data that scikit-learn ships, and opens the What-If tab on them."""

import argparse
import csv
import os
import signal
import time
from pathlib import Path
from urllib.parse import quote, urlencode

import launch
import torch
from sklearn.datasets import load_breast_cancer
from whatif_model import network

FEATURES = 10  # the means; the other twenty are their errors and extremes


def train(directory: Path) -> None:
    """On every other example. The tab gets the rest."""
    data = load_breast_cancer()
    names = [str(name).removeprefix("mean ") for name in data.feature_names[:FEATURES]]
    x, y = torch.tensor(data.data[::2, :FEATURES], dtype=torch.float32), torch.tensor(1 - data.target[::2])
    mean, std = x.mean(dim=0), x.std(dim=0)
    torch.manual_seed(0)
    for name in ("linear", "mlp"):
        model = network(name, FEATURES)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for _ in range(120):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model((x - mean) / std), y).backward()
            optimizer.step()
        torch.save({"state": model.state_dict(), "features": names, "mean": mean, "std": std}, directory / f"{name}.pt")
    with (directory / "examples.csv").open("w", newline="") as file:
        held_out = zip(data.data[1::2, :FEATURES].tolist(), data.target_names[data.target[1::2]], strict=True)
        csv.writer(file).writerows([[*names, "diagnosis"], *([*row, label] for row, label in held_out)])
    (directory / "labels.txt").write_text("benign\nmalignant\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logdir", type=Path, default=Path("logs/whatif"))
    parser.add_argument("--port", type=int, default=6006)
    args = parser.parse_args()
    args.logdir.mkdir(parents=True, exist_ok=True)
    train(args.logdir)
    os.environ["WHATIF_MODELS"] = str(args.logdir)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    function = Path(__file__).with_name("whatif_model.py")
    dialog = {
        "path": "examples.csv",
        "labels": "labels.txt",
        "truth": "diagnosis",
        "model_name": "linear",
        "compare": 1,
        "model_name2": "mlp",
    }
    fields = urlencode({f"p.whatif.{key}": value for key, value in dialog.items()}, quote_via=quote)
    with launch.tensorboard(str(args.logdir), args.port, f"--whatif-use-unsafe-custom-prediction={function}") as url:
        print(f"\nOpen this and press 'Load and predict' (Ctrl-C stops):\n{url}#beholder_whatif&{fields}\n", flush=True)
        while True:
            time.sleep(60)
