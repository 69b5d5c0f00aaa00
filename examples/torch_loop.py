"""A custom torch loop."""

import digits
import torch
from torch import nn

from beholder_hooks import Beholder

args = digits.arguments("torch_loop")
model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10))
optimizer = torch.optim.Adam(model.parameters())

with Beholder(args.logdir, model) as beholder:
    for _ in range(args.steps):
        images, labels = map(torch.from_numpy, digits.batch())
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.view(-1, 1, 8, 8)), labels)
        loss.backward()
        optimizer.step()
        beholder.update(loss=loss)
