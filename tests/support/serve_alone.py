"""Runs exported policies in a process that imports TensorFlow and nothing of rl_train."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

for folder in map(Path, sys.argv[1:]):
    model = tf.saved_model.load(str(folder / "saved_model"))
    inputs = {
        name: tf.constant(values) for name, values in np.load(folder / "saved_model.npz").items()
    }
    np.save(folder / "saved_model_actions", model.signatures["serving_default"](**inputs)["action"])

    builtin_only = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(
        str(folder / "tflite"), experimental_op_resolver_type=builtin_only
    )
    assert not any(op["op_name"].startswith("Flex") for op in interpreter._get_ops_details())
    actions = interpreter.get_signature_runner()(**np.load(folder / "tflite.npz"))["action"]
    np.save(folder / "tflite_actions", actions)

assert not {"rl_train", "gin", "tf_agents", "tensorflow_probability"} & sys.modules.keys()
