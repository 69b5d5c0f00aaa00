"""Keras 3. Choose the back end with KERAS_BACKEND=tensorflow, torch or jax. For tf-keras, import that as `keras`."""

import digits
import keras

from beholder_hooks.tf import BeholderCallback

args = digits.arguments("keras_fit")
model = keras.Sequential(
    [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(10)]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

beholder = BeholderCallback(args.logdir, probe=digits.batch())
model.fit(digits.IMAGES, digits.LABELS, batch_size=64, epochs=max(args.steps // 29, 1), callbacks=[beholder], verbose=2)
