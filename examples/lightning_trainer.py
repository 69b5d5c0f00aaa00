"""A Lightning Trainer. `import pytorch_lightning as lightning` works as well."""

import digits
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from beholder_hooks.torch import BeholderCallback


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


args = digits.arguments("lightning_trainer")
data = TensorDataset(torch.from_numpy(digits.IMAGES).view(-1, 1, 8, 8), torch.from_numpy(digits.LABELS))
trainer = lightning.Trainer(max_steps=args.steps, default_root_dir=args.logdir, callbacks=[BeholderCallback()])
trainer.fit(Classifier(), DataLoader(data, batch_size=64, shuffle=True))
