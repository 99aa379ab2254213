"""Every format encodes a table's columns as a loaded policy does."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import tensorflow as tf
from harness import built

from rl_train import MLP, UserError, specs
from rl_train.agents import SAC
from rl_train.export import exporter
from rl_train.export.inputs import inputs_for
from rl_train.export.policy import Policy
from rl_train.loop.signature import Signature
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

COLUMNS = [
    CategoryColumn("genres", ("", "1.50", "7", "comedy", "drama", "true", "é")),
    CategoryColumn("title", ("NA", "a|b", "b")),
    NumberColumn("wait", 90.0, 60.0, True, "duration"),
    NumberColumn("signup", 1.7e9, 1e6, True, "%d/%m/%Y", (1.699e9, 1.701e9)),
    NumberColumn("count", 1.7e12, 1e9, False, "", (1.699e12, 1.701e12)),
]
GENRES = ["comedy|drama", " drama | new|", "|", "", "?|7.0", "null", "TRUE", "1.5", "e\u0301", "x"]
TITLES = ["a|b", "a", " b ", "", "NA", "b|a", "nan", "?", "b", "a|b"]
SECONDS = np.array([np.nan, *np.linspace(-2, 2, 9)])


def signature_of(columns, **more):
    encoder = Encoder(columns)
    action = specs.BoundedTensorSpec([3], tf.float32, -1, 1)
    return Signature(tf.TensorSpec([encoder.width]), action, encoder=encoder, **more)


@pytest.mark.filterwarnings("ignore:(?s).*Interpreter is deprecated")
@pytest.mark.parametrize("kind", ["saved_model", "onnx", "tflite"])
def test_tags_durations_and_dates_are_encoded_as_a_loaded_policy_does(kind, monkeypatch):
    monkeypatch.setattr(exporter, "OBSERVATIONS", 64)
    signature = signature_of(COLUMNS)
    plain = {"actor": MLP(()), "critic": MLP(())}
    policy = Policy(
        built(SAC, signature.observation_spec, signature.action_spec, **plain), signature, 0
    )
    policy.export("policy", format=kind)

    numbers = {
        "wait": 60 * SECONDS,
        "signup": 1.7e9 + 1e6 * SECONDS,
        "count": 1.7e12 + 1e9 * SECONDS,
    }
    given = {"genres": np.array(GENRES, object), "title": np.array(TITLES, object)} | numbers
    raw = given | {
        "wait": [None, *(timedelta(seconds=each) for each in numbers["wait"][1:])],
        "signup": [None, *(datetime.fromtimestamp(each, UTC) for each in numbers["signup"][1:])],
    }
    if kind == "onnx":
        import onnxruntime

        (actions,) = onnxruntime.InferenceSession("policy").run(None, given)
    elif kind == "saved_model":
        actions = tf.saved_model.load("policy").signatures["serving_default"](**given)["action"]
    else:
        raw |= {"genres": ["drama"] * 10, "title": ["new"] * 10}
        given = {name: np.float32(values) for name, values in numbers.items()}
        given |= {"genres": np.full(10, 4, np.int32), "title": np.full(10, -1, np.int32)}
        actions = tf.lite.Interpreter("policy").get_signature_runner()(**given)["action"]
    np.testing.assert_allclose(actions, policy(raw), atol=1e-4)


def test_tflite_refuses_dates_that_float32_would_blur():
    signature = signature_of([NumberColumn("seen", 1.7e9, 600.0, False, "date", (1.6e9, 1.8e9))])
    with pytest.raises(UserError, match="column 'seen'"):
        inputs_for(signature, lite=True)


def test_a_matrix_may_have_gaps_in_several_columns():
    matrix = np.array([[1, np.nan, 3], [np.nan, 2, 5], [2, 4, 6]])
    encoder = Encoder.for_numbers("abc", matrix)
    inputs = inputs_for(signature_of(encoder.columns, takes_matrix=True), lite=False)
    features = inputs.encode({"observation": tf.constant(matrix)})
    np.testing.assert_allclose(features, encoder.encode_matrix(matrix))
