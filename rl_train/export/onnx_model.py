"""Converts a policy's graph to ONNX, and runs the result. It needs the extra `onnx`."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Unless it is told before it starts, onnxruntime reports its use to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper, numpy_helper
from tf2onnx.onnx_opset.reduction import ReduceOpBase

from rl_train import specs
from rl_train.errors import UserError
from rl_train.export.inputs import UNSEEN, Inputs, Named, StateInputs, spellings, unique
from rl_train.tables.cells import TAG_MARK
from rl_train.tables.encoder import CategoryColumn
from rl_train.version import VERSION

OPSET = 18
OPSET_FOR_TEXT = 20
"""The first that splits strings. tf2onnx stops before it, but its operators mean the same there."""
_ADVICE = "Use --format=saved_model."


def write(
    act: Callable[[Named], Named], inputs: Inputs, memory: StateInputs, about: Named, path: Path
) -> Callable[[Named], Named]:
    """Writes `act`, with `about` as its metadata. Returns `act` as onnxruntime does it."""
    given = specs.batched(inputs.specs | memory.specs, None)
    # tf2onnx knows little of strings, so TensorFlow's part starts from the codes of categories.
    coded = given | dict.fromkeys(inputs.categories, tf.TensorSpec([None, None], tf.int32))
    model, results = _convert(act, coded)
    graph, (ins, outs) = model.graph, (list(model.graph.input), list(model.graph.output))

    # A name stands for one tensor, so no output can have an input's.
    wanted = [f"next_{name}" if name in memory.specs else name for name in results]
    public = unique([*given, *wanted])[len(given) :]
    nodes = []
    for name, inner in zip(given, ins, strict=True):
        column = inputs.categories.get(name)
        nodes += _codes(column, name, inner.name) if column else [_copy(name, inner.name)]
    nodes += [*graph.node, *map(_copy, (each.name for each in outs), public)]
    whole = helper.make_graph(
        nodes,
        "policy",
        list(map(_declared, given, given.values())),
        list(map(_declared, public, results.values())),
        graph.initializer,
    )
    model = helper.make_model_gen_version(
        whole,
        opset_imports=[helper.make_opsetid("", OPSET_FOR_TEXT if inputs.categories else OPSET)],
        producer_name="rl_train",
        producer_version=VERSION,
    )
    carried = {new: old for new, old in zip(public, results, strict=True) if old in memory.specs}
    metadata = about | {"memory": carried}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    path.write_bytes(model.SerializeToString())

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class.
        raise UserError(f"onnxruntime cannot run this policy: {error!s:.300} {_ADVICE}") from None
    return lambda named: dict(zip(results, session.run(public, named), strict=True))


def _convert(act: Callable[[Named], Named], given: Named) -> tuple[onnx.ModelProto, Named]:
    """The model, and the spec of each output by name. Both keep their order."""
    results: Named = {}

    @tf.function(autograph=False)
    def function(*tensors: tf.Tensor) -> list[tf.Tensor]:
        results.update(act(dict(zip(given, tensors, strict=True))))
        return list(results.values())

    # With a capital, they clash with no name that a caller sees.
    signature = [tf.TensorSpec(s.shape, s.dtype, f"In{i}") for i, s in enumerate(given.values())]
    model, _ = tf2onnx.convert.from_function(
        function, signature, OPSET, custom_op_handlers=_HANDLERS
    )
    if unknown := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}:
        ops = ", ".join(sorted(unknown))
        raise UserError(f"This policy uses {ops} in a way that ONNX has no op for. {_ADVICE}")
    return model, results


def _as_it_is(*_: Any) -> None:
    """For an op that ONNX has too, and that needs only its name there."""


def _top_k(graph: Any, node: Any, *_: Any) -> None:
    count = graph.make_node("Cast", node.input[1:], {"to": TensorProto.INT64}).output[0]
    shape = graph.make_const(f"{node.name}/shape", np.array([1])).output[0]
    graph.replace_input(
        node, node.input[1], graph.make_node("Reshape", [count, shape]).output[0], 1
    )
    graph.insert_new_node_on_output("Cast", node.output[1], to=graph.get_dtype(node.output[1]))
    graph.set_dtype(node.output[1], TensorProto.INT64)


def _sum(graph: Any, node: Any, *_: Any) -> None:
    """onnxruntime's ReduceSum is not exact for large integers, and its CumSum is."""
    axis = node.inputs[1].get_tensor_value() if node.inputs[1].is_const() else None
    is_plain = isinstance(axis, int) and not node.get_attr_value("keep_dims")
    if not is_plain or graph.get_dtype(node.input[0]) != TensorProto.INT64:
        ReduceOpBase.version_18(graph, node)
        return
    last = graph.make_const(f"{node.name}/last", np.array(-1)).output[0]
    graph.replace_inputs(node, [graph.make_node("CumSum", node.input[:]).output[0], last])
    node.type = "Gather"
    node.set_attr("axis", axis)


_HANDLERS = {
    # tf2onnx would multiply both sides by flags, and so let in a NaN that was not chosen.
    "SelectV2": (_as_it_is, ["Where"]),
    # The rest would round int64, and the ids of arms need all their bits.
    "Less": (_as_it_is, ["Less"]),
    "Greater": (_as_it_is, ["Greater"]),
    "TopKV2": (_top_k, ["TopK"]),
    "Sum": (_sum, ["ReduceSum"]),
}


def _codes(column: CategoryColumn, name: str, result: str) -> list[onnx.NodeProto]:
    """From strings [B] to the code of each of their tags, [B, tags]."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *operands: Any, **attributes: Any) -> str:
        names = [
            each if isinstance(each, str) else add("Constant", value=numpy_helper.from_array(each))
            for each in operands
        ]
        output = f"{name}/{len(nodes)}"
        outputs = [output, f"{output}/count"] if op == "StringSplit" else [output]
        nodes.append(helper.make_node(op, names, outputs, **attributes))
        return output

    known, one = spellings(column), np.array([1])
    # A batch of only blanks would split into nothing, so a row goes before it for a while.
    texts = add("Concat", np.array(["."], object), name, axis=0)
    has_tags = column.has_tags
    tags = (
        add("StringSplit", texts, delimiter=TAG_MARK) if has_tags else add("Unsqueeze", texts, one)
    )
    stripped = add("StringSplit", tags, maxsplit=0)
    matches = add("Equal", stripped, np.array(list(known), object))
    codes = add("Where", matches, np.array([*known.values()], np.int32), np.array(UNSEEN, np.int32))
    codes = add("ReduceMax", codes, np.array([2]), keepdims=0)
    codes = add("Slice", codes, one, np.array([2**31 - 1]))
    return [*nodes, _copy(codes, result)]


def _copy(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def _declared(name: str, like: Any) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype.as_numpy_dtype))
    return helper.make_tensor_value_info(name, dtype, ["batch", *like.shape[1:]])
