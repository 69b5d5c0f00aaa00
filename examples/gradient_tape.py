"""A tf.GradientTape loop. The list of gradients pairs with the model's trainable variables."""

import digits
import keras
import tensorflow as tf

from beholder_hooks import Beholder

args = digits.arguments("gradient_tape")
model = keras.Sequential(
    [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(10)]
)
optimizer = keras.optimizers.Adam()


@tf.function
def train_step(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images)))
    gradients = tape.gradient(loss, model.trainable_weights)
    optimizer.apply(gradients, model.trainable_weights)
    return loss, gradients


with Beholder(args.logdir, model) as beholder:
    for _ in range(args.steps):
        loss, gradients = train_step(*digits.batch())
        beholder.update(
            loss=loss, gradients=gradients, learning_rate=optimizer.learning_rate
        )  # outside the tf.function
