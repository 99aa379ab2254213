"""Finds the paths that a user's code and settings can open, without running either.

A string counts by how it is used: "data" is a path in `os.listdir("data")`, and not in
`reply["data"]`. An expression gives patterns, in which what only a run would know is a wildcard.
A name stands for all that is ever given to it, in any scope.
"""

import ast
import enum
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rl_train.configuration import user_code

_ANY = "\x01"
_MOST_PATTERNS, _DEEPEST = 500, 30
_HOLE = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-\d.]*[a-z]")
_HAS_SUFFIX = re.compile(r"\.\w+$")
_ANYTHING_BESIDE_A_MODULE = re.compile(rf"\.py(/\.\.)+[/{_ANY}]*$")
_PATH_NAME = re.compile(r"(?i)(path|dir|directory|folder|file|filename|root)s?$")
_JOINS = re.compile(r"(Pure)?(Posix)?Path|join|joinpath|i?glob|rglob")
_KEEPS = re.compile(
    r"str|fspath|(abs|real|norm)path|expanduser|resolve|absolute|as_posix"
    r"|choice|sorted|list|tuple|enumerate|cycle|iter|next|values|items"
)
_READS = re.compile(r"open|listdir|scandir|walk|iterdir|(im)?read\w*|load(?!s$)\w*|\w*from_?file")
_ASKS = re.compile(r"exists|is_?(file|dir)|insert|append")
_OPENS_NOTHING = re.compile(
    r"(?i)print|debug|info|warn(ing)?|log|(starts|ends)with|\w*attr|mkdir|makedirs|save\w*|\w*write\w*"
)
_ALTERNATIVES = ("value", "values", "elt", "elts", "body", "orelse", "left", "right")
"""The fields of a collection or a choice. It stands for any of them."""
_WHOLES = (
    ast.Constant | ast.JoinedStr | ast.BinOp | ast.Name | ast.Attribute | ast.Subscript | ast.Call
)


class _Use(enum.IntEnum):
    TEXT = 0  # a key, a message, or a piece of a longer path
    KEPT = 1
    PASSED = 2  # to code that is not the user's
    READ = 3


class Named(NamedTuple):
    needed: set[Path]
    """Files, and whole folders."""
    optional: set[Path]
    """Those that a node may have itself, and whose lack it would notice."""
    homes: set[Path]
    """The folders that new files may be opened in."""


def named_paths(modules: Collection[Path], settings: Sequence[tuple[str, str]]) -> Named:
    """`settings` are gin's strings, each after the name of its parameter or key."""
    (found, homes), needed, optional = _named_in(_Code(modules, settings)), set[Path](), set[Path]()
    for name, text in settings:
        use = _Use.READ if _PATH_NAME.search(name) else _Use.PASSED
        text = re.sub("^~(?=/)", lambda _: str(Path.home()), text)
        is_whole = text.startswith("/") or os.path.lexists(text)
        (optional if is_whole else needed).update(_matches(text, use, [Path.cwd()]))
    if any(map(Path.is_dir, optional)):  # If the code picks files from one, only those are needed.
        picked = found - _named_in(_Code(modules, ()))[0]
        optional -= {folder for path in picked for folder in path.parents}
    return Named((found | needed) - optional, optional, homes)


def _named_in(code: "_Code") -> tuple[set[Path], set[Path]]:
    found, homes, here = set[Path](), set[Path](), Path.cwd()
    uses = {
        (module.parent, text, use)
        for module, tree in code.trees.items()
        for text, use in {(text, use) for at, use in code.uses(tree) for text in code.patterns(at)}
        if use == _Use.READ or "/" in text or _HAS_SUFFIX.search(text)
    }
    for folder, text, use in uses:
        if _ANYTHING_BESIDE_A_MODULE.search(text):
            continue
        if text.startswith(("/", "~")):  # A full path in code cannot be led to a copy.
            text, use = text.lstrip("/~"), _Use.KEPT
        found.update(_matches(text, use, [here, folder]))
        if use == _Use.READ and Path(text).parent.parts[:1] not in ((), ("..",)):
            homes.update(filter(os.path.isdir, [tidy(here / text).parent]))
    return found, homes


def _matches(text: str, use: _Use, bases: Sequence[Path]) -> Iterator[Path]:
    """Nothing hidden is named, nor '.', '/' or the like, which would bring everything."""
    is_exact = _ANY not in (text := _HOLE.sub(_ANY, text))
    text = re.sub(f"^({_ANY}/+)+", "", text)
    is_wild = bool(re.search(f"[{_ANY}*?]", text))
    has_suffix, has_slash = bool(_HAS_SUFFIX.search(text)), "/" in text
    takes_files = use == _Use.READ or has_suffix or (has_slash and not is_wild)
    takes_folders = use == _Use.READ or (use == _Use.PASSED and has_slash and not is_wild)
    if not takes_files or "\0" in text or re.search(r"(^|/)\.[^./]", text):
        return
    for base in bases:
        whole = os.path.normpath(Path(base, text))
        start = re.split(f"[{_ANY}*?]", whole)[0]
        if is_wild and any(each.is_relative_to(start.rpartition("/")[0] or "/") for each in bases):
            is_glob = is_exact and use == _Use.READ
            if not has_suffix or (start.endswith("/") and not is_glob):
                continue
        pattern = re.sub(rf"({_ANY}|\[[^/]*?\])+", "*", os.path.relpath(whole, base))
        for name in glob.glob(pattern, root_dir=base, recursive=True):  # noqa: PTH207
            path = tidy(base / name)
            is_above = any(each.is_relative_to(path) for each in bases)
            if path.is_file() or (takes_folders and not is_above):
                yield path


class _Code:
    def __init__(self, modules: Iterable[Path], settings: Sequence[tuple[str, str]]) -> None:
        self.trees = {path: _parsed(path) for path in modules}
        nodes = [node for tree in self.trees.values() for node in ast.walk(tree)]
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._known: dict[str, set[str]] = {}
        self._depth = 0
        self._functions: dict[str, list[list[str]]] = defaultdict(list)
        for node in (each for each in nodes if isinstance(each, ast.FunctionDef | ast.ClassDef)):
            for each in [node] if isinstance(node, ast.FunctionDef) else node.body:
                if isinstance(each, ast.FunctionDef) and each.name in (node.name, "__init__"):
                    names = [arg.arg for arg in (*each.args.posonlyargs, *each.args.args)]
                    self._functions[node.name].append(
                        [n for n in names if n not in ("self", "cls")]
                    )
        for name, text in settings:
            self._values[name].append(ast.Constant(text))
        for name, value in (pair for each in nodes for pair in self._bindings(each)):
            self._values[name].append(value)
        self._values.pop("", None)  # What was given to no name.

    def uses(self, node: ast.AST, use: _Use = _Use.KEPT) -> Iterator[tuple[ast.AST, _Use]]:
        """Each whole expression that may be a path."""
        inner = dict.fromkeys(ast.iter_child_nodes(node), use)
        match node:
            case ast.Compare() | ast.Raise() | ast.Assert() | ast.MatchValue():
                inner = dict.fromkeys(inner, _Use.TEXT)
            case ast.keyword(str(name), value) if use == _Use.PASSED and _PATH_NAME.search(name):
                inner[value] = _Use.READ
            case ast.Dict(keys, values):
                for key, value in zip(keys, values, strict=True):
                    inner |= {key: _Use.TEXT} if key else {}
                    if use == _Use.PASSED and _PATH_NAME.search(_text_of(key)):
                        inner[value] = _Use.READ
            case ast.Call() if not _makes_path(node):
                inner = self._uses_in_call(node)
            case _ if isinstance(node, _WHOLES):
                inner = dict.fromkeys(inner, _Use.TEXT)
                if isinstance(node, ast.Call) and _name_of(node.func).endswith("glob"):
                    yield node, _Use.READ
                elif use:
                    yield node, use
        for child, its_use in inner.items():
            yield from self.uses(child, its_use)

    def patterns(self, node: ast.AST) -> set[str]:
        match node:
            case ast.Constant(str(text)) if len(text) < 1_000:
                return {text}
            case ast.JoinedStr(values):
                return _joined(map(self.patterns, values), "")
            case ast.BinOp(left, ast.Mod(), right):
                return self._filled(left, right.elts if isinstance(right, ast.Tuple) else [right])
            case ast.BinOp(a, ast.Add() | ast.Div() as op, b) if ast.List not in (type(a), type(b)):
                return _joined(map(self.patterns, (a, b)), "/" * isinstance(op, ast.Div))
            case ast.Attribute(value, "parent"):
                return _joined([self.patterns(value), {".."}])
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(levels))):
                return _joined([self.patterns(value), *[{".."}] * (levels + 1)])
            case ast.Call():
                return self._of_call(node)
        if name := _name_of(node):
            return self._of_name(name)
        held = (value for field, value in ast.iter_fields(node) if field in _ALTERNATIVES)
        parts = [each for value in held for each in (value if isinstance(value, list) else [value])]
        return {
            text for each in parts if isinstance(each, ast.AST) for text in self.patterns(each)
        } or {_ANY}

    def _of_call(self, call: ast.Call) -> set[str]:
        name, given = _name_of(call.func), [self.patterns(each) for each in call.args]
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        is_method = name in ("joinpath", "glob", "rglob") and _name_of(owner) != "glob"
        if not _makes_path(call):
            return {"~"} if name == "home" else self._of_name(name)  # What the function returns.
        if owner and name == "format":
            return self._filled(owner, [*call.args, *(each.value for each in call.keywords)])
        if name == "get":
            return set().union(self._of_name(_text_of(call.args[0])), *given[1:])
        if owner and name == "with_name":
            return _joined([self.patterns(owner), {".."}, *given])
        if name == "dirname":
            return _joined([*given, {".."}])
        if owner and is_method:
            return _joined([self.patterns(owner), *[{"**"}] * (name == "rglob"), *given])
        if _JOINS.fullmatch(name):
            return _joined(given)
        return given[0] if given else self.patterns(owner or ast.Constant(None))

    def _of_name(self, name: str) -> set[str]:
        if name not in self._known and name in self._values and self._depth < _DEEPEST:
            self._known[name] = {_ANY}  # It may be made from itself.
            self._depth += 1
            self._known[name] = set().union(*map(self.patterns, self._values[name]))
            self._depth -= 1
        return self._known.get(name) or {_ANY}

    def _filled(self, template: ast.expr, values: Sequence[ast.expr]) -> set[str]:
        found = set()
        for first, *rest in map(_HOLE.split, self.patterns(template)):
            holes = map(self.patterns, values) if len(values) == len(rest) else [{_ANY}] * len(rest)
            pieces = (
                each for hole, text in zip(holes, rest, strict=True) for each in (hole, {text})
            )
            found |= _joined([{first}, *pieces], "")
        return found

    def _bindings(self, node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
        match node:
            case ast.Assign(targets, value):
                yield from ((_name_of(e), value) for t in targets for e in getattr(t, "elts", [t]))
            case (
                ast.AnnAssign(target, _, ast.expr() as value)
                | ast.NamedExpr(target, value)
                | ast.For(target, value)
                | ast.comprehension(target, value)
            ):
                yield from ((_name_of(each), value) for each in getattr(target, "elts", [target]))
            case ast.AugAssign(target, op, value):
                yield _name_of(target), ast.BinOp(target, op, value)
            case ast.keyword(str(name), value):
                yield name, value
            case ast.Dict(keys, values):
                yield from zip(map(_text_of, keys), values, strict=True)
            case ast.arguments(first, second, _, named, named_defaults, _, defaults):
                pairs = [*zip([*first, *second][::-1], defaults[::-1], strict=False)]
                pairs += [(arg, d) for arg, d in zip(named, named_defaults, strict=True) if d]
                yield from ((arg.arg, default) for arg, default in pairs)
            case ast.FunctionDef(name):
                returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
                yield from ((name, each.value) for each in returns if each.value)
            case ast.Call(function, arguments):
                given = [each for each in arguments if _name_of(each) != "self"]
                for parameters in self._functions.get(_name_of(function), ()):
                    yield from zip(parameters, given, strict=False)

    def _uses_in_call(self, call: ast.Call) -> dict[ast.AST, _Use]:
        name, given = _name_of(call.func), [*call.args, *call.keywords]
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        is_own = name in self._functions and name not in ("__init__", "open", "load")
        if not is_own and _READS.fullmatch(name):
            return dict.fromkeys(given, _Use.PASSED) | dict.fromkeys(
                [*owner, *given[:1]], _Use.READ
            )
        if _OPENS_NOTHING.fullmatch(name) or name.endswith(("Error", "Exception")):
            return dict.fromkeys([call.func, *given], _Use.TEXT)
        is_kept = is_own or _ASKS.fullmatch(name)
        uses: dict[ast.AST, _Use] = dict.fromkeys(owner or [call.func], _Use.KEPT)
        return uses | dict.fromkeys(given, _Use.KEPT if is_kept else _Use.PASSED)


def _makes_path(call: ast.Call) -> bool:
    name = _name_of(call.func)
    is_known = name in ("format", "with_name", "dirname") or (name == "get" and call.args)
    return bool(is_known or _JOINS.fullmatch(name) or _KEEPS.fullmatch(name))


def _joined(pieces: Iterable[set[str]], between: str = "/") -> set[str]:
    found, *rest = [*pieces] or [{""}]
    for piece in rest:
        if min(len(found), len(piece)) > 1 and len(found) * len(piece) > _MOST_PATTERNS:
            piece = {_ANY}
        found = {(left + between + right)[:1_000] for left in found for right in piece}
    return found


def _name_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _parsed(module: Path) -> ast.AST:
    class WithItsPath(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(os.path.relpath(module)) if node.id == "__file__" else node

    return WithItsPath().visit(user_code.parsed(module.read_bytes()))


def tidy(path: Path) -> Path:
    return Path(os.path.normpath(path))
