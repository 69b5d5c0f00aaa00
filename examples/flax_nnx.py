"""A Flax NNX model. The step returns its gradients, and Beholder finds the weights in the model."""

import digits
import jax
import optax
from flax import nnx

from beholder_hooks import Beholder

args = digits.arguments("flax_nnx")


class Net(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.head = nnx.Linear(8 * 8 * 16, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.head(nnx.relu(self.conv(images)).reshape(len(images), -1))


RATE = 1e-3
model = Net(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(RATE), wrt=nnx.Param)


@nnx.jit
def train_step(model: Net, optimizer: nnx.Optimizer, images: jax.Array, labels: jax.Array) -> tuple:
    def objective(model: Net) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    loss, gradients = nnx.value_and_grad(objective)(model)
    optimizer.update(model, gradients)
    return loss, gradients


with Beholder(args.logdir, model) as beholder:
    for _ in range(args.steps):
        loss, gradients = train_step(model, optimizer, *digits.batch())
        beholder.update(loss=loss, gradients=gradients, learning_rate=RATE)  # outside jit
