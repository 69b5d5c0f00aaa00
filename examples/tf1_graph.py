"""The graph that the two TF1 examples train."""

import tensorflow.compat.v1 as tf

tf.disable_eager_execution()

images = tf.placeholder(tf.float32, [None, 8, 8, 1])
labels = tf.placeholder(tf.int64, [None])
features = tf.nn.relu(tf.nn.conv2d(images, tf.get_variable("conv/kernel", [3, 3, 1, 16]), 1, "VALID"))
logits = tf.reshape(features, [-1, 576]) @ tf.get_variable("dense/kernel", [576, 10])
loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
train = tf.train.AdamOptimizer().minimize(loss, tf.train.get_or_create_global_step())
