"""A MonitoredSession."""

import digits
import tensorflow.compat.v1 as tf
import tf1_graph as graph

from beholder_hooks.tf import BeholderHook

args = digits.arguments("monitored_session")

with tf.train.MonitoredSession(hooks=[BeholderHook(args.logdir, loss=graph.loss)]) as session:
    for _ in range(args.steps):
        images, labels = digits.batch()
        session.run(graph.train, {graph.images: images, graph.labels: labels})
