"""One training run through each entry point, in which a referee switches Beholder on and off.

`referee(engine)` yields before each step whether Beholder is to be there; `engine()` gives it the run's Engine.
"""

from collections.abc import Callable, Iterator
from typing import Any

from measuring import CONVNET_BATCHES

Referee = Callable[[Callable[[], Any]], Iterator[bool]]


def torch_loop(name: str, logdir: str, referee: Referee) -> None:
    import torch
    import torch_models

    from beholder_hooks import Beholder

    model = torch_models.build(name)
    optimizer, beholder = torch.optim.Adam(model.parameters(), 1e-6), Beholder(logdir, model, strict=True)

    for on in referee(lambda: beholder._engine):
        optimizer.zero_grad()
        loss = model.loss()
        loss.backward()
        optimizer.step()
        if on:
            beholder.update(loss=loss)


def lightning(name: str, logdir: str, referee: Referee) -> None:
    import itertools

    import lightning
    import torch
    import torch_models

    from beholder_hooks.torch import BeholderCallback

    class Module(lightning.LightningModule):
        def training_step(self, batch: Any) -> Any:
            return self.model.loss()

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters(), 1e-6)

        def on_train_batch_end(self, *_: Any) -> None:
            on = next(turns, None)
            trainer.callbacks, trainer.should_stop = [callback] * (on is not False), on is None

    module, callback = Module(), BeholderCallback(logdir, strict=True)
    module.model, turns = torch_models.build(name), referee(lambda: callback._holder.engine)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback] * next(turns), **quiet)
    trainer.fit(module, itertools.repeat(0))


def keras_fit(name: str, logdir: str, referee: Referee) -> None:
    tf = _tensorflow()
    import keras
    import keras_models

    from beholder_hooks.tf import BeholderCallback

    model, batch = keras_models.build(name)
    data, callback = tf.data.Dataset.from_tensors(batch).repeat(), BeholderCallback(logdir, strict=True)

    turns = referee(lambda: callback._holder.engine)

    class Switch(keras.callbacks.CallbackList):
        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            on = next(turns, None)
            self.callbacks, model.stop_training = [callback] * (on is not False), on is None
            if callback._fit is not None:  # the stand-in for the train function leaves with the callback
                feed = callback._fit._vitals._feed
                vars(model)["train_function"] = feed if on is not False else feed._function
            super().on_train_batch_begin(batch, logs)

    model.fit(data, steps_per_epoch=10**9, verbose=0, callbacks=Switch([callback], add_history=True, model=model))


def monitored_session(name: str, logdir: str, referee: Referee) -> None:
    tf = _tensorflow().compat.v1

    from beholder_hooks.tf import BeholderHook

    with tf.Graph().as_default():
        batch = CONVNET_BATCHES[name]
        x = tf.random.normal([batch, 8, 8, 1])
        for at, shape in enumerate([(3, 3, 1, 32), (3, 3, 32, 64), (1024, 80), (80, 10)]):
            kernel, bias = tf.get_variable(f"{at}/kernel", shape), tf.get_variable(f"{at}/bias", shape[-1:])
            x = (tf.nn.conv2d(x, kernel, 1, "VALID") if len(shape) == 4 else tf.reshape(x, [batch, -1]) @ kernel) + bias
            x = tf.nn.relu(x) if at < 3 else x
        loss = tf.losses.sparse_softmax_cross_entropy(tf.range(batch) % 10, x)
        train = tf.train.AdamOptimizer(1e-6).minimize(loss, tf.train.get_or_create_global_step())
        hook = BeholderHook(logdir, loss=loss, strict=True)
        config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        session = tf.train.MonitoredSession(tf.train.ChiefSessionCreator(config=config), hooks=[hook])

    for on in referee(lambda: hook._holder.engine):
        session._sess._sess._sess._hooks = [hook] * on
        session.run(train)


def _tensorflow() -> Any:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


LOOPS = {"torch": torch_loop, "lightning": lightning, "keras": keras_fit, "session": monitored_session}
