"""A gRPC server from TensorFlow Serving's own stubs that runs a real SavedModel, and refuses what Serving refuses."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, predict_pb2, prediction_service_pb2_grpc, regression_pb2


class Model(tf.Module):
    """The chance of class 1 is sigmoid(weight * x)."""

    def __init__(self, weight):
        self.weight = tf.Variable(weight)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "inputs")])
    def serve(self, inputs):
        logit = self.weight * tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([], tf.float32)})["x"]
        return {"scores": tf.stack([tf.sigmoid(-logit), tf.sigmoid(logit)], axis=1), "outputs": logit}


class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, models):
        self.models, self.batches = models, []

    def run(self, spec, records, context):
        time.sleep(1 if spec.name == "slow" else 0)
        version = spec.version.value if spec.HasField("version") else max(self.models)
        if spec.name not in ("model", "short", "slow", "words") or version not in self.models:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such servable")
        if (signature := self.models[version].signatures.get(spec.signature_name or "serving_default")) is None:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no such signature")
        self.batches.append(len(records))
        try:
            return signature(inputs=tf.constant(records[spec.name == "short" :]))
        except tf.errors.InvalidArgumentError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message[-300:])

    def on_examples(self, request, context):
        return self.run(
            request.model_spec, [each.SerializeToString() for each in request.input.example_list.examples], context
        )

    def Classify(self, request, context):
        rows = [
            sorted(enumerate(row), key=lambda pair: -pair[1])
            for row in self.on_examples(request, context)["scores"].numpy()
        ]
        labels = ("deny", "approve") if request.model_spec.name == "words" else "01"
        found = [{"classes": [{"label": labels[label], "score": score} for label, score in row]} for row in rows]
        return classification_pb2.ClassificationResponse(result={"classifications": found})

    def Regress(self, request, context):
        found = [{"value": value} for value in self.on_examples(request, context)["outputs"].numpy()]
        return regression_pb2.RegressionResponse(result={"regressions": found})

    def Predict(self, request, context):
        if wrong := {*request.inputs} - {"inputs"} or {*request.output_filter} - {"scores", "outputs"}:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"the signature has no tensor {min(wrong)}")
        outputs = self.run(request.model_spec, list(tf.make_ndarray(request.inputs["inputs"])), context)
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(outputs[name]) for name in request.output_filter or outputs}
        )


@contextmanager
def serving(directory):
    """Yields the servicer, with its `address`. Version 1 has a weight of 1, and version 2 of 3."""
    models = {}
    for version, weight in ((1, 1.0), (2, 3.0)):
        model = Model(weight)
        tf.saved_model.save(model, str(directory / str(version)), signatures=model.serve)
        models[version] = tf.saved_model.load(str(directory / str(version)))
    server, servicer = grpc.server(ThreadPoolExecutor(2)), Servicer(models)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    servicer.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield servicer
    server.stop(0)
