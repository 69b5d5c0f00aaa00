"""The benchmark models in Keras, each with a fixed batch."""

from typing import Any

import keras
import numpy as np
from keras import layers
from measuring import CONVNET_BATCHES


def _small(x: Any) -> Any:
    x = layers.Conv2D(64, 3, activation="relu")(layers.Conv2D(32, 3, activation="relu")(x))
    return layers.Dense(10)(layers.Dense(80, activation="relu")(layers.Flatten()(x)))


def _conv(x: Any, width: int, size: int, stride: int) -> Any:
    return layers.BatchNormalization()(layers.Conv2D(width, size, stride, "same", use_bias=False)(x))


def _resnet18(x: Any) -> Any:
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(_conv(x, 64, 7, 2)))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        body = _conv(layers.ReLU()(_conv(x, width, 3, stride)), width, 3, 1)
        x = layers.ReLU()(body + (_conv(x, width, 1, stride) if stride > 1 else x))
    return layers.Dense(1000)(layers.GlobalAveragePooling2D()(x))


class _Embedding(layers.Layer):
    """Token and position embeddings, the first tied to the output."""

    def build(self, shape: Any) -> None:
        self.tokens = self.add_weight((50257, 768), "random_normal", name="wte")
        self.places = self.add_weight((1024, 768), "random_normal", name="wpe")

    def call(self, x: Any, reverse: bool = False) -> Any:
        if reverse:
            return keras.ops.einsum("btd,vd->btv", x, self.tokens)
        return keras.ops.take(self.tokens, keras.ops.cast(x, "int32"), axis=0) + self.places[: x.shape[1]]


def _gpt2(x: Any) -> Any:
    embedding = _Embedding()
    x = embedding(x)
    for _ in range(12):
        qkv = keras.ops.reshape(layers.Dense(3 * 768)(layers.LayerNormalization()(x)), (-1, 32, 36, 64))
        attended = keras.ops.dot_product_attention(*keras.ops.split(qkv, 3, axis=2), is_causal=True)
        x += layers.Dense(768)(keras.ops.reshape(attended, (-1, 32, 768)))
        x += layers.Dense(768)(layers.Dense(4 * 768, activation="gelu")(layers.LayerNormalization()(x)))
    return embedding(layers.LayerNormalization()(x), reverse=True)


def build(name: str) -> tuple[keras.Model, tuple[np.ndarray, np.ndarray]]:
    keras.utils.set_random_seed(0)
    body, shape = {
        **{size: (_small, (batch, 8, 8, 1)) for size, batch in CONVNET_BATCHES.items()},
        "resnet18": (_resnet18, (8, 64, 64, 3)),
        "gpt2": (_gpt2, (1, 32)),
    }[name]
    inputs = keras.Input(shape[1:])
    model = keras.Model(inputs, body(inputs))
    model.compile(keras.optimizers.Adam(1e-6), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    random = np.random.default_rng(0)
    if name == "gpt2":
        tokens = random.integers(50257, size=shape)
        return model, (tokens.astype(np.float32), tokens)
    return model, (random.normal(size=shape).astype(np.float32), random.integers(10, size=shape[0]))
