"""Training through each entry point, in blocks of steps that have Beholder either on or off.

Each function builds its model and calls `conduct(run, engine)` once. `run(on, finished)` trains until `finished()`,
which is asked before each step; `engine()` is the one Engine that lasts through all blocks.
"""

from collections.abc import Callable
from typing import Any

Finished = Callable[[], bool]
Conduct = Callable[[Callable[[bool, Finished], None], Callable[[], Any]], None]


def _one_engine(callback: Any) -> Callable[[], Any]:
    """Keeps a callback's first Engine through later fits, as if they were one long run."""
    fits, start = callback._fits, callback._fits.start
    fits.start = lambda *arguments: fits.engine or start(*arguments)
    fits.stop = lambda: None
    return lambda: fits.engine


def torch_loop(name: str, logdir: str, conduct: Conduct) -> None:
    import torch
    import torch_models

    from beholder_hooks import Beholder

    model = torch_models.build(name)
    optimizer, beholder = torch.optim.Adam(model.parameters(), 1e-6), Beholder(logdir, model, strict=True)

    def run(on: bool, finished: Finished) -> None:
        while not finished():
            optimizer.zero_grad()
            loss = model.loss()
            loss.backward()
            optimizer.step()
            if on:
                beholder.update(loss=loss)

    conduct(run, lambda: beholder._engine)


def lightning(name: str, logdir: str, conduct: Conduct) -> None:
    import itertools

    import lightning
    import torch
    import torch_models

    from beholder_hooks.torch import BeholderCallback

    class Module(lightning.LightningModule):
        def training_step(self, batch: Any) -> Any:
            return self.model.loss()

        def configure_optimizers(self) -> Any:
            return optimizer

        def on_train_batch_end(self, *_: Any) -> None:
            self.trainer.should_stop = self.finished()

    module, callback = Module(), BeholderCallback(logdir, strict=True)
    module.model = torch_models.build(name)
    optimizer, engine = torch.optim.Adam(module.parameters(), 1e-6), _one_engine(callback)

    def run(on: bool, finished: Finished) -> None:
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = lightning.Trainer(max_epochs=1, callbacks=[callback] * on, **quiet)
        trainer.fit_loop.epoch_loop._batches_that_stepped = engine()._step + 1 if engine() else 0
        module.finished = finished
        trainer.fit(module, itertools.repeat(0))

    conduct(run, engine)


def keras_fit(name: str, logdir: str, conduct: Conduct) -> None:
    tf = _tensorflow()
    import keras
    import keras_models

    from beholder_hooks.tf import BeholderCallback

    model, batch = keras_models.build(name)
    data, callback = tf.data.Dataset.from_tensors(batch).repeat(), BeholderCallback(logdir, strict=True)

    def run(on: bool, finished: Finished) -> None:
        class Stop(keras.callbacks.Callback):
            # At the beginning of a batch, which leaves Keras's asynchronous dispatch on for the baseline.
            def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
                model.stop_training = finished()

        model.fit(data, steps_per_epoch=10**9, verbose=0, callbacks=[Stop(), *[callback] * on])

    conduct(run, _one_engine(callback))


def monitored_session(name: str, logdir: str, conduct: Conduct) -> None:
    tf = _tensorflow().compat.v1

    from beholder_hooks.tf import BeholderHook

    with tf.Graph().as_default():
        batch = 256 if name == "small" else 64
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

    def run(on: bool, finished: Finished) -> None:
        session._sess._sess._sess._hooks = [hook] * on  # one session, so that both sides use the same memory
        while not finished():
            session.run(train)

    conduct(run, lambda: hook._fits.engine)


def _tensorflow() -> Any:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


LOOPS = {"torch": torch_loop, "lightning": lightning, "keras": keras_fit, "session": monitored_session}
