"""Small real Keras jobs. KERAS_BACKEND picks the back end, and TEST_KERAS=tf_keras the older Keras."""

import importlib
import os

import numpy as np
from sklearn.datasets import load_digits

PACKAGE = os.environ.get("TEST_KERAS", "keras")
keras = importlib.import_module(PACKAGE)

_digits = load_digits()
IMAGES, LABELS = (_digits.images[:112, ..., None] / 16).astype(np.float32), _digits.target[:112]


def convnet(optimizer="adam", **settings):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Conv2D(4, 3, name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.ReLU(name="relu"),
            layers.Dropout(0.2, name="drop"),
            layers.Flatten(name="flat"),
            layers.Dense(10, name="head"),
        ],
        name="net",
    )
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), **settings)
    return model


def fit(model, *callbacks, **settings):
    settings = {"batch_size": 16, "verbose": 0, "shuffle": False, **settings}
    return model.fit(IMAGES, LABELS, callbacks=list(callbacks), **settings)


def find(frame, source, part):
    (section,) = (each for name, each in frame.items() if name.startswith(source) and part in name)
    return section


class Witness(keras.callbacks.Callback):
    """Keeps the weights as they were when the optimizer first reached each count."""

    def __init__(self):
        super().__init__()
        self.weights = {}

    def on_train_batch_end(self, batch, logs=None):
        iterations = self.model.optimizer.iterations
        step = keras.ops.convert_to_numpy(iterations) if PACKAGE == "keras" else iterations.numpy()
        self.weights.setdefault(int(step), self.model.get_weights())
