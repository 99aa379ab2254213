"""Digests of the user's own definitions, by which a run notices that its code has been edited.

Only what the run's classes and functions name counts, and what that names in turn. So a comment,
a docstring, a `print`, `render` and the rest of a script may change freely.
"""

import ast
import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rl_train.configuration import user_code

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NEVER_PLAYED = ("render", "close", "__repr__", "__str__")
_HINTS = ("annotation", "returns", "kind")


def digests(definitions: Iterable[Any]) -> dict[str, str]:
    """By the name of each class, function and constant."""
    found: dict[str, list[ast.stmt]] = {}
    module_of = functools.cache(_Module)
    waiting: list[str] = []

    def add(module: _Module, name: str, nodes: list[ast.stmt]) -> None:
        if (key := f"{module.name}.{name}".removeprefix("__main__.")) not in found and nodes:
            found[key] = nodes
            waiting.extend(f"{module.name}.{each}" for node in nodes for each in _names_in(node))

    for each in definitions:
        module = module_of(getattr(each, "__module__", None) or "")
        name = getattr(each, "__qualname__", "")
        add(module, name, module.definition(name))
    seen = set()
    while waiting:
        if (dotted := waiting.pop()) in seen or dotted.count(".") > 20:
            continue
        seen.add(dotted)
        parts = dotted.split(".")
        for cut in range(1, len(parts)):
            module, name = module_of(".".join(parts[:cut])), parts[cut]
            add(module, name, module.statements.get(name, []))
            sources = module.imports.get(name) or [f"{star}.{name}" for star in module.stars]
            waiting += [".".join([source, *parts[cut + 1 :]]) for source in sources]
    code = [node for nodes in found.values() for node in nodes if isinstance(node, _DEFINITIONS)]
    words = {
        str(value)
        for node in code
        for each in ast.walk(node)
        for _, value in ast.iter_fields(each)
        if isinstance(value, str)
    }
    for node in (node for key, nodes in found.items() if "." not in key for node in nodes):
        _drop_unnamed_entries(getattr(node, "value", None), words)
    texts = {key: repr(_essence(nodes)).encode() for key, nodes in sorted(found.items())}
    return {key: hashlib.sha256(text).hexdigest()[:16] for key, text in texts.items()}


def _drop_unnamed_entries(value: Any, words: set[str]) -> None:
    """A script's dict of settings may also hold the run's, such as its length."""
    if isinstance(value, ast.Dict):
        pairs = zip(value.keys, value.values, strict=True)
        if named := [pair for pair in pairs if getattr(pair[0], "value", None) in words]:
            value.keys, value.values = map(list, zip(*named, strict=True))
    elif isinstance(value, ast.Call):
        value.keywords = [each for each in value.keywords if each.arg in words] or value.keywords


class _Module:
    """What its source binds. It is empty for a module that is not the user's own."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.statements: dict[str, list[ast.stmt]] = {}
        self.imports: dict[str, list[str]] = defaultdict(list)
        self.stars: list[str] = []
        texts, package = user_code.source_of(name)
        # A notebook's cell takes the place of those before it that bound the same name.
        for tree in map(user_code.parsed, texts):
            own = defaultdict(list)
            for statement in _statements(tree):
                for bound in _bound_by(statement):
                    own[bound].append(statement)
            self.statements |= own
            for alias, source in user_code.imports_in(tree, package):
                if alias == "*":
                    self.stars.append(source.removesuffix(".*"))
                elif source != f"{name}.{alias}":
                    self.imports[alias].append(source)

    def definition(self, qualified_name: str) -> list[ast.stmt]:
        """Without the function around it, which may be a script's `main`."""
        outer, *inner = qualified_name.replace(".<locals>", "").split(".")
        nodes = self.statements.get(outer, [])
        for name in inner:
            inside = (each for node in nodes for each in _statements(node))
            nodes = [each for each in inside if getattr(each, "name", None) == name]
        return nodes


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Those of one scope, also inside an `if`, a `with` or a `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS) or (
            isinstance(child, ast.stmt) and not hasattr(child, "body")
        ):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _statements(child)


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    targets: list[Any] = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    names = set()
    while targets:
        match targets.pop():
            case ast.Name(name):
                names.add(name)
            case ast.Attribute(inner) | ast.Subscript(inner) | ast.Starred(inner):
                targets.append(inner)
            case ast.Tuple(several) | ast.List(several):
                targets += several
    return names


def _names_in(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[str]:
    """What it takes from its module, as `name` or `name.attribute`."""
    if _is_idle(node):
        return
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        inside = list(ast.walk(node))
        stored = (n for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        own = {n.id for n in stored} | {n.arg for n in inside if isinstance(n, ast.arg)}
        for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
            yield from _names_in(default, local)  # As in `def __init__(self, fee=fee)`.
        local |= own
    root: ast.AST = node
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name):
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child, local)
    elif root.id not in local and (root is not node or isinstance(root.ctx, ast.Load)):
        yield ast.unparse(node)


def _is_idle(node: Any) -> bool:
    match node:
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))) | ast.Pass():
            return True
        case ast.FunctionDef(name):
            return name in _NEVER_PLAYED
    return False


def _essence(node: Any) -> Any:
    """As `ast.dump`, but alike under every Python."""
    if isinstance(node, list):
        return [_essence(each) for each in node if not _is_idle(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _essence(value)) for name, value in ast.iter_fields(node))
    kept = [pair for pair in fields if pair[1] not in (None, []) and pair[0] not in _HINTS]
    return type(node).__name__, kept
