"""Finds the ops that a GPU could not run, on a machine that has none.

An op with no GPU kernel is moved to the CPU by soft placement, unless it works on a variable: then
it must run where the variable is. Whatever is not pinned to `CPU:0` is taken to be on a GPU.
"""

import collections
import contextlib
import functools
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import func_graph, kernels, op_callbacks, op_def_registry

from rl_train.runtime import xla


@functools.cache
def _gpu_kernels():
    by_op = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("GPU", "DEFAULT") and not kernel.label:
            by_op[kernel.op].append(
                {each.name: set(each.allowed_values.list.type) for each in kernel.constraint}
            )
    return by_op


def has_gpu_kernel(op, dtypes):
    """`dtypes` has a list for each of the op's type attributes."""
    return any(
        all(
            tf.as_dtype(dtype).as_datatype_enum in allowed
            for name, allowed in constraints.items()
            for dtype in dtypes.get(name, ())
        )
        for constraints in _gpu_kernels()[op]
    )


@dataclass
class Findings:
    """Each op is given with the line of the source that first made it."""

    checked: set[str] = field(default_factory=set)
    fatal: dict[str, str] = field(default_factory=dict)
    moved_to_cpu: dict[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def recording():
    """Checks the ops that run eagerly, and those that are traced into uncompiled functions."""
    recorder, create = _Recorder(), func_graph.FuncGraph._create_op_internal

    def create_and_note(*arguments, **keywords):
        recorder.note_traced(op := create(*arguments, **keywords))
        return op

    op_callbacks.add_op_callback(recorder.note_eager)
    try:
        with mock.patch.object(func_graph.FuncGraph, "_create_op_internal", create_and_note):
            yield recorder.findings
    finally:
        op_callbacks.remove_op_callback(recorder.note_eager)


class _Recorder:
    def __init__(self):
        self.findings = Findings()
        self._host_variables = set()

    def note_eager(self, op, inputs, attrs, outputs, op_name=None, graph=None):
        op = tf.compat.as_str(op)
        if graph is not None or op_def_registry.get(op) is None:  # Or the call of a function.
            return
        device = context.context().device_name
        if op == "VarHandleOp" and _is_host(device):
            self._host_variables.add(outputs[0].ref())
        attrs = dict(zip(attrs[::2], attrs[1::2], strict=True)) if attrs else {}
        self._note(op, attrs.get, inputs, device)

    def note_traced(self, op):
        if not xla._tracing.get():
            self._note(op.type, op.get_attr, op.inputs, op.device)
        elif any(map(self._is_on_host, _handles(op.inputs))):
            self.findings.fatal.setdefault(f"compiled {op.type} of a host variable", _source())

    def _note(self, op, attribute, inputs, device):
        handles = _handles(inputs)
        if op == "Placeholder" or (
            all(map(self._is_on_host, handles)) if handles else _is_host(device)
        ):
            return
        dtypes = {
            name: [tf.as_dtype(each) for each in tf.nest.flatten(attribute(name)) if each]
            for name in _type_attributes(op)
        }
        listed = (f"{name}={each[0].name}" for name, each in dtypes.items() if len(each) == 1)
        name = f"{op}({', '.join(listed)})"
        if name not in self.findings.checked and not has_gpu_kernel(op, dtypes):
            is_fatal = handles or op == "VarHandleOp"
            (self.findings.fatal if is_fatal else self.findings.moved_to_cpu)[name] = _source()
        self.findings.checked.add(name)

    def _is_on_host(self, handle):
        while hasattr(handle, "graph"):  # A placeholder for what a function has captured.
            outer = [outer for outer, inner in handle.graph.captures if inner is handle]
            if not outer:
                return False
            handle = outer[0]
        return handle.ref() in self._host_variables


@functools.cache
def _type_attributes(op):
    return [attr.name for attr in op_def_registry.get(op).attr if "type" in attr.type]


def _handles(inputs):
    return [each for each in inputs if isinstance(each, tf.Tensor) and each.dtype == tf.resource]


def _is_host(device):
    return device.endswith("CPU:0")


def _source():
    package = str(Path(rl_train.__file__).parent)
    ours = [frame for frame in traceback.extract_stack() if frame.filename.startswith(package)]
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in ours[:-3:-1])
