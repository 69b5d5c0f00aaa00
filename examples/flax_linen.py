"""Flax Linen with Optax and a donated state. There is no model object, so the weights go to update()."""

from functools import partial

import digits
import jax
import optax
from flax import linen as nn
from flax.training.train_state import TrainState

from beholder_hooks import Beholder

args = digits.arguments("flax_linen")


class Net(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Conv(16, (3, 3))(images))
        return nn.Dense(10)(hidden.reshape(len(images), -1))


net, schedule, probe = Net(), optax.cosine_decay_schedule(1e-3, args.steps), digits.IMAGES[:16]
params = jax.jit(net.init)(jax.random.key(0), probe)["params"]
state = TrainState.create(apply_fn=net.apply, params=params, tx=optax.adam(schedule))


@partial(jax.jit, donate_argnums=0)
def train_step(state: TrainState, images: jax.Array, labels: jax.Array) -> tuple:
    def objective(params: dict) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(net.apply({"params": params}, images), labels).mean()

    loss, gradients = jax.value_and_grad(objective)(state.params)
    return state.apply_gradients(grads=gradients), loss, gradients, schedule(state.step)


@jax.jit
def activations(params: dict) -> dict:
    return net.apply({"params": params}, probe, capture_intermediates=True)[1]


with Beholder(args.logdir) as beholder:
    for _ in range(args.steps):
        state, loss, gradients, rate = train_step(state, *digits.batch())
        beholder.update(
            loss=loss,
            weights=state.params,
            gradients=gradients,
            learning_rate=rate,
            activations=partial(activations, state.params),  # called only when they are about to be shown or stored
        )
