"""Small training jobs in Flax NNX, Linen and a GradientTape, sick and healthy.

A job is a generator. It yields its model, or None, and then each step's arguments for `update()`. No JAX job waits for
its steps, and the Linen jobs donate their state.
"""

from dataclasses import dataclass
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx
from sklearn.datasets import load_digits

_digits = load_digits()
IMAGES, LABELS = (_digits.data / 16).astype(np.float32), _digits.target.astype(np.int32)


@dataclass(frozen=True)
class Recipe:
    depth: int = 3
    activation: str = "relu"
    optimizer: str = "adam"
    root_after: int = -1  # a square root follows this layer; at an `epsilon` of 0 its gradient is not finite
    stop_after: int = -1  # a stop_gradient follows this layer
    width: int = 64


def batches(steps, rate=2e-3, scale=1.0, epsilon=1.0):
    """Each of the three may be a function of the step."""
    random = np.random.default_rng(0)
    for step in range(steps):
        rows = random.integers(len(IMAGES), size=128)
        now = [np.float32(each(step) if callable(each) else each) for each in (rate, scale, epsilon)]
        yield IMAGES[rows] * now[1], LABELS[rows], now[0], now[2]


@jax.jit
def slowly(tree, rounds):
    """The same tree, after much work."""
    busy = jax.lax.fori_loop(0, rounds, lambda _, x: jnp.tanh(x @ x), jnp.eye(200)).max()
    return jax.tree.map(lambda each: jnp.where(busy < 2, each, 0), tree)


def _after(recipe, at, x, epsilon, library):
    if at == recipe.root_after:
        return library.sqrt((x + abs(x)) ** 2 / 4 + epsilon)
    x = getattr(library, recipe.activation)(x)
    return library.stop_gradient(x) if at == recipe.stop_after else x


class _Jax:
    relu, tanh, sigmoid, sqrt = jax.nn.relu, jnp.tanh, jax.nn.sigmoid, jnp.sqrt
    leaky, stop_gradient = partial(jax.nn.leaky_relu, negative_slope=0.3), jax.lax.stop_gradient


def _optimizer(recipe):
    """At a rate of 1. A step scales its updates."""
    return {"adam": optax.adam(1.0), "adamw": optax.adamw(1.0, weight_decay=0.1), "sgd": optax.sgd(1.0)}[
        recipe.optimizer
    ]


def _loss(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


class LinenNet(linen.Module):
    recipe: Recipe

    @linen.compact
    def __call__(self, x, epsilon=1.0):
        hidden = {}
        for at in range(self.recipe.depth):
            x = hidden[f"hidden{at}"] = _after(self.recipe, at, linen.Dense(self.recipe.width)(x), epsilon, _Jax)
        return linen.Dense(10)(x), hidden


@cache
def linen_parts(recipe):
    net, optimizer = LinenNet(recipe), _optimizer(recipe)

    @jax.jit
    def start():
        params = net.init(jax.random.key(0, impl="rbg"), IMAGES[:1])["params"]
        return params, optimizer.init(params)

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(params, state, x, y, rate, epsilon):
        def objective(params):
            logits, hidden = net.apply({"params": params}, x, epsilon)
            return _loss(logits, y), hidden

        (loss, hidden), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state, params)
        return jax.tree.map(lambda p, u: p + rate * u, params, updates), state, loss, gradients, hidden

    return start, step


def in_linen(recipe, data):
    start, step = linen_parts(recipe)
    params, state = start()
    yield None
    for x, y, rate, epsilon in data:
        params, state, loss, gradients, hidden = step(params, state, x, y, rate, epsilon)
        yield dict(loss=loss, weights=params, gradients=gradients, activations=hidden, learning_rate=rate)


class NnxNet(nnx.Module):
    """By the alphabet its layers come in the reverse order."""

    def __init__(self, recipe):
        self.recipe, random = recipe, np.random.default_rng(0)
        for at in range(recipe.depth + 1):
            shape = recipe.width if at else 64, recipe.width if at < recipe.depth else 10
            kernel = random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
            layer = nnx.Linear(*shape, kernel_init=lambda *_, k=kernel: jnp.asarray(k), rngs=nnx.Rngs(0))
            setattr(self, nnx_name(at), layer)

    def __call__(self, x, epsilon=1.0):
        for at in range(self.recipe.depth):
            x = _after(self.recipe, at, getattr(self, nnx_name(at))(x), epsilon, _Jax)
        return getattr(self, nnx_name(self.recipe.depth))(x)


def nnx_name(at):
    return chr(ord("z") - at)


@nnx.jit
def nnx_step(model, state, x, y, rate, epsilon):
    loss, gradients = nnx.value_and_grad(lambda model: _loss(model(x, epsilon), y))(model)
    params = nnx.state(model, nnx.Param)
    updates, state = _optimizer(model.recipe).update(gradients, state, params)
    nnx.update(model, jax.tree.map(lambda p, u: p + rate * u, params, updates))
    return state, loss, gradients


def in_nnx(recipe, data):
    model = NnxNet(recipe)
    state = jax.jit(_optimizer(recipe).init)(nnx.state(model, nnx.Param))
    yield model
    for x, y, rate, epsilon in data:
        state, loss, gradients = nnx_step(model, state, x, y, rate, epsilon)
        yield dict(loss=loss, gradients=gradients, learning_rate=rate)


def on_tape(recipe, data):
    import keras
    import tensorflow as tf

    class Library:
        relu, tanh, sigmoid, sqrt = tf.nn.relu, tf.tanh, tf.sigmoid, tf.sqrt
        leaky, stop_gradient = partial(tf.nn.leaky_relu, alpha=0.3), tf.stop_gradient

    class Net(keras.Model):
        def __init__(self):
            super().__init__(name="net")
            self.hidden = [keras.layers.Dense(recipe.width, name=f"fc{at}") for at in range(recipe.depth)]
            self.head = keras.layers.Dense(10, name="head")

        def call(self, x, epsilon=1.0):
            for at, layer in enumerate(self.hidden):
                x = _after(recipe, at, layer(x), epsilon, Library)
            return self.head(x)

    keras.utils.set_random_seed(0)
    model, optimizer = Net(), keras.optimizers.SGD() if recipe.optimizer == "sgd" else keras.optimizers.Adam()

    @tf.function(autograph=False)
    def step(x, y, rate, epsilon):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, epsilon=epsilon)))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.learning_rate.assign(rate)
        optimizer.apply_gradients(p for p in zip(gradients, model.trainable_variables, strict=True) if p[0] is not None)
        return loss, gradients

    yield model
    for batch in data:
        loss, gradients = step(*map(tf.constant, batch))
        yield dict(loss=loss, gradients=gradients, learning_rate=optimizer.learning_rate)


def layer_name(framework, at):
    return {in_linen: f"Dense_{at}", in_nnx: nnx_name(at), on_tape: f"net/fc{at}"}[framework]
