"""A TF1 loop, as written for TensorBoard's old Beholder. Only the import differs."""

import digits
import tensorflow.compat.v1 as tf
import tf1_graph as graph

from beholder_hooks import Beholder

args = digits.arguments("tf1_session")
beholder = Beholder(args.logdir)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(args.steps):
        images, labels = digits.batch()
        _, features = session.run([graph.train, graph.features], {graph.images: images, graph.labels: labels})
        beholder.update(session=session, arrays=[features], frame=images[0])
