"""A prediction function for the What-If tab: two torch models, chosen by the dialog's model name."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
import torch

DIRECTORY = Path(os.environ.get("WHATIF_MODELS", "logs/whatif"))


def network(name: str, inputs: int) -> torch.nn.Module:
    if name == "linear":
        return torch.nn.Linear(inputs, 2)
    return torch.nn.Sequential(torch.nn.Linear(inputs, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))


def predict(table: pd.DataFrame, name: str) -> dict[str, Any]:
    if name not in ("linear", "mlp"):
        raise ValueError(f"the model name is {name!r}, not 'linear' or 'mlp'")
    saved = torch.load(DIRECTORY / f"{name}.pt", weights_only=True)
    model = network(name, len(saved["features"]))
    model.load_state_dict(saved["state"])
    rows = torch.tensor(table[saved["features"]].to_numpy("float32"))
    x = ((rows - saved["mean"]) / saved["std"]).nan_to_num().requires_grad_()  # missing is average
    scores = model(x).softmax(dim=1)
    (gradient,) = torch.autograd.grad(scores[:, 1].sum(), x)
    return {
        "predictions": scores,
        "attributions": [dict(zip(saved["features"], row, strict=True)) for row in gradient * x],
        "entropy": torch.special.entr(scores).sum(dim=1),
    }
