"""Names a traced program by its content.

TensorFlow numbers functions and captured tensors from one counter, and XLA's caches go by names.
So two traces of the same code would be two programs, and each would be compiled.
"""

import hashlib
import re
from typing import Any

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.framework import ops

_NAME = re.compile(rb"rl_train_([0-9a-f]{32})_")
_NO_KEY = "rl_train_" + "?" * 32
# Only the counter's numbers have five digits or more.
_FIRST_COUNT, _COUNT = 10_000, re.compile(r"\d{5,}")


def before_tracing() -> None:
    while ops.uid() < _FIRST_COUNT:
        pass


def key_in(text: bytes) -> str | None:
    return found[1].decode() if (found := _NAME.search(text)) else None


def rename(traced: Any, salt: object) -> str:
    """Has a concrete function run a copy of itself that is named by a digest, and returns that."""
    functions, texts = _renumbered(traced.inference_fn)
    # The variables come in the order of a set.
    shapes = sorted(repr((each.shape, each.dtype)) for each in (*traced.inputs, *traced.variables))
    key = hashlib.sha256(b"".join([repr((salt, shapes)).encode(), *texts])).hexdigest()[:32]
    runtime, copies = context.context(), list[AtomicFunction]()
    for old, text in reversed([*zip(functions, texts, strict=True)]):
        new = FunctionDef.FromString(text.replace(_NO_KEY.encode(), f"rl_train_{key}".encode()))
        name, called = new.signature.name, copies[:] if old is traced.inference_fn else []
        copies.append(
            AtomicFunction(name, runtime, old.function_type, called, old.call_options, old.graph)
        )
        if not runtime.has_function(name):
            runtime.add_function_def(new)
    traced._inference_function = traced._delayed_rewrite_functions._inference_function = copies[-1]
    return key


def _renumbered(outermost: AtomicFunction) -> tuple[list[AtomicFunction], list[bytes]]:
    """It and all that it calls, and their definitions with numbers in the order of first use."""
    functions, places, texts = [outermost], {outermost.name.decode(): 0}, []
    children, counts = dict[str, AtomicFunction](), dict[str, str]()

    def plain(name: str) -> str:
        return _COUNT.sub(lambda n: counts.setdefault(n[0], str(_FIRST_COUNT + len(counts))), name)

    for place, function in enumerate(functions):  # The list grows.
        children |= {child.name.decode(): child for child in function.children}
        definition = function.definition
        signature = definition.signature
        signature.name = f"{_NO_KEY}_{place}"
        for each in (*signature.input_arg, *signature.output_arg, *definition.node_def):
            each.name = plain(each.name)
        signature.control_output[:] = sorted(map(plain, signature.control_output))
        for results in (definition.ret, definition.control_ret):
            pairs = sorted(results.items())
            results.clear()
            results.update({plain(name): plain(source) for name, source in pairs})
        for argument in definition.arg_attr.values():
            argument.attr.pop("_user_specified_name", None)
        for node in definition.node_def:
            # Those that it only waits for come last, in the order of a set.
            node.input[:] = sorted(map(plain, node.input), key=lambda name: name * ("^" in name))
            node.attr.pop("_gradient_op_type", None)
            if "_class" in node.attr:  # The nodes whose device it shares.
                others = node.attr["_class"].list.s
                others[:] = [plain(other.decode()).encode() for other in others]
            for _, value in sorted(node.attr.items()):
                for call in [value.func] if value.HasField("func") else value.list.func:
                    if call.name not in places:
                        places[call.name] = len(functions)
                        functions.append(children[call.name])
                    call.name = f"{_NO_KEY}_{places[call.name]}"
        texts.append(definition.SerializeToString(deterministic=True))
    return functions, texts
