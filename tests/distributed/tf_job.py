"""One script for every task: `tf_job.py KIND DIRECTORY [RANK PORT PORT]`. It trains without Beholder and with it."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from beholder_hooks.tf import BeholderCallback, BeholderHook

KIND, DIRECTORY, RANK = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
CLUSTER = {"worker": [f"127.0.0.1:{port}" for port in sys.argv[4:]]}
X = np.random.default_rng(0).normal(size=(160, 6)).astype(np.float32)


def save(part, arrays):
    (DIRECTORY / f"{part}.{RANK}").write_text(hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest())


def fit(keras, strategy):
    for part in ("plain", "watched"):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            layers = [keras.layers.Dense(8, name="first"), keras.layers.BatchNormalization(), keras.layers.Dense(6)]
            model = keras.Sequential([keras.Input((6,)), *layers])
            model.compile("adam", "mse")
        callbacks = [BeholderCallback(DIRECTORY / part, probe=(X, X), strict=True)] * (part == "watched")
        model.fit(tf.data.Dataset.from_tensor_slices((X, X)).batch(16), epochs=2, verbose=0, callbacks=callbacks)
        save(part, [np.asarray(each) for each in model.trainable_weights])


def wait_for(name):
    while not (DIRECTORY / name).exists():
        time.sleep(0.01)


def session():
    """The two tasks take turns, because asynchronous training has no one result to compare."""
    v1, server = tf.compat.v1, tf.distribute.Server(CLUSTER, "worker", RANK)
    for part in ("plain", "watched"):
        with tf.Graph().as_default():
            with tf.device("/job:worker/task:0"):
                kernel, step = v1.get_variable(f"{part}/first/kernel", initializer=X[:6]), v1.train.create_global_step()
            with tf.device(f"/job:worker/task:{RANK}"):
                loss = tf.reduce_mean((X @ kernel - X) ** 2)
                train = v1.train.GradientDescentOptimizer(0.1).minimize(loss, step)
            hooks = [BeholderHook(DIRECTORY / part, loss=loss, strict=True)] * (part == "watched")
            if RANK:
                wait_for(f"{part}.turn0")
            with v1.train.MonitoredTrainingSession(server.target, RANK == 0, hooks=hooks) as monitored:
                for _ in range(10):
                    monitored.run(train)
                (DIRECTORY / f"{part}.turn{RANK}").touch()
                wait_for(f"{part}.turn1")
                save(part, [monitored.run(kernel)])
                wait_for(f"{part}.{1 - RANK}")


if KIND == "mirrored":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    fit(__import__("keras"), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
elif KIND == "multi_worker":
    resolver = None
    if RANK:  # as under SLURM, where a resolver takes the place of TF_CONFIG
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(CLUSTER), "", "worker", 1)
    else:
        os.environ["TF_CONFIG"] = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": 0}})
    fit(__import__("tf_keras"), tf.distribute.MultiWorkerMirroredStrategy(resolver))
else:
    session()
    time.sleep(1 - RANK)  # the chief's server outlasts the worker's session
